"""Our agent, with all of its metrics."""

from collections.abc import Callable
from typing import Any

import jax
from serve import serve

import jaxrl
from jaxrl.training.sharding import auto_shards


def prepare(
    env: str, steps: int, seeds: int, devices: int = 1, agent: str = "PPO", **settings: Any
) -> Callable[[], Any]:
    jax.config.update("jax_num_cpu_devices", devices)
    ours, made = getattr(jaxrl, agent)(**settings), jaxrl.make(env)
    if seeds > 1:
        return lambda: jaxrl.sweep(ours, made, 0, steps=steps, seeds=seeds)
    mesh = auto_shards(ours, made, devices)
    return lambda: jax.block_until_ready(jaxrl.train(ours, made, 0, steps=steps, mesh=mesh))


if __name__ == "__main__":
    serve(prepare)
