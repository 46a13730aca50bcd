"""Shuffling without a sort, and gathering many arrays at once."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_ROUNDS = 6
_PACKED_WIDTH = 64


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

    With `keep_time`, a minibatch is all steps of some copies, in time-major order.
    """
    time, envs = shape
    if not keep_time:
        return permutations(key, epochs, time * envs).reshape(epochs * minibatches, -1)
    copies = permutations(key, epochs, envs).reshape(epochs * minibatches, 1, -1)
    return (envs * jnp.arange(time)[None, :, None] + copies).reshape(len(copies), -1)


def _hash(x: jax.Array) -> jax.Array:
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):  # MurmurHash3's finaliser
        x = (x ^ (x >> 15)) * np.uint32(multiplier)
    return x ^ (x >> 16)


def take(tree: Any, indices: jax.Array) -> Any:
    """Rows `indices` of each array. They must be in range."""
    return jax.tree.map(
        lambda x: x.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False), tree
    )


def packed(tree: Any) -> Callable[[jax.Array], Any]:
    """`take` for `tree`, with narrow 32-bit arrays side by side, so that one gather serves."""
    leaves, structure = jax.tree.flatten(tree)
    widths = {
        i: width
        for i, x in enumerate(leaves)
        if x.dtype.itemsize == 4 and (width := math.prod(x.shape[1:])) <= _PACKED_WIDTH
    }
    columns = [leaves[i].reshape(len(leaves[i]), -1).view(jnp.int32) for i in widths]
    table = jnp.concatenate(columns, axis=1) if columns else None

    @jax.custom_jvp
    def gather(
        table: jax.Array | None, leaves: list[jax.Array], indices: jax.Array
    ) -> list[jax.Array]:
        rows, start = take(table, indices), 0
        taken = take([None if i in widths else x for i, x in enumerate(leaves)], indices)
        for i, width in widths.items():
            column = rows[:, start : start + width].view(leaves[i].dtype)
            taken[i] = column.reshape(len(indices), *leaves[i].shape[1:])
            start += width
        return taken

    @gather.defjvp
    def _(primals: Any, tangents: Any) -> tuple[list[jax.Array], list[Any]]:
        """The table holds bits, which carry no derivative."""
        taken, indices = gather(*primals), primals[2]
        return taken, [
            np.zeros(x.shape, t.dtype) if t.dtype == jax.dtypes.float0 else take(t, indices)
            for x, t in zip(taken, tangents[1], strict=True)
        ]

    return lambda indices: jax.tree.unflatten(structure, gather(table, leaves, indices))


def merge_leading(tree: Any, axes: int = 2) -> Any:
    """Fold each array's first `axes` axes into one."""
    return jax.tree.map(lambda x: x.reshape(math.prod(x.shape[:axes]), *x.shape[axes:]), tree)


def split_leading(tree: Any, shape: tuple[int, ...]) -> Any:
    """Unfold each array's first axis into `shape`."""
    return jax.tree.map(lambda x: x.reshape((*shape, *x.shape[1:])), tree)
