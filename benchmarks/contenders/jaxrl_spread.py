"""Our simple_spread: stepped at random, or learnt by IPPO at JaxMARL's settings."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from serve import serve

import jaxrl
from jaxrl.training import stepping
from jaxrl.training.sharding import auto_shards

SETTINGS = {
    "critic": "local",
    "shared_actors": True,
    "actor_hidden": (64, 64),
    "critic_hidden": (64, 64),
    "activation": "tanh",
    "actor_lr": 2.5e-4,
    "critic_lr": 2.5e-4,
    "anneal_to": 0,
    "gamma": 0.99,
    "lam": 0.95,
    "clip": 0.2,
    "value_clip": 0.2,
    "entropy_coef": 0.01,
    "max_grad_norm": 0.5,
    "normalize_observations": False,
    "normalize_rewards": False,
    "sort_sets": False,
}


def wander(env: Any, key: jax.Array, num_envs: int, rollout_steps: int, iterations: int) -> Any:
    """As on JaxMARL's side, each step draws actions and a reset, and all that it gives is used."""

    def advance(copies: Any, key: jax.Array) -> Any:
        act_key, step_key = jax.random.split(key)
        action = jax.random.randint(act_key, (num_envs, env.N), 0, 5)
        keys = jax.random.split(step_key, num_envs)
        copies, result, ended = stepping.step(env, keys, copies, action)
        copies = stepping.choose(ended, stepping.reset(env, keys), copies)
        return copies, copies.obs.sum() + result.reward.sum()

    copies = stepping.reset(env, jax.random.split(key, num_envs))
    return jax.lax.scan(advance, copies, jax.random.split(key, iterations * rollout_steps))[1]


def prepare(task: str, iterations: int, devices: int = 1, **sizes: int) -> Callable[[], Any]:
    jax.config.update("jax_num_cpu_devices", devices)
    env = jaxrl.make("simple_spread")
    if task == "stepping":
        run = jax.jit(partial(wander, env, iterations=iterations, **sizes))
    else:
        steps = iterations * sizes["num_envs"] * sizes["rollout_steps"]
        agent = jaxrl.PPO(**SETTINGS, **sizes)
        run = partial(jaxrl.train, agent, env, steps=steps, mesh=auto_shards(agent, env, devices))
    return lambda: jax.block_until_ready(run(jax.random.key(0)))


if __name__ == "__main__":
    serve(prepare)
