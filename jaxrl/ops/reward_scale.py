"""Reward normalisation."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.core.errors import InputError
from jaxrl.core.records import PerEnv, Transition, as_observation
from jaxrl.ops.moments import Moments
from jaxrl.ops.recurrence import Steps, solve


class RewardScale(struct.PyTreeNode):
    """The running spread of each episode's discounted sum so far (Engstrom et al., 2020)."""

    moments: Moments
    sums: PerEnv

    @classmethod
    def start(cls, shape: tuple[int, ...]) -> Self:
        """For rewards of `shape`, `[env, (agent)]`, at each step."""
        return cls(Moments.start(()), PerEnv(jnp.zeros(shape, jnp.float32)))

    @property
    def divisor(self) -> jax.Array:
        """What to divide rewards by. The mean's share covers sums that never vary."""
        spread = jnp.sqrt(self.moments.variance + (0.1 * self.moments.mean) ** 2)
        return jnp.where(spread > 0, spread, 1)

    def add(self, rollout: Transition, gamma: Any, axis_name: str | None = None) -> Self:
        """Take in the rollout that follows the last one."""
        if rollout.reward.shape[1:] != self.sums.value.shape:
            raise InputError(
                f"The rollout's rewards must be [time, *{self.sums.value.shape}], to match the "
                f"agent's num_envs; got shape {rollout.reward.shape}."
            )
        ended = jnp.logical_or(rollout.terminated, rollout.truncated)
        gamma = jnp.asarray(gamma, jnp.float32)
        rewards = jnp.asarray(rollout.reward, jnp.float32).at[0].add(gamma * self.sums.value)
        # The estimators' recurrence, with time reversed.
        sums = solve(Steps(rewards[::-1], gamma, jnp.roll(ended, 1, axis=0)[::-1]), "auto")[::-1]
        moments = self.moments.add(sums, as_observation(rollout.obs).alive, axis_name)
        return type(self)(moments, PerEnv(jnp.where(ended[-1], 0, sums[-1])))
