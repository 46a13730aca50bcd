"""What a batch of advantages looks like, cheaply enough to log at every iteration."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.types import Metrics, Scalar
from jaxrl.ops.moments import masked_mean, safe_sqrt
from jaxrl.ops.parallel import pmax, shard_axis
from jaxrl.ops.returns import discounted_returns, td_target

# In standard deviations from the mean. The first and last bins take all that lies beyond.
HISTOGRAM_EDGES = np.linspace(-3.75, 3.75, 16)


def advantage_statistics(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    advantages: Array,
    normalized: Array,
    *,
    gamma: Scalar,
    where: Array | None = None,
) -> Metrics:
    """Scalars that describe a `[time, ...]` batch, and a histogram of its advantages.

    Values are compared with observed returns, since a lambda-return contains the value itself.
    `where` selects the entries that count.
    """
    axis_name = shard_axis()
    td_errors = td_target(rewards, next_values, terminated, gamma) - values
    returns = discounted_returns(rewards, next_values, terminated, truncated, gamma=gamma)
    # One row for each quantity, so that all of them share each reduction.
    rows = jnp.stack([advantages, normalized, td_errors, values, returns, rewards]).reshape(6, -1)
    if where is not None:
        where = jnp.broadcast_to(where, rewards.shape).reshape(1, -1)
        rows = jnp.where(where, rows, 0)

    means = masked_mean(rows, where, 1, axis_name)
    centred = rows - means[:, None]
    products = jnp.concatenate([jnp.square(centred), centred[3:4] * centred[4:5]])
    moments = masked_mean(products, where, 1, axis_name)
    rms = safe_sqrt(moments[:6] + jnp.square(means))
    # What the mean's rounding leaves of a constant is no variance.
    stds = safe_sqrt(moments[:6])
    stds = jnp.where(stds <= 8 * jnp.finfo(stds.dtype).eps * rms, 0, stds)
    largest = pmax(jnp.abs(rows[:2]).max(1))

    product = stds[3] * stds[4]
    correlation = jnp.clip(moments[6] / jnp.where(product == 0, jnp.inf, product), -1, 1)
    scores = centred[0] / jnp.where(stds[0] == 0, jnp.inf, stds[0])
    return {
        "advantage_mean": means[0],
        "advantage_std": stds[0],
        "advantage_max": largest[0],
        "normalized_mean": means[1],
        "normalized_std": stds[1],
        "normalized_max": largest[1],
        "td_error_mean": means[2],
        "td_error_std": stds[2],
        "td_error_rms": rms[2],
        "value_std": stds[3],
        "value_correlation": correlation,
        "observed_return_mean": means[4],
        "observed_return_std": stds[4],
        "reward_rms": rms[5],
        "advantage_histogram": _histogram(scores, where, axis_name),
    }


def _histogram(scores: Array, where: Array | None, axis_name: str | None) -> Array:
    """The share of `scores` in each bin, by comparison: a scatter would cost far more."""
    edges = np.concatenate([[-np.inf], HISTOGRAM_EDGES, [np.inf]]).astype(scores.dtype)[:, None]
    inside = (scores[None] >= edges[:-1]) & (scores[None] < edges[1:])
    return masked_mean(inside.astype(scores.dtype), where, 1, axis_name)
