"""Playing whole episodes of a host environment."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.envs.host.env import HostEnv
from jaxrl.training.host_collect import seeds

_COPIES = 32


def play(
    start: Callable[[int], Any],
    decide: Callable[..., Any],
    env: HostEnv,
    key: jax.Array,
    episodes: int,
    max_steps: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns, lengths and which finished. Copies play in waves, and wait for the slowest.

    `start(copies)` gives the policy's memory, and `decide(memory, obs, key, time)` the next
    memory and the actions.
    """
    key, seed_key = jax.random.split(key)
    every_seed, copies = np.asarray(seeds(seed_key, episodes)), min(episodes, _COPIES)
    returns = np.zeros((episodes, *env.spec.team_shape))
    lengths, finished = np.zeros(episodes, np.int32), np.zeros(episodes, bool)
    shape = (copies, *env.spec.team_shape, *env.spec.action.shape)
    with contextlib.closing(env.open(copies, restart=False)) as batch:
        frame = batch.frame
        for first in range(0, episodes, copies):
            wave = every_seed[first : first + copies].tolist()
            batch.reset(wave)
            memory, wave_key = start(copies), jax.random.fold_in(key, first)
            live = np.arange(len(wave))
            for time in range(max_steps):
                obs = env.observation(frame["obs"].copy())  # a policy may keep what it sees
                memory, action = decide(memory, obs, wave_key, time)
                if np.shape(action) != shape:
                    raise InputError(
                        f"The policy's actions must have shape {shape}; got {np.shape(action)}."
                    )
                batch.step(np.asarray(action))
                returns[first + live] += frame["reward"][live]
                lengths[first + live] += 1
                own = live[frame["episode_length"][live] > 0]  # the environment's count wins
                if own.size:
                    returns[first + own] = frame["episode_return"][own]
                    lengths[first + own] = frame["episode_length"][own]
                finished[first + live] = frame["ended"][live]
                live = live[~frame["ended"][live]]
                if not live.size:
                    break
    return returns.astype(np.float32), lengths, finished
