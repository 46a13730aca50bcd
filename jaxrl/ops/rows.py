"""Collecting a loop's metrics with one write for each trip, in place of one for each metric."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.core.records import Metrics


def pack(metrics: Metrics) -> dict[str, jax.Array]:
    """The metrics end to end, as one vector for each dtype."""
    groups: dict[str, list[jax.Array]] = {}
    for x in map(jnp.asarray, jax.tree.leaves(metrics)):
        groups.setdefault(x.dtype.name, []).append(x.ravel())
    return {dtype: jnp.concatenate(group) for dtype, group in groups.items()}


def unpack(rows: dict[str, Any], like: Any) -> Any:
    """Metrics shaped as `like`, with a leading axis, from stacked results of `pack`."""
    starts = dict.fromkeys(rows, 0)

    def column(x: Any) -> Any:
        table, start = rows[x.dtype.name], starts[x.dtype.name]
        starts[x.dtype.name] += math.prod(x.shape)
        return table[:, start : starts[x.dtype.name]].reshape(len(table), *x.shape)

    return jax.tree.map(column, like)


def scan(
    step: Callable[[Any, Any], tuple[Any, Metrics]], state: Any, xs: Any, length: int | None = None
) -> tuple[Any, Metrics]:
    """`lax.scan` of a `step` that returns metrics."""
    shapes = []

    def packed(state: Any, x: Any) -> Any:
        state, metrics = step(state, x)
        shapes.append(jax.tree.map(jax.typeof, metrics))
        return state, pack(metrics)

    state, rows = lax.scan(packed, state, xs, length)
    return state, unpack(rows, shapes[-1])


def loop(
    step: Callable[[Any, Any], tuple[Any, Metrics]],
    state: Any,
    unfinished: Callable[[Any, Any], Any],
    capacity: int,
) -> tuple[Any, Metrics, jax.Array]:
    """`step(state, trip)` while `unfinished(state, trip)`, `capacity` times at most.

    Returns the state, `capacity` rows of metrics, and how many of those were written.
    """
    step = jax.jit(step)  # traced once, for its shapes and for the loop
    shapes = jax.eval_shape(step, state, jnp.int32(0))[1]

    def advance(carry: Any) -> Any:
        state, rows, trip = carry
        state, metrics = step(state, trip)
        return state, jax.tree.map(lambda t, x: t.at[trip].set(x), rows, pack(metrics)), trip + 1

    empty = jax.tree.map(
        lambda x: jnp.zeros((capacity, *x.shape), x.dtype), jax.eval_shape(pack, shapes)
    )
    state, rows, trips = lax.while_loop(
        lambda c: (c[2] < capacity) & unfinished(c[0], c[2]), advance, (state, empty, jnp.int32(0))
    )
    return state, unpack(rows, shapes), trips
