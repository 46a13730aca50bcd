"""Collecting a loop's metrics with one write for each step, in place of one for each metric."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.core.types import Metrics


def pack(metrics: Metrics) -> dict[str, jax.Array]:
    """The metrics end to end, as one vector for each dtype."""
    groups: dict[str, list[jax.Array]] = {}
    for x in map(jnp.asarray, jax.tree.leaves(metrics)):
        groups.setdefault(x.dtype.name, []).append(x.ravel())
    return {dtype: jnp.concatenate(group) for dtype, group in groups.items()}


def unpack(rows: Metrics, like: Metrics) -> Metrics:
    """Metrics shaped as `like`, with a leading axis, from stacked results of `pack`."""
    starts = dict.fromkeys(rows, 0)

    def column(x: jax.Array) -> jax.Array:
        table, start = rows[x.dtype.name], starts[x.dtype.name]
        starts[x.dtype.name] += math.prod(x.shape)
        return table[:, start : starts[x.dtype.name]].reshape(len(table), *x.shape)

    return jax.tree.map(column, like)


def scan[State, X](
    step: Callable[[State, X], tuple[State, Metrics]],
    state: State,
    xs: X,
    length: int | None = None,
) -> tuple[State, Metrics]:
    """`lax.scan` of a `step` that returns metrics."""
    shapes = []

    def packed(state: State, x: X) -> tuple[State, dict[str, jax.Array]]:
        state, metrics = step(state, x)
        shapes.append(jax.tree.map(jax.typeof, metrics))
        return state, pack(metrics)

    state, rows = lax.scan(packed, state, xs, length)
    return state, unpack(rows, shapes[-1])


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
