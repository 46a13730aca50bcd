"""Episode statistics, computed from whole rollouts."""

from typing import Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics
from jaxrl.ops.parallel import psum
from jaxrl.training.metrics import INFO, SIDE


class Episodes(struct.PyTreeNode):
    """The return and length so far of each environment's unfinished episode.

    Attributes:
        cuts: The length at which each is to be cut short and left out of the statistics, or 0.
            None unless the run staggers its first episodes.
        side_returns: `[env, side]`, for the `sides` of a spec that has rivals.
    """

    returns: jax.Array
    lengths: jax.Array
    cuts: jax.Array | None = None
    side_returns: jax.Array | None = None
    sides: tuple[tuple[str, tuple[int, ...]], ...] = struct.field(pytree_node=False, default=())

    @classmethod
    def start(cls, envs: int, stagger: int | None = None, spec: EnvSpec | None = None) -> Self:
        """No steps yet. First episodes are cut at even intervals below `stagger` steps."""
        cuts = jnp.int32(np.arange(envs) * min(stagger, 2**31) // envs) if stagger else None
        sides = tuple(spec.sides.items()) if spec else ()
        own = jnp.zeros((envs, len(sides)), jnp.float32) if sides else None
        return cls(jnp.zeros(envs, jnp.float32), jnp.zeros(envs, jnp.int32), cuts, own, sides)

    @property
    def steps_to_cut(self) -> jax.Array | None:
        """After how many more steps each is cut. It is not positive for one that never is."""
        return None if self.cuts is None else self.cuts - self.lengths

    def add(
        self, rewards: jax.Array, ended: jax.Array, info: Metrics | None = None
    ) -> tuple[Self, Metrics]:
        """Take in a rollout, and report the episodes that ended in it; see `with_gaps`."""
        chex.assert_shape(ended, (None, len(self.returns)))
        chex.assert_equal_shape_prefix([rewards, ended], 2)
        time = jnp.arange(1, len(ended) + 1, dtype=jnp.int32)[:, None]
        closed = jnp.where(ended, time, 0).max(0)  # how many steps belong to finished episodes
        finished, some = time <= closed[None], closed > 0
        cut = jnp.zeros_like(closed)  # how many belong to one that was cut
        if (left := self.steps_to_cut) is not None:
            cut = jnp.where(some & (ended.argmax(0) + 1 == left), left, 0)
        whole, counted = some & (cut == 0), finished & (time > cut[None])

        def split(so_far: jax.Array, rewards: jax.Array) -> tuple[jax.Array, jax.Array]:
            """The returns of the episodes that count, and of the unfinished ones."""
            done = jnp.where(whole, so_far, 0) + jnp.where(counted, rewards, 0).sum(0)
            return done, jnp.where(some, 0, so_far) + jnp.where(finished, 0, rewards).sum(0)

        done, returns = split(self.returns, rewards.reshape(*ended.shape, -1).mean(-1))
        length = (jnp.where(whole, self.lengths, 0) + closed - cut).astype(jnp.float32)
        totals, side_returns = {"episode_return": done, "episode_length": length}, None
        if self.side_returns is not None:
            own = jnp.stack([rewards[..., np.array(x)].mean(-1) for _, x in self.sides], -1)
            done, side_returns = jax.vmap(split, -1, (0, -1))(self.side_returns, own)
            totals |= {SIDE + name: x for (name, _), x in zip(self.sides, done, strict=True)}
        totals |= {INFO + n: jnp.where(ended & counted, x, 0) for n, x in (info or {}).items()}
        episodes = ended.sum(0, dtype=jnp.int32) - (cut > 0)
        sums, count = psum((jnp.stack([x.sum() for x in totals.values()]), episodes.sum()))
        unfinished = self.replace(
            returns=returns,
            lengths=jnp.where(some, 0, self.lengths) + len(ended) - closed,
            cuts=None if self.cuts is None else jnp.where(some, 0, self.cuts),
            side_returns=side_returns,
        )
        means = dict(zip(totals, sums / jnp.maximum(count, 1), strict=True))
        return unfinished, means | {"episodes": count}
