"""Checks for entry points. Shapes are always checked; values only where they are concrete."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import InputError


def is_traced(tree: object) -> bool:
    """Whether any leaf is being traced by a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def as_array(name: str, value: Any) -> Any:
    """`value` as a real JAX or NumPy array, without moving it between host and device."""
    if not isinstance(value, (jax.Array, np.ndarray)):
        try:
            listed = isinstance(value, (list, tuple))
            value = jnp.asarray(value) if listed and is_traced(value) else np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None
    if isinstance(value, np.ndarray) and _too_wide(value):
        return value.astype(np.float64)
    # The kinds are a fast path; bfloat16 has none of its own.
    if value.dtype.kind not in "biuf" and not jnp.issubdtype(value.dtype, jnp.floating):
        raise InputError(f"{name} must hold real numbers; got dtype {value.dtype}.")
    return value


def _too_wide(x: np.ndarray) -> bool:
    """Whether `x` holds integers that JAX would wrap around to 32 bits."""
    if x.dtype == object:  # Python's integers past 64 bits
        return all(isinstance(item, numbers.Real) for item in x.flat)
    wide = x.dtype.kind in "iu" and x.dtype.itemsize > 4
    return wide and bool(x.min(initial=0) < -(2**31) or x.max(initial=0) >= 2**31)


def as_count(name: str, value: Any, minimum: int = 1) -> int:
    """`value` as a Python integer. Whole floats such as 5e5 are accepted."""
    if is_traced(value):
        raise InputError(f"{name} sets a size, so it cannot be traced: pass a Python integer.")
    if isinstance(value, (jax.Array, np.ndarray)) and value.ndim == 0:
        value = value.item()
    number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (number and math.isfinite(value) and value == int(value) and value >= minimum):
        raise InputError(f"{name} must be a whole number of at least {minimum}; got {value!r}.")
    return int(value)


def check_range(name: str, value: Any, low: float, high: float) -> None:
    """Refuse a concrete `value` with any entry outside [low, high], NaN included."""
    if isinstance(value, jax.core.Tracer) or (type(value) is float and low <= value <= high):
        return
    value = np.asarray(as_array(name, value))
    outside = value[~((value >= low) & (value <= high))]
    if outside.size:
        expected = f"at least {low:g}" if high == math.inf else f"in [{low:g}, {high:g}]"
        raise InputError(f"{name} must be {expected}; got {float(outside[0]):g}.")


def as_key(key: Any) -> jax.Array:
    """One typed PRNG key, from a typed key, a legacy key or an integer seed."""
    if isinstance(key, numbers.Integral) and not isinstance(key, bool):
        check_range("an integer seed", float(key), 0, 2**32 - 1)
        return jax.random.key(int(key))
    if isinstance(key, (jax.Array, np.ndarray)):
        if key.dtype == np.uint32 and key.shape == (2,):
            return jax.random.wrap_key_data(jnp.asarray(key))
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.shape == ():
            return jnp.asarray(key)
        key = f"an array of {key.dtype} with shape {key.shape}"
    raise InputError(
        f"key must be one PRNG key, such as jax.random.key(0); got {key}. For several, use vmap."
    )
