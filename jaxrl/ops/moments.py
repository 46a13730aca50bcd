"""Means and variances of the entries that a mask selects."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.core.types import Metrics
from jaxrl.ops.parallel import pmean_over, shard_axis

type Axes = int | tuple[int, ...] | None


class RootMeanSquare(NamedTuple):
    """Marks a term that `Learner.step` is to log by its root mean square, and not its mean."""

    of: jax.Array


def masked_mean(
    x: jax.Array, where: jax.Array | None = None, axis: Axes = None, axis_name: str | None = None
) -> jax.Array:
    """The mean of the entries that `where` selects, or 0 if there are none.

    Args:
        x: An array of any shape.
        where: Booleans that broadcast to `x`; None selects all.
        axis: The axes to reduce; None for all.
        axis_name: A `shard_map` or `vmap` axis to reduce too.

    Returns:
        The mean, without the axes that were reduced.
    """
    if where is None:
        return pmean_over(x.mean(axis), axis_name)
    where = jnp.broadcast_to(where, x.shape)
    sums = jnp.where(where, x, 0).sum(axis), where.sum(axis, dtype=x.dtype)
    total, count = pmean_over(sums, axis_name)
    return total / jnp.where(count > 0, count, 1)


def masked_means(terms: Metrics, where: jax.Array | None) -> Metrics:
    """`masked_mean` of each of `terms`, which have one shape, by a single reduction."""
    stacked = jnp.stack(list(terms.values()))
    means = masked_mean(stacked, where, tuple(range(1, stacked.ndim)))
    return dict(zip(terms, means, strict=True))


def masked_range(
    x: jax.Array, where: jax.Array | None, otherwise: float
) -> tuple[jax.Array, jax.Array]:
    """The least and greatest of `x`, with `otherwise` outside `where`. They have no gradient."""
    x = jax.lax.stop_gradient(x if where is None else jnp.where(where, x, otherwise))
    ends = jnp.stack([-x, x]).max(tuple(range(1, x.ndim + 1)))
    return -ends[0], ends[1]


def mean_and_variance(
    x: jax.Array, where: jax.Array | None = None, axis: Axes = None
) -> tuple[jax.Array, jax.Array]:
    """Both over all shards, in two passes so that a large mean does not swamp the variance."""
    centre = masked_mean(x, where, axis, shard_axis())
    deviation = x - (centre if axis is None else jnp.expand_dims(centre, axis))
    return centre, masked_mean(jnp.square(deviation), where, axis, shard_axis())


def safe_sqrt(x: jax.Array, at_zero: float = 0.0) -> jax.Array:
    """The square root, with a gradient of 0 at 0 in place of an infinite one."""
    return jnp.where(x == 0, at_zero, jnp.sqrt(jnp.where(x == 0, 1, x)))
