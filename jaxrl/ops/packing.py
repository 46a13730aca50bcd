"""Gathering rows of many arrays at once."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.ops.minibatch import take

_PACKED_WIDTH = 64


def packed[Tree](tree: Tree) -> Callable[[jax.Array], Tree]:
    """`take` for `tree`, with narrow 32-bit arrays side by side, so that one gather serves."""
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

    @jax.custom_jvp
    def gather(table: jax.Array, leaves: list[jax.Array], indices: jax.Array) -> list[jax.Array]:
        rows, start = take(table, indices), 0
        taken: list = take([None if i in widths else x for i, x in enumerate(leaves)], indices)
        for i, width in widths.items():
            column = rows[:, start : start + width].view(leaves[i].dtype)
            taken[i] = column.reshape(len(indices), *leaves[i].shape[1:])
            start += width
        return taken

    @gather.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[list[jax.Array], list[Any]]:
        """The table holds bits, which carry no derivative."""
        taken, indices = gather(*primals), primals[2]
        return taken, [
            np.zeros(x.shape, t.dtype) if t.dtype == jax.dtypes.float0 else take(t, indices)
            for x, t in zip(taken, tangents[1], strict=True)
        ]

    return lambda indices: jax.tree.unflatten(structure, gather(table, leaves, indices))
