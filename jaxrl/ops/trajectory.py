"""Checking and typing the arrays that estimators take."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.checks import as_array, check_range
from jaxrl.core.errors import InputError
from jaxrl.core.types import ArrayLike

_FLAGS = ("dones", "terminated", "truncated")
_FRACTIONS = ("gamma", "lam")


def checked(rewards: ArrayLike, *, axis: int = 0, **others: ArrayLike) -> list[Any]:
    """The arguments as arrays shaped like `rewards`, in order. gamma and lam may be scalars."""
    rewards = as_array("rewards", rewards)
    if rewards.ndim and not (_is_integer(axis) and -rewards.ndim <= axis < rewards.ndim):
        raise InputError(
            f"axis must be an integer from {-rewards.ndim} to {rewards.ndim - 1}, for rewards of "
            f"shape {rewards.shape}; got {axis!r}."
        )
    if not rewards.ndim or not rewards.shape[axis]:
        raise InputError(
            f"rewards must have a time axis with at least one step; got shape {rewards.shape}."
        )
    return [rewards, *(_like(rewards.shape, name, value) for name, value in others.items())]


def _is_integer(value: object) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)


def _like(shape: tuple[int, ...], name: str, value: ArrayLike) -> Any:
    fraction = name in _FRACTIONS
    if fraction and isinstance(value, (int, float)):
        check_range(name, value, 0, 1)
        return float(value)
    value = as_array(name, value)
    if value.shape != shape and not (fraction and value.ndim == 0):
        raise InputError(
            f"{name} has shape {value.shape} but rewards has shape {shape}. Give them the same "
            f"shape{f', or make {name} a scalar' if fraction else ''}: nothing is broadcast."
        )
    if fraction:
        check_range(name, value, 0, 1)
    elif name in _FLAGS and value.dtype != bool and not isinstance(value, jax.core.Tracer):
        flags = np.asarray(value)
        if (other := flags[(flags != 0) & (flags != 1)]).size:
            raise InputError(f"{name} must hold booleans, or 0 and 1; got {other[0]}.")
    return value


def floats(*arrays: ArrayLike) -> list[jax.Array]:
    """The arrays in their common float type, which is at least float32."""
    dtype = jnp.result_type(jnp.float32, *arrays)
    return [jnp.asarray(x, dtype) for x in arrays]


def along_axis[Result](estimator: Callable[..., Result]) -> Callable[..., Result]:
    """A time-major `estimator`, compiled, for arrays whose time is on `axis=`."""

    def moved(*arrays: jax.Array, axis: int, **options: object) -> Result:
        each: Callable[..., Result] = partial(estimator, **options)
        for _ in range(axis % arrays[0].ndim):  # which moves less data than transposing
            each = jax.vmap(each, [0 if jnp.ndim(x) else None for x in arrays])
        return each(*arrays)

    moved.__name__ = estimator.__name__  # which profiles and compilation logs show
    return jax.jit(moved, static_argnames=("axis", "schedule", "n"))
