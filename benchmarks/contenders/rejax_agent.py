"""Rejax's PPO for the work of benchmarks/ppo.py, with its evaluation switched off."""

from typing import Any


def create(
    env: str, steps: int, num_envs: int, rollout_steps: int, epochs: int, minibatches: int
) -> Any:
    import rejax  # it starts the backend

    return rejax.PPO.create(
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
