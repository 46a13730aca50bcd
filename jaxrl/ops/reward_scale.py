"""Running scales that make learning independent of the rewards' size and offset.

Both stand for `value = offset + divisor * output`, where `output` is a critic's.
"""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from jaxrl.core.errors import InputError
from jaxrl.core.records import PerEnv, Transition, as_observation
from jaxrl.ops.moments import safe_sqrt
from jaxrl.ops.recurrence import Steps, solve
from jaxrl.ops.running import Moments

_REACH = 10  # the standard deviations of offset that a critic is left to learn by itself
_HEADROOM = 8  # in standard deviations of a TD error, at a discount of 1


class RewardScale(struct.PyTreeNode):
    """From each episode's discounted sum so far (Engstrom et al., 2020), for rollouts in order."""

    moments: Moments
    sums: PerEnv

    @classmethod
    def start(cls, shape: tuple[int, ...], per_agent: bool = False) -> Self:
        """For rewards of `shape`, `[env, (agent)]`, at each step."""
        moments = Moments.start(shape[1:] if per_agent else ())
        return cls(moments, PerEnv(jnp.zeros(shape, jnp.float32)))

    @property
    def offset(self) -> jax.Array:
        """The part of the sums' mean that would dwarf their differences; usually none."""
        reach = _REACH * safe_sqrt(self.moments.variance)
        mean = self.moments.mean
        return jnp.where(reach > 0, mean - jnp.clip(mean, -reach, reach), 0)

    @property
    def divisor(self) -> jax.Array:
        """The sums' standard deviation. The mean's share covers sums that never vary."""
        return safe_sqrt(
            self.moments.variance + ((self.moments.mean - self.offset) / _REACH) ** 2, 1
        )

    def update(self, rollout: Transition, gamma: ArrayLike) -> Self:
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
        moments = self.moments.update(sums, as_observation(rollout.obs).alive)
        return type(self)(moments, PerEnv(jnp.where(ended[-1], 0, sums[-1])))

    def normalize(self, rollout: Transition, gamma: ArrayLike) -> jax.Array:
        """The rewards whose values are the critic's outputs.

        The offset enters as a potential (Ng et al., 1999), so it changes no advantage.
        """
        offset, divisor = (
            jnp.broadcast_to(x, rollout.reward.shape) for x in (self.offset, self.divisor)
        )
        return (rollout.reward - offset * jnp.where(rollout.terminated, 1, 1 - gamma)) / divisor

    def to_value(self, outputs: jax.Array) -> jax.Array:
        """A critic's outputs in the rewards' own units."""
        return _stretched(outputs, self.offset, self.divisor)


class ValueScale(struct.PyTreeNode):
    """From steps in any order: the best constant value, and the size of its TD errors.

    Attributes:
        steps: The moments of the reward, and of 1 - discount, along the last axis.
        errors: The moments of `reward + discount * constant - constant`.
    """

    steps: Moments
    errors: Moments
    continuous: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def start(cls, shape: tuple[int, ...], continuous: bool) -> Self:
        """For a critic with values of `shape` for each step. `continuous` is of its actions."""
        return cls(Moments.start((*shape, 2)), Moments.start(shape), continuous)

    @property
    def offset(self) -> jax.Array:
        """`constant`, or for a Box above it, so that outputs are negative and fall off the data.

        Where bootstrapped outputs are centred on 0, actors run to their bounds early on.
        """
        headroom = self.continuous * _HEADROOM * (1 - self.steps.mean[..., 1])
        return self.constant + headroom * self.divisor

    @property
    def constant(self) -> jax.Array:
        """The constant value whose TD errors have mean 0."""
        reward, decay = jnp.unstack(self.steps.mean, axis=-1)
        return reward / jnp.maximum(decay, 1e-3)  # undiscounted, nothing may have ended yet

    @property
    def divisor(self) -> jax.Array:
        """The standard deviation of those errors."""
        rounding = 1e-6 * self.steps.mean[..., 0]
        return safe_sqrt(self.errors.variance + rounding**2, 1)

    def update(self, reward: jax.Array, discount: jax.Array, where: jax.Array | None) -> Self:
        """Take in a batch. `discount` weighs the next value, so it is 0 at a termination."""
        both = jnp.stack([reward, 1 - discount], -1)
        steps = self.steps.update(both, None if where is None else where[..., None])
        errors = reward - (1 - discount) * self.replace(steps=steps).constant[None]
        return self.replace(steps=steps, errors=self.errors.update(errors, where))

    def normalize(self, reward: jax.Array, discount: jax.Array) -> jax.Array:
        """The rewards whose values are the critic's outputs."""
        return (reward - (1 - discount) * self.offset[None]) / self.divisor[None]

    def to_value(self, outputs: jax.Array) -> jax.Array:
        """A critic's outputs in the rewards' own units."""
        return _stretched(outputs, self.offset, self.divisor)


def _stretched(outputs: jax.Array, offset: jax.Array, divisor: jax.Array) -> jax.Array:
    offset, divisor = (jnp.broadcast_to(x, outputs.shape) for x in (offset, divisor))
    return offset + divisor * outputs
