"""Treating many arrays as one, for fewer kernels."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from jaxrl.ops.minibatch import take
from jaxrl.ops.platforms import per_platform

_PACKED_WIDTH, _MOST_AHEAD = 64, 2**22


def map_whole[Tree](fn: Callable[[Any, Any], Any], first: Tree, second: Tree) -> Tree:
    """An elementwise function of two like trees, which an accelerator takes as two vectors."""

    def flat(first: Tree, second: Tree) -> Tree:
        vector, unravel = ravel_pytree(first)
        return unravel(fn(vector, ravel_pytree(second)[0]).astype(vector.dtype))

    def each(first: Tree, second: Tree) -> Tree:
        return optax.tree.cast_like(fn(first, second), first)

    return per_platform(first, second, cpu=each, accelerator=flat)


def minibatches[Tree](tree: Tree, order: jax.Array) -> Callable[[jax.Array], Tree]:
    """A function from `i` to the rows `order[i]` of `tree`.

    Narrow 32-bit arrays lie side by side, so that one gather serves. An accelerator would repeat
    it in each kernel that reads them, so there it serves all minibatches at once, if small.
    """
    leaves, structure = jax.tree.flatten(tree)
    widths = {
        i: width
        for i, x in enumerate(leaves)
        if x.dtype.itemsize == 4 and (width := math.prod(x.shape[1:])) <= _PACKED_WIDTH
    }
    columns = [leaves[i].reshape(len(leaves[i]), -1).view(jnp.int32) for i in widths]
    table = (
        jnp.concatenate(columns, axis=1) if columns else jnp.zeros((len(leaves[0]), 0), jnp.int32)
    )

    ahead = (
        take(table, order).swapaxes(1, 2) if order.size * table.shape[1] <= _MOST_AHEAD else None
    )

    def columns_of(i: jax.Array) -> jax.Array:
        def now() -> jax.Array:
            return take(table, order[i]).T

        return now() if ahead is None else per_platform(cpu=now, accelerator=lambda: ahead[i])

    @jax.custom_jvp
    def gather(columns: jax.Array, leaves: list[jax.Array], indices: jax.Array) -> list:
        start = 0
        taken: list = take([None if j in widths else x for j, x in enumerate(leaves)], indices)
        for leaf, width in widths.items():
            column = columns[start : start + width].T.view(leaves[leaf].dtype)
            taken[leaf] = column.reshape(len(indices), *leaves[leaf].shape[1:])
            start += width
        return taken

    @gather.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[list[jax.Array], list[Any]]:
        """The table holds bits, which carry no derivative."""
        taken, indices = gather(*primals), primals[-1]
        return taken, [
            np.zeros(x.shape, t.dtype) if t.dtype == jax.dtypes.float0 else take(t, indices)
            for x, t in zip(taken, tangents[1], strict=True)
        ]

    return lambda i: jax.tree.unflatten(structure, gather(columns_of(i), leaves, order[i]))
