"""Episode statistics, computed from whole rollouts."""

from typing import Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.core.checks import is_traced
from jaxrl.core.types import Metrics
from jaxrl.ops.parallel import psum

_MEANS = ("episode_return", "episode_length")


class Episodes(struct.PyTreeNode):
    """The return and length so far of each environment's unfinished episode.

    Attributes:
        cuts: The length at which each is to be cut short and left out of the statistics, or 0.
            None unless the run staggers its first episodes.
    """

    returns: jax.Array
    lengths: jax.Array
    cuts: jax.Array | None = None

    @classmethod
    def start(cls, envs: int, stagger: int | None = None) -> Self:
        """No steps yet. First episodes are cut at even intervals below `stagger` steps."""
        cuts = jnp.int32(np.arange(envs) * min(stagger, 2**31) // envs) if stagger else None
        return cls(jnp.zeros(envs, jnp.float32), jnp.zeros(envs, jnp.int32), cuts)

    @property
    def steps_to_cut(self) -> jax.Array | None:
        """After how many more steps each is cut. It is not positive for one that never is."""
        return None if self.cuts is None else self.cuts - self.lengths

    def add(self, rewards: jax.Array, ended: jax.Array) -> tuple[Self, Metrics]:
        """Take in a rollout, and report the episodes that ended in it; see `with_gaps`."""
        chex.assert_shape(ended, (None, len(self.returns)))
        chex.assert_equal_shape_prefix([rewards, ended], 2)
        rewards = rewards.reshape(*ended.shape, -1).mean(-1)  # over a team's agents
        time = jnp.arange(1, len(ended) + 1, dtype=jnp.int32)[:, None]
        closed = jnp.where(ended, time, 0).max(0)  # how many steps belong to finished episodes
        finished, some = time <= closed[None], closed > 0
        cut = jnp.zeros_like(closed)  # how many belong to one that was cut
        if (left := self.steps_to_cut) is not None:
            cut = jnp.where(some & (ended.argmax(0) + 1 == left), left, 0)
        whole = some & (cut == 0)
        totals = (
            jnp.where(whole, self.returns, 0)
            + jnp.where(finished & (time > cut[None]), rewards, 0).sum(0),
            (jnp.where(whole, self.lengths, 0) + closed - cut).astype(jnp.float32),
            ended.sum(0, dtype=jnp.int32) - (cut > 0),
        )
        total, length, count = psum(tuple(x.sum() for x in totals))
        unfinished = type(self)(
            jnp.where(some, 0, self.returns) + jnp.where(finished, 0, rewards).sum(0),
            jnp.where(some, 0, self.lengths) + len(ended) - closed,
            None if self.cuts is None else jnp.where(some, 0, self.cuts),
        )
        means = jnp.stack([total, length]) / jnp.maximum(count, 1)
        return unfinished, {**dict(zip(_MEANS, means, strict=True)), "episodes": count}


def with_gaps(metrics: Metrics) -> Metrics:
    """`metrics` with NaN for the mean of no episodes, where compiled code has 0.

    `jax_debug_nans` takes any NaN that leaves a program for a fault, so under it 0 stays there.
    """
    if jax.debug_nans.value and is_traced(metrics):
        return metrics
    count, means = metrics["episodes"], {name: metrics[name] for name in _MEANS}
    if not isinstance(count, jax.Array):
        return metrics | {name: np.where(count, x, np.nan) for name, x in means.items()}
    with jax.debug_nans(False):
        return metrics | _nan_unless(count, means)


@jax.jit
def _nan_unless(count: jax.Array, means: Metrics) -> Metrics:
    return {name: jnp.where(count, x, jnp.nan) for name, x in means.items()}
