"""Stable-Baselines3's PPO, without its Monitor wrapper or Gymnasium's checker."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import torch
from serve import serve
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv


def prepare(
    env: str,
    steps: int,
    num_envs: int,
    rollout_steps: int,
    epochs: int,
    minibatches: int,
    threads: int,
    subprocesses: bool,
) -> Callable[[], Any]:
    torch.set_num_threads(threads)
    torch.distributions.Distribution.set_default_validate_args(False)
    makers = [partial(gymnasium.make, env, disable_env_checker=True)] * num_envs
    model = PPO(
        "MlpPolicy",
        SubprocVecEnv(makers, start_method="fork") if subprocesses else DummyVecEnv(makers),
        n_steps=rollout_steps,
        batch_size=num_envs * rollout_steps // minibatches,
        n_epochs=epochs,
        device="cpu",  # as its manual advises for small networks
    )
    return lambda: model.learn(steps, reset_num_timesteps=False)


if __name__ == "__main__":
    serve(prepare)
