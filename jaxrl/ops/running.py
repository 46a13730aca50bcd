"""Running statistics. Each kind takes in batches with `update`, and applies by `normalize`."""

from typing import Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax

from jaxrl.ops.moments import mean_and_variance
from jaxrl.ops.parallel import pmax, psum

_CLIP = 10


class Moments(struct.PyTreeNode):
    """The mean and variance of all batches so far (Chan et al., 1979).

    `epsilon` is added to the variance. It is near float32's least, so that no scale is too small.
    """

    mean: jax.Array
    variance: jax.Array
    count: jax.Array
    epsilon: float = struct.field(pytree_node=False, default=1e-36)

    @classmethod
    def start(cls, shape: tuple[int, ...]) -> Self:
        """Moments that change nothing until the first batch replaces them."""
        zeros, ones = jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32)
        return cls(zeros, ones, jnp.copy(zeros))

    def update(self, x: jax.Array, where: jax.Array | None = None) -> Self:
        """Take in a batch. Its leading axes are those that the moments lack."""
        chex.assert_shape(x, (..., *self.mean.shape))
        x = x.astype(jnp.float32)
        axes = tuple(range(x.ndim - self.mean.ndim))
        if where is None:
            added = jnp.float32(x.size // self.mean.size)
        else:
            added = jnp.broadcast_to(where, x.shape).sum(axes, dtype=jnp.float32)
        # Averaging differences keeps a constant's variance at exactly 0, and a large mean precise.
        origin = lax.select(self.count > 0, self.mean, _first_row(x, where, self.mean))
        shift, variance = mean_and_variance(x - _like(origin, x), where, axes)
        added = psum(added)
        count = self.count + added
        share = added / jnp.maximum(count, 1)
        variance = (1 - share) * (self.variance + share * shift**2) + share * variance
        return self.replace(mean=origin + share * shift, variance=variance, count=count)

    def normalize(self, x: jax.Array) -> jax.Array:
        """`x` in standard deviations from the mean, clipped to +-10."""
        constant = self.variance == 0  # where the derivative of so small a root would overflow
        inverse = 1 / jnp.sqrt(jnp.where(constant, 1, self.variance) + self.epsilon)
        inverse = jnp.where(constant, 1 / np.sqrt(np.float32(self.epsilon)), inverse)
        return jnp.clip((x - _like(self.mean, x)) * _like(inverse, x), -_CLIP, _CLIP)


class Range(struct.PyTreeNode):
    """The least and greatest of all entries so far. One scale for all keeps an image's shapes."""

    low: jax.Array
    high: jax.Array
    started: jax.Array

    @classmethod
    def start(cls, low: float, high: float) -> Self:
        """The declared bounds, until the first batch replaces them."""
        return cls(jnp.float32(low), jnp.float32(high), jnp.bool_(False))

    def update(self, x: jax.Array, where: jax.Array | None = None) -> Self:
        """Take in a batch of any shape."""
        x = x.astype(jnp.float32)
        where = None if where is None else jnp.broadcast_to(where, x.shape)
        low = x.min(where=where, initial=jnp.where(self.started, self.low, self.high))
        high = x.max(where=where, initial=jnp.where(self.started, self.high, self.low))
        return type(self)(-pmax(-low), pmax(high), jnp.bool_(True))

    def normalize(self, x: jax.Array) -> jax.Array:
        """`x` with the range at [0, 1], clipped to +-10."""
        width = jnp.where(self.high > self.low, self.high - self.low, 1)
        return jnp.clip((x - self.low) * (1 / width), -_CLIP, _CLIP)


class Divisor(struct.PyTreeNode):
    """A fixed scale, which no batch changes."""

    value: float = struct.field(pytree_node=False)

    def update(self, x: jax.Array, where: jax.Array | None = None) -> Self:
        """This same divisor."""
        return self

    def normalize(self, x: jax.Array) -> jax.Array:
        """`x` divided by it."""
        return x / self.value


type Statistics = Moments | Range | Divisor


def _like(statistic: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.broadcast_to(statistic, x.shape)


def _first_row(x: jax.Array, where: jax.Array | None, like: jax.Array) -> jax.Array:
    """A row of `x` that all devices agree on, with 0 for entries that do not count."""
    first = (0,) * (x.ndim - like.ndim)
    row = x[first] if where is None else jnp.where(_like(where, x)[first], x[first], 0)
    return pmax(lax.stop_gradient(row))
