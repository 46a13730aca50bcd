"""Random keys that compile quickly.

On a CPU each use of JAX's default generator becomes a loop of a dozen kernels, which would be most
of a run's compile time; Philox is one kernel. JAX's own Philox uses `lax.mulhi`, which fails to
compile for several devices. Keys for users' code stay of the default kind.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.extend.random import define_prng_impl
from jax.interpreters import batching, mlir

_MULTIPLIER, _KEY_STEP = np.uint32(0xD256D193), np.uint32(0x9E3779B9)


def _upper_word(x: jax.Array) -> jax.Array:
    with jax.enable_x64(True):
        return (x.astype(np.uint64) * np.uint64(_MULTIPLIER) >> np.uint64(32)).astype(np.uint32)


# As a primitive, its 64-bit arithmetic is out of reach of transformations, which would narrow it.
_upper_word_p = Primitive("philox_upper_word")
_upper_word_p.def_impl(_upper_word)
_upper_word_p.def_abstract_eval(lambda x: x)
batching.defvectorized(_upper_word_p)
mlir.register_lowering(_upper_word_p, mlir.lower_fun(_upper_word, multiple_results=False))


@jax.jit  # traced once for each shape
def _philox(key: jax.Array, counter: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Philox 2x32-10 (Salmon et al., 2011). The key's second word is half of the counter."""
    salt, left, right = key[0], counter, key[1]
    for _ in range(10):
        left, right = _upper_word_p.bind(left) ^ salt ^ right, left * _MULTIPLIER
        salt += _KEY_STEP
    return left, right


def _count(shape: tuple[int, ...]) -> jax.Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _derive(key: jax.Array, numbers: Any) -> jax.Array:
    left, right = _philox(key, jnp.asarray(numbers, jnp.uint32)[..., None])
    return jnp.where(np.array([True, False]), left, right)  # unlike a stack, this is one kernel


def _bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    left, right = (x.astype(f"uint{width}") for x in _philox(key, _count(shape)))
    return left << 32 | right if width == 64 else left ^ right


_PHILOX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="threefry2x32")),
    split=lambda key, shape: _derive(key, _count(shape)),
    random_bits=_bits,
    fold_in=_derive,
    name="jaxrl_philox",
    tag="phx",
)


def fast(key: jax.Array) -> jax.Array:
    """A Philox key to use in place of `key`."""
    words = jax.random.key_data(key)
    words = words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)
    return jax.random.wrap_key_data(words, impl=_PHILOX)


def split(key: jax.Array, shape: int | tuple[int, ...] = 2) -> jax.Array:
    """As `jax.random.split`."""
    return _ordinary(jax.random.split(fast(key), shape))


def fold_in(key: jax.Array, number: Any) -> jax.Array:
    """As `jax.random.fold_in`."""
    return _ordinary(jax.random.fold_in(fast(key), number))


def _ordinary(keys: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(jax.random.key_data(keys), impl="threefry2x32")
