"""Fresh states for a rollout's new episodes, drawn at once.

A reset in each step would be computed for all environments, and a branch around it would make a GPU
wait for the host.
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl.core.protocols import Env
from jaxrl.core.spec import EnvSpec
from jaxrl.ops.minibatch import merge_leading, split_leading, take
from jaxrl.training import stepping

SMALL_STATE = 256  # bytes
_SHORT_EPISODE = 8  # steps
_LEAST_STATES = 256


def depth(spec: EnvSpec, shape: tuple[int, int], state_bytes: int) -> int:
    """How many fresh states each environment has, for a rollout of `shape` = (time, env).

    If states are small, or the rollout is, it has one for every step.
    """
    steps, envs = shape
    if state_bytes <= SMALL_STATE:
        return steps
    episode = min(_SHORT_EPISODE, spec.time_limit or _SHORT_EPISODE)
    return min(steps, max(-(-steps // episode), -(-_LEAST_STATES // envs)))


class ResetPool(NamedTuple):
    """Fresh states as `[depth, env, ...]`, for a rollout of so many `steps`."""

    states: stepping.EnvState
    steps: int

    @classmethod
    def draw(cls, env: Env, key: jax.Array, shape: tuple[int, int], state_bytes: int) -> Self:
        """The pool for a rollout of `shape` = (time, env)."""
        size = depth(env.spec, shape, state_bytes), shape[1]
        states = stepping.reset(env, jax.random.split(key, math.prod(size)))
        return cls(split_leading(states, size), shape[0])

    def take(self, time: jax.Array, used: jax.Array) -> stepping.EnvState:
        """Each environment's next state. One that has `used` all its own takes a neighbour's."""
        rows, envs = jax.tree.leaves(self.states)[0].shape[:2]
        if rows == self.steps:
            return jax.tree.map(lambda x: x[time], self.states)
        neighbour = (jnp.arange(envs, dtype=used.dtype) + used // rows) % envs
        return take(merge_leading(self.states), used % rows * envs + neighbour)
