"""Running an iteration's gradient steps, and reducing their metrics to one row."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.core.errors import InputError
from jaxrl.core.records import Metrics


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
        state, rows = lax.scan(learn, state, order)
        tried, updates = None, len(order)
    else:
        state, rows, count, within = _until_kl(jax.jit(learn), state, order, max_kl)
        tried, updates = jnp.arange(len(order)) < count, count - ~within

    def reduce(name: str, column: jax.Array) -> jax.Array:
        if not is_extreme(name):
            return column.T.mean(-1, where=tried).T
        sign = 1 if name.endswith("_max") else -1
        largest = (sign * column).T.max(-1, where=tried, initial=-jnp.inf).T
        return sign * (largest if axis_name is None else lax.pmax(largest, axis_name))

    metrics = {name: reduce(name, column) for name, column in rows.items()}
    return state, {**metrics, "updates": jnp.float32(updates)}


def _until_kl(learn: Any, state: Any, order: jax.Array, max_kl: Any) -> Any:
    def attempt(carry: Any) -> Any:
        state, rows, tried, _ = carry
        learnt, metrics = learn(state, order[tried])
        within = ~(metrics["kl"] > max_kl)
        state = jax.tree.map(lambda new, old: jnp.where(within, new, old), learnt, state)
        rows = jax.tree.map(lambda column, x: column.at[tried].set(x), rows, metrics)
        return state, rows, tried + 1, within

    shapes = jax.eval_shape(learn, state, order[0])[1]
    if "kl" not in shapes:
        raise InputError("target_kl needs the loss to report a metric named 'kl'.")
    rows = jax.tree.map(lambda x: jnp.zeros((len(order), *x.shape), x.dtype), shapes)
    return lax.while_loop(lambda c: c[3] & (c[2] < len(order)), attempt, (state, rows, 0, True))
