"""Observations as a network takes them."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.core.records import Obs, Observation, as_observation
from jaxrl.core.spaces import ArraySpace, Box, Discrete, MultiDiscrete, Space, map_space
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Nested
from jaxrl.models.images import has_image
from jaxrl.models.sets import sort_sets
from jaxrl.models.torsos import flatten
from jaxrl.ops.distributions import one_hot
from jaxrl.ops.running import Divisor, Moments, Range, Statistics


class Encoder(struct.PyTreeNode):
    """Makes floats for a torso: discrete entries one-hot, and the rest by running statistics.

    Attributes:
        statistics: For each array of `space`, what normalises it, or None.
        central: Whether it reads the environment's state, or failing that all agents'
            observations side by side. Otherwise it reads each agent's own.
    """

    statistics: Any
    spec: EnvSpec = struct.field(pytree_node=False)
    central: bool = struct.field(pytree_node=False, default=False)
    image_layout: str = struct.field(pytree_node=False, default="auto")

    @classmethod
    def create(
        cls,
        spec: EnvSpec,
        *,
        normalize: bool = True,
        shared: bool = False,
        central: bool = False,
        image_layout: str = "auto",
    ) -> Self:
        """An encoder that has seen nothing yet.

        Args:
            spec: The environment's.
            normalize: Whether to keep statistics. Without, only bytes and images are scaled.
            shared: Whether a team's agents share statistics, as they must if they share weights:
                their own would erase what tells them apart.
        """
        encoder = cls(None, spec, central, image_layout)
        team = () if shared and not central else encoder.team

        def start(part: ArraySpace) -> Statistics | None:
            if not isinstance(part, Box):
                return None
            image = has_image(part) and part.bounded.all()
            if not normalize:
                return Divisor(largest_bound(part)) if image or part.dtype == np.uint8 else None
            if image and largest_bound(part) <= 255:  # pixels, or a grid of small codes
                return Range.start(float(part.low.min()), float(part.high.max()))
            return Moments.start((*team, *part.shape))

        return encoder.replace(statistics=map_space(start, encoder.space))

    @property
    def _reads_state(self) -> bool:
        return self.central and self.spec.state is not None

    @property
    def space(self) -> Space:
        """The space of what it reads."""
        return self.spec.state if self.central and self.spec.state else self.spec.observation

    @property
    def team(self) -> tuple[int, ...]:
        """The agent axis of what it reads."""
        return () if self._reads_state else self.spec.team_shape

    def _read(self, obs: Obs) -> tuple[Nested, jax.Array | None]:
        obs = as_observation(obs)
        if self._reads_state:
            return obs.state, None
        return sort_sets(self.spec, obs.value), obs.alive

    def __call__(self, obs: Obs) -> Nested:
        """A batch of observations as a torso takes it, with the nesting of their space.

        In a turn-based game that is `{"observation": ..., "turn": ...}`. The second has a flag for
        waiting, and the player's seat, one-hot.
        """

        def encode(part: ArraySpace, statistics: Statistics | None, x: jax.Array) -> jax.Array:
            if not isinstance(part, Box):
                return one_hot_of(part, x)
            x = x.astype(jnp.float32)
            x = x if statistics is None else statistics.normalize(x)
            return x if part.shape else x[..., None]

        value, alive = self._read(obs)
        inputs = map_space(encode, self.space, self.statistics, value)
        if self.spec.turn_based and self.team:
            inputs = {"observation": inputs, "turn": self._turn(as_observation(obs))}
        if not (self.central and self.team):
            return inputs
        if alive is not None:
            blank = jax.vmap(jax.vmap(jnp.where))
            inputs = jax.tree.map(lambda x: blank(alive, x, jnp.zeros_like(x)), inputs)
        # A team's images keep their shape, and its agent axis counts as channels.
        images = has_image(self.space, self.image_layout)
        return inputs if images else flatten(jax.vmap(flatten, 1, 1)(inputs))

    def _turn(self, obs: Observation) -> jax.Array:
        def nobody(part: ArraySpace, x: jax.Array) -> jax.Array:
            return jnp.zeros(x.shape[: x.ndim - len(part.shape)], bool)

        waiting = jax.tree.leaves(map_space(nobody, self.space, obs.value))[0]
        waiting = waiting if obs.mask is None else ~obs.mask.any(-1)
        seats = jnp.broadcast_to(jnp.eye(self.team[0], dtype=bool), (*waiting.shape, *self.team))
        return jnp.concatenate([waiting[..., None], seats], -1, dtype=jnp.float32)

    def update(self, obs: Obs) -> Self:
        """This encoder with a batch in its statistics. Only agents that are present count."""
        value, alive = self._read(obs)

        def update(part: ArraySpace, own: Statistics | None, x: jax.Array) -> Statistics | None:
            where = None if alive is None else alive.reshape(alive.shape + (1,) * len(part.shape))
            return None if own is None else own.update(x, where)

        return self.replace(statistics=map_space(update, self.space, self.statistics, value))

    def example(self) -> Nested:
        """One encoded observation, as a batch."""
        zeros = example(self.space, (1, *self.team))
        return self(Observation(zeros, state=zeros))


def flat(space: ArraySpace, x: jax.Array) -> jax.Array:
    """`x` with the space's own axes folded into one."""
    return x.reshape(*x.shape[: x.ndim - len(space.shape)], int(np.prod(space.shape)))


def one_hot_of(space: Discrete | MultiDiscrete, x: jax.Array) -> jax.Array:
    """Elements of `space` as `[..., choices]`."""
    return one_hot(flat(space, x - jnp.broadcast_to(space.start, x.shape)), space.sizes)


def example(space: Space, batch: tuple[int, ...]) -> Any:
    """A batch of zeros from `space`."""
    return map_space(lambda part: jnp.zeros((*batch, *part.shape), part.dtype), space)


def largest_bound(box: Box) -> float:
    """The largest magnitude in `box`, or 1 if that is less."""
    return float(np.abs([box.low, box.high]).max(initial=1))
