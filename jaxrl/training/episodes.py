"""Episode statistics, computed from whole rollouts."""

from typing import Any, Self

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import lax

from jaxrl.core.records import Metrics


class Episodes(struct.PyTreeNode):
    """The return and length so far of each copy's unfinished episode."""

    returns: jax.Array
    lengths: jax.Array

    @classmethod
    def start(cls, envs: int) -> Self:
        """No steps yet."""
        return cls(jnp.zeros(envs, jnp.float32), jnp.zeros(envs, jnp.int32))

    def add(self, rewards: jax.Array, ended: jax.Array, axis_name: Any) -> tuple[Self, Metrics]:
        """Take in a rollout, and report the episodes that ended in it: NaN if none did."""
        chex.assert_shape(ended, (None, len(self.returns)))
        chex.assert_equal_shape_prefix([rewards, ended], 2)
        rewards = rewards.reshape(*ended.shape, -1).mean(-1)  # over a team's agents
        time = jnp.arange(1, len(ended) + 1, dtype=jnp.int32)[:, None]
        closed = jnp.where(ended, time, 0).max(0)  # how many steps belong to finished episodes
        finished, some = time <= closed, closed > 0
        totals = (
            jnp.where(some, self.returns, 0).sum() + jnp.where(finished, rewards, 0).sum(),
            jnp.where(some, self.lengths + closed, 0).sum(dtype=jnp.float32),
            ended.sum(dtype=jnp.int32),
        )
        total, length, count = totals if axis_name is None else lax.psum(totals, axis_name)
        unfinished = type(self)(
            jnp.where(some, 0, self.returns) + jnp.where(finished, 0, rewards).sum(0),
            jnp.where(some, 0, self.lengths) + len(ended) - closed,
        )
        means = {"episode_return": total / count, "episode_length": length / count}
        return unfinished, {**means, "episodes": count}
