"""Running an iteration's gradient steps, and reducing their metrics to one row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.core.errors import InputError
from jaxrl.core.records import Metrics
from jaxrl.ops.rows import loop, scan


def is_extreme(name: str) -> bool:
    """Whether a metric is reduced by its minimum or maximum, and not by its mean."""
    return name.endswith(("_min", "_max"))


def run_steps(
    learn: Callable[[Any, Any], tuple[Any, Metrics]],
    state: Any,
    order: jax.Array,
    max_kl: Any,
    axis_name: str | None,
) -> tuple[Any, Metrics]:
    """`learn` on each row of `order`, up to the first whose "kl" is above `max_kl`, if given."""
    if max_kl is None:
        state, rows = scan(learn, state, order)
        tried, updates = None, len(order)
    else:
        attempt = partial(_attempt, learn, order, max_kl)
        (state, within), rows, count = loop(
            attempt, (state, jnp.bool_(True)), lambda c, _: c[1], len(order)
        )
        tried, updates = jnp.arange(len(order)) < count, count - ~within

    def reduce(name: str, column: jax.Array) -> jax.Array:
        where = None if tried is None else tried.reshape(-1, *[1] * (column.ndim - 1))
        if not is_extreme(name):
            return column.mean(0, where=where)
        sign = 1 if name.endswith("_max") else -1
        largest = (sign * column).max(0, where=where, initial=-jnp.inf)
        return sign * (largest if axis_name is None else lax.pmax(largest, axis_name))

    metrics = {name: reduce(name, column) for name, column in rows.items()}
    return state, {**metrics, "updates": jnp.float32(updates)}


def _attempt(learn: Any, order: jax.Array, max_kl: Any, carry: Any, trip: jax.Array) -> Any:
    """A step, which is kept only if the KL before it was within bounds."""
    learnt, metrics = learn(carry[0], order[trip])
    if "kl" not in metrics:
        raise InputError("target_kl needs the loss to report a metric named 'kl'.")
    within = ~(metrics["kl"] > max_kl)
    state = jax.tree.map(lambda new, old: jnp.where(within, new, old), learnt, carry[0])
    return (state, within), metrics
