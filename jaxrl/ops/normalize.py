"""Advantage normalisation."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.core.checks import as_array, check_range, is_traced
from jaxrl.core.errors import InputError, check_choice
from jaxrl.core.types import ArrayLike, Scalar
from jaxrl.ops.moments import masked_mean
from jaxrl.ops.trajectory import floats

MODES = ("safe", "standard", "center", "none")


def normalize_advantages(
    advantages: ArrayLike,
    *,
    mode: str = "safe",
    eps: float = 1e-8,
    min_std: float = 0.0,
    where: ArrayLike | None = None,
    axis_name: str | None = None,
) -> jax.Array:
    """Normalise over the whole of the batch given.

    Args:
        advantages: An array of any shape.
        mode: "none"; "center" subtracts the mean; "standard" then divides by `std + eps`;
            "safe" divides by `std` only if it is at least `eps`, and clips the result to +-10.
        eps: The standard deviation below which advantages count as constant.
        min_std: A smaller `std` counts as this one, so that small advantages stay small.
        where: Which entries count. The others come back as 0.
        axis_name: A `shard_map` or `vmap` axis that the batch is split over.

    Returns:
        An array of the same shape, in float32 or wider.
    """
    check_choice("mode", mode, MODES)
    check_range("eps", eps, 0, math.inf)
    check_range("min_std", min_std, 0, math.inf)
    if mode in ("center", "none") and not is_traced(min_std) and min_std:
        raise InputError(f"min_std would do nothing: mode {mode!r} does not divide. Leave it out.")
    advantages = as_array("advantages", advantages)
    if not advantages.size:
        raise InputError(f"advantages must not be empty; got shape {advantages.shape}.")
    mask = None if where is None else as_array("where", where)
    if mask is not None and mask.shape != advantages.shape:
        raise InputError(
            f"where has shape {mask.shape} but advantages has shape {advantages.shape}. "
            "Give them the same shape."
        )
    return _normalize(advantages, eps, min_std, mask, mode=mode, axis_name=axis_name)


@partial(jax.jit, static_argnames=("mode", "axis_name"))
def _normalize(
    x: jax.Array,
    eps: Scalar,
    min_std: Scalar,
    where: jax.Array | None,
    *,
    mode: str,
    axis_name: str | None,
) -> jax.Array:
    (x,) = floats(x)
    where = None if where is None else where.astype(bool)
    average = partial(masked_mean, where=where, axis_name=axis_name)
    if mode != "none":
        # Taking away an entry first is exact. A mean has rounding error, which division blows up.
        top = lax.stop_gradient(x).max(where=where, initial=jnp.finfo(x.dtype).min)
        x -= top if axis_name is None else lax.pmax(top, axis_name)
        x = x if where is None else jnp.where(where, x, 0)
        x -= average(x)
    if mode in ("standard", "safe"):
        size = lax.stop_gradient(average(jnp.abs(x)))  # keeps the squares in range
        varies = size > 0
        size = jnp.where(varies, size, 1)
        variance = average(jnp.square(x / size))
        std = size * jnp.sqrt(jnp.where(varies, variance, 1))  # sqrt has no gradient at 0
        std = jnp.maximum(std, jnp.asarray(min_std, x.dtype))
        if mode == "standard":
            x /= jnp.where(varies, std + eps, 1)
        else:
            x = jnp.clip(x / jnp.where(std >= eps, std, 1), -10, 10)
    return x if where is None else jnp.where(where, x, 0)
