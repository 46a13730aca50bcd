"""Rejax's agent on the same work."""

from collections.abc import Callable
from typing import Any

import jax
from rejax_agent import create
from serve import serve


def prepare(seeds: int, devices: int = 1, **work: Any) -> Callable[[], Any]:
    jax.config.update("jax_num_cpu_devices", devices)
    agent = create(**work)
    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    run, key = (agent.train, keys[0]) if seeds == 1 else (jax.vmap(agent.train), keys)
    compiled = jax.jit(run)
    if devices > 1:
        compiled, key = jax.pmap(run), keys.reshape(devices, -1, 2)
    return lambda: jax.block_until_ready(compiled(key))


if __name__ == "__main__":
    serve(prepare)
