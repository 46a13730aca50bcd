"""Means and variances: weighted, across devices, and running."""

from typing import Any, Self

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jax.flatten_util import ravel_pytree


def across(tree: Any, axis_name: str | None) -> Any:
    """The mean over the devices of a sharded run; `tree` itself otherwise."""
    if axis_name is None:
        return tree
    # One collective for all leaves: each has a fixed cost, which dwarfs a small array's.
    flat, unravel = ravel_pytree(jax.tree.map(lambda x: x * 1.0, tree))
    return unravel(lax.pmean(flat, axis_name))


def mean(x: jax.Array, where: Any = None, axis: Any = None, axis_name: str | None = None) -> Any:
    """The mean of the entries that `where` selects, or 0 if there are none."""
    if where is None:
        return across(x.mean(axis), axis_name)
    where = jnp.broadcast_to(where, x.shape)
    total, count = across(
        (jnp.where(where, x, 0).sum(axis), where.sum(axis, dtype=x.dtype)), axis_name
    )
    return total / jnp.where(count > 0, count, 1)


def weighted_by_presence(means: Any, where: Any, axis_name: str | None) -> Any:
    """One device's `means` over `where`, scaled so that `across` gives the overall mean."""
    if where is None or axis_name is None:
        return means
    present = where.sum(dtype=jnp.float32)
    weight = present / jnp.maximum(across(present, axis_name), 1e-6)
    return jax.tree.map(lambda x: x * weight, means)


def mean_and_variance(
    x: jax.Array, where: Any = None, axis: Any = None, axis_name: str | None = None
) -> tuple[jax.Array, jax.Array]:
    """Both moments, in two passes so that a large mean does not swamp the variance."""
    centre = mean(x, where, axis, axis_name)
    return centre, mean(jnp.square(x - centre), where, axis, axis_name)


class Moments(struct.PyTreeNode):
    """The mean and variance of all batches so far (Chan et al., 1979)."""

    mean: jax.Array
    variance: jax.Array
    count: jax.Array

    @classmethod
    def start(cls, shape: tuple[int, ...]) -> Self:
        """Moments that change nothing until the first batch replaces them."""
        return cls(*(jnp.full(shape, value, jnp.float32) for value in (0, 1, 0)))

    def add(self, x: jax.Array, where: Any = None, axis_name: str | None = None) -> Self:
        """Take in a batch. Its leading axes are those that the moments lack."""
        chex.assert_shape(x, (..., *self.mean.shape))
        x = x.astype(jnp.float32)
        axes = tuple(range(x.ndim - self.mean.ndim))
        centre, variance = mean_and_variance(x, where, axes, axis_name)
        if where is None:
            added: Any = float(x.size // self.mean.size)
        else:
            added = jnp.broadcast_to(where, x.shape).sum(axes, dtype=jnp.float32)
        if axis_name is not None:
            added = lax.psum(added, axis_name)
        count = self.count + added
        share, shift = added / jnp.maximum(count, 1), centre - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * variance
        return type(self)(self.mean + share * shift, variance, count)

    @property
    def std(self) -> jax.Array:
        """The standard deviation, kept above zero."""
        return jnp.sqrt(self.variance + 1e-8)

    def normalize(self, x: jax.Array) -> jax.Array:
        """`x` in standard deviations from the mean, clipped to +-10."""
        return jnp.clip((x - self.mean) * (1 / self.std), -10, 10)
