"""Means and variances: masked, and across devices."""

from typing import Any

import jax
import jax.numpy as jnp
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
    deviation = x - (centre if axis is None else jnp.expand_dims(centre, axis))
    return centre, mean(jnp.square(deviation), where, axis, axis_name)


def root(x: jax.Array, at_zero: float = 0.0) -> jax.Array:
    """The square root, with a gradient of 0 at 0 in place of an infinite one."""
    return jnp.where(x == 0, at_zero, jnp.sqrt(jnp.where(x == 0, 1, x)))
