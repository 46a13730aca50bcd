"""Rows and leading axes of trees of arrays."""

import math

import jax


def take[Tree](tree: Tree, indices: jax.Array) -> Tree:
    """Rows `indices` of each array. They must be in range."""
    return jax.tree.map(
        lambda x: x.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False), tree
    )


def merge_leading[Tree](tree: Tree, axes: int = 2) -> Tree:
    """Fold each array's first `axes` axes into one."""
    return jax.tree.map(lambda x: x.reshape(math.prod(x.shape[:axes]), *x.shape[axes:]), tree)


def split_leading[Tree](tree: Tree, shape: tuple[int, ...]) -> Tree:
    """Unfold each array's first axis into `shape`."""
    return jax.tree.map(lambda x: x.reshape((*shape, *x.shape[1:])), tree)
