"""Random keys that compile quickly.

On a CPU each use of JAX's default generator becomes a loop of a dozen kernels, which would be most
of a run's compile time; Philox is one kernel. Keys for users' code stay of the default kind.
"""

from typing import Any

import jax
import jax.numpy as jnp


def fast(key: jax.Array) -> jax.Array:
    """A Philox key to use in place of `key`."""
    words = jax.random.key_data(key)
    words = words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)
    return jax.random.wrap_key_data(words, impl="philox4x32")


def split(key: jax.Array, shape: int | tuple[int, ...] = 2) -> jax.Array:
    """As `jax.random.split`."""
    return _ordinary(jax.random.split(fast(key), shape))


def fold_in(key: jax.Array, number: Any) -> jax.Array:
    """As `jax.random.fold_in`."""
    return _ordinary(jax.random.fold_in(fast(key), number))


def _ordinary(keys: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(jax.random.key_data(keys), impl="threefry2x32")
