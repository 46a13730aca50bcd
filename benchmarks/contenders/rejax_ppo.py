"""Rejax's PPO on the same work, with its evaluation switched off."""

from collections.abc import Callable
from typing import Any

import jax
from serve import serve


def prepare(
    env: str,
    steps: int,
    seeds: int,
    num_envs: int,
    rollout_steps: int,
    epochs: int,
    minibatches: int,
    devices: int = 1,
) -> Callable[[], Any]:
    jax.config.update("jax_num_cpu_devices", devices)
    import rejax  # it starts the backend

    agent = rejax.PPO.create(
        env=env,
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
        num_envs=num_envs,
        num_steps=rollout_steps,
        num_epochs=epochs,
        num_minibatches=minibatches,
        max_grad_norm=0.5,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: ())
    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    run, key = (agent.train, keys[0]) if seeds == 1 else (jax.vmap(agent.train), keys)
    compiled = jax.jit(run)
    if devices > 1:
        compiled, key = jax.pmap(run), keys.reshape(devices, -1, 2)
    return lambda: jax.block_until_ready(compiled(key))


if __name__ == "__main__":
    serve(prepare)
