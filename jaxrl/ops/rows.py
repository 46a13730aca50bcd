"""Collecting a loop's outputs with one write for each step, in place of one for each array."""

import itertools
import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.core.types import Metrics
from jaxrl.ops.platforms import per_platform

_WIDEST = 2**15  # beyond this many entries, an array's write outlasts its kernel's launch


def _column_type(x: jax.Array) -> str | None:
    """The type that `x` is written in beside others, or None if it is written alone."""
    if math.prod(x.shape) > _WIDEST or jnp.issubdtype(x.dtype, jax.dtypes.extended):
        return None
    return "float32" if x.dtype == bool else x.dtype.name


def pack(outputs: object) -> dict[str, jax.Array]:
    """The small arrays of a tree end to end, as one vector for each type, and the large ones."""
    groups: dict[str, list[jax.Array]] = {}
    alone = {}
    for i, x in enumerate(map(jnp.asarray, jax.tree.leaves(outputs))):
        if dtype := _column_type(x):
            groups.setdefault(dtype, []).append(x.ravel().astype(dtype))
        else:
            alone[str(i)] = x
    return alone | {dtype: jnp.concatenate(group) for dtype, group in groups.items()}


def unpack[Tree](rows: dict[str, jax.Array], like: Tree) -> Tree:
    """A tree shaped as `like`, with a leading axis, from stacked results of `pack`."""
    (leaves, structure), starts = jax.tree.flatten(like), dict.fromkeys(rows, 0)

    def column(i: int, x: jax.Array) -> jax.Array:
        if not (dtype := _column_type(x)):
            return rows[str(i)]
        table, start = rows[dtype], starts[dtype]
        starts[dtype] += math.prod(x.shape)
        return table[:, start : starts[dtype]].reshape(len(table), *x.shape).astype(x.dtype)

    return jax.tree.unflatten(structure, [column(i, x) for i, x in enumerate(leaves)])


def scan[State, X, Y](
    step: Callable[[State, X], tuple[State, Y]],
    state: State,
    xs: X,
    length: int | None = None,
    unroll: int = 1,
) -> tuple[State, Y]:
    """`lax.scan`, with each step's outputs in one row."""
    shapes = []

    def packed(state: State, x: X) -> tuple[State, dict[str, jax.Array]]:
        state, outputs = step(state, x)
        shapes.append(jax.tree.map(jax.typeof, outputs))
        return state, pack(outputs)

    state, rows = lax.scan(packed, state, xs, length, unroll=unroll)
    return state, unpack(rows, shapes[-1])


def scan_batches[State, X, Y](
    step: Callable[[State, X], tuple[State, Y]], state: State, xs: X, unroll: int = 1
) -> tuple[State, Y]:
    """`scan` for outputs that are whole batches, which a CPU writes faster one by one."""
    step = jax.jit(step)  # traced once for both
    return per_platform(
        state, xs, cpu=partial(lax.scan, step), accelerator=partial(scan, step, unroll=unroll)
    )


def reduce(columns: Metrics, how: Callable[[jax.Array], jax.Array]) -> Metrics:
    """A reduction of the first axis of each of `columns`, as floats, by a single call of `how`."""
    if not columns:
        return {}
    flat = [x.reshape(len(x), -1) * 1.0 for x in columns.values()]
    ends = list(itertools.accumulate(x.shape[1] for x in flat))
    parts = jnp.split(how(jnp.concatenate(flat, axis=1)), ends[:-1])
    return {
        name: y.reshape(x.shape[1:]) for (name, x), y in zip(columns.items(), parts, strict=True)
    }


def loop[State](
    step: Callable[[State, jax.Array], tuple[State, Metrics]],
    state: State,
    unfinished: Callable[[State, jax.Array], jax.Array],
    capacity: int,
) -> tuple[State, Metrics, jax.Array]:
    """`step(state, index)` while `unfinished(state, index)`, `capacity` times at most.

    Returns the state, `capacity` rows of metrics, and how many of those were written.
    """
    step = jax.jit(step)  # traced once, for its shapes and for the loop
    shapes = jax.eval_shape(step, state, jnp.int32(0))[1]

    def advance(carry: tuple[State, Metrics, jax.Array]) -> tuple[State, Metrics, jax.Array]:
        state, rows, index = carry
        state, metrics = step(state, index)
        return state, jax.tree.map(lambda t, x: t.at[index].set(x), rows, pack(metrics)), index + 1

    empty = jax.tree.map(
        lambda x: jnp.zeros((capacity, *x.shape), x.dtype), jax.eval_shape(pack, shapes)
    )
    state, rows, steps = lax.while_loop(
        lambda c: (c[2] < capacity) & unfinished(c[0], c[2]), advance, (state, empty, jnp.int32(0))
    )
    return state, unpack(rows, shapes), steps
