"""Our PPO, with its metrics, and without the normalisation that the peers' runs lack."""

from collections.abc import Callable
from typing import Any

import jax
from serve import serve

import jaxrl


def prepare(env: str, steps: int, seeds: int, **settings: Any) -> Callable[[], Any]:
    plain = {"normalize_observations": False, "normalize_rewards": False, "entropy_coef": 0.01}
    agent, made = jaxrl.PPO(**plain | settings), jaxrl.make(env)

    def train(key: jax.Array) -> jaxrl.Run:
        return jaxrl.train(agent, made, key, steps=steps)

    keys = jax.random.split(jax.random.key(0), seeds)
    run, key = (train, keys[0]) if seeds == 1 else (jax.jit(jax.vmap(train)), keys)
    return lambda: jax.block_until_ready(run(key))


if __name__ == "__main__":
    serve(prepare)
