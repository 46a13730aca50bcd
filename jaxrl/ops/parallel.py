"""Reductions over the devices of a sharded run. Outside one they change nothing."""

import jax
from jax import lax
from jax.flatten_util import ravel_pytree

AXIS = "jaxrl_shards"


def shard_axis() -> str | None:
    """The name of the axis that the code being traced is sharded over, or None."""
    mesh = jax.sharding.get_abstract_mesh()
    return AXIS if AXIS in mesh.manual_axes and mesh.shape[AXIS] > 1 else None


def pmean[Tree](tree: Tree) -> Tree:
    """The mean of each array over the devices of a sharded run; `tree` itself in any other."""
    return pmean_over(tree, shard_axis())


def pmean_over[Tree](tree: Tree, axis_name: str | None) -> Tree:
    """`pmean` over any named axis, or over none."""
    if axis_name is None:
        return tree
    # One collective for all leaves: each has a fixed cost, which dwarfs a small array's.
    flat, unravel = ravel_pytree(jax.tree.map(lambda x: x * 1.0, tree))
    return unravel(lax.pmean(flat, axis_name))


def psum[Tree](tree: Tree) -> Tree:
    """As `pmean`, for the sum."""
    return lax.psum(tree, AXIS) if shard_axis() else tree


def pmax[Tree](tree: Tree) -> Tree:
    """As `pmean`, for the maximum."""
    return lax.pmax(tree, AXIS) if shard_axis() else tree
