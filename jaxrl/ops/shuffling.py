"""Shuffling without a sort."""

import math

import jax
import jax.numpy as jnp
import numpy as np

_ROUNDS = 6


def permutations(key: jax.Array, count: int, size: int) -> jax.Array:
    """`count` pseudo-random permutations of `range(size)`, as `[count, size]`.

    A Feistel network over two factors of `size` (Black and Rogaway, 2002). Each round adds a hash
    of one coordinate to the other, so it is a bijection whatever the hash.
    """
    rows = next(n for n in range(math.isqrt(size), 0, -1) if size % n == 0)
    if rows < 8:  # too lopsided to mix
        return jax.vmap(lambda k: jax.random.permutation(k, size))(jax.random.split(key, count))
    a_size, b_size = np.uint32(rows), np.uint32(size // rows)
    salts = jax.random.bits(key, (_ROUNDS, count, 1), jnp.uint32)
    a, b = jnp.divmod(jnp.arange(size, dtype=jnp.uint32)[None], b_size)
    for salt in salts:
        moved = a + _hash(b + salt) % a_size
        a, b = b, jnp.where(moved >= a_size, moved - a_size, moved)
        a_size, b_size = b_size, a_size
    return (a * b_size + b).astype(jnp.int32)


def shuffled(
    key: jax.Array, shape: tuple[int, ...], epochs: int, minibatches: int, keep_time: bool = False
) -> jax.Array:
    """The rows of each epoch's minibatches, in a flattened rollout of `shape` = (time, env).

    With `keep_time`, a minibatch is all steps of some environments, in time-major order.
    """
    time, envs = shape
    if not keep_time:
        return permutations(key, epochs, time * envs).reshape(epochs * minibatches, -1)
    chosen = permutations(key, epochs, envs).reshape(epochs * minibatches, 1, -1)
    return (envs * jnp.arange(time)[None, :, None] + chosen).reshape(len(chosen), -1)


def _hash(x: jax.Array) -> jax.Array:
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):  # MurmurHash3's finaliser
        x = (x ^ (x >> 15)) * np.uint32(multiplier)
    return x ^ (x >> 16)
