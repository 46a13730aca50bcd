"""Variants of `gae` for PPO's `estimator`: one for sparse rewards, one for endless tasks."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.checks import is_traced
from jaxrl.core.errors import InputError
from jaxrl.core.types import ArrayLike
from jaxrl.ops.returns import gae
from jaxrl.ops.trajectory import checked, floats


def entropy_gae(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    entropy: ArrayLike,
    gamma: ArrayLike = 0.99,
    lam: ArrayLike = 0.95,
    axis: int = 0,
) -> tuple[Array, Array]:
    """`gae` with a longer trace wherever the policy is undecided.

        lam[t] = 1 - (1 - lam) * exp(-max(entropy[t], 0))

    The trace's length, 1 / (1 - lam), is multiplied by the policy's effective number of choices.
    A rare reward so reaches further back while the policy explores, and `lam` applies once it
    has settled. `entropy` is in nats and shaped like `rewards`.

    Args:
        rewards: `[time, ...]`. It and the other arguments are as in `gae`.
        entropy: The policy's at each step.

    Returns:
        The advantages and the returns, each shaped like `rewards`.
    """
    entropy, lam = floats(*checked(rewards, entropy=entropy, lam=lam, axis=axis)[1:])
    lam = 1 - (1 - lam) * jnp.exp(-jnp.maximum(entropy, 0))
    return gae(rewards, values, next_values, terminated, truncated, gamma=gamma, lam=lam, axis=axis)


def normalized_gae(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: ArrayLike = 0.99,
    lam: ArrayLike = 0.95,
    axis: int = 0,
) -> tuple[Array, Array]:
    """`gae` of `(1 - gamma) * rewards`, so that a value is a weighted mean reward per step.

    Values then stay within the rewards' range at any gamma. Give PPO `normalize_rewards=False`
    with it, or the rewards are scaled twice.

    Args:
        rewards: `[time, ...]`. It and the other arguments are as in `gae`.

    Returns:
        The advantages and the returns, each shaped like `rewards`.
    """
    rewards, gamma = checked(rewards, gamma=gamma, axis=axis)
    if not is_traced(gamma) and np.any(np.asarray(gamma) == 1):
        raise InputError("gamma must be below 1: at 1, normalised discounting erases the rewards.")
    rewards, gamma = floats(rewards, gamma)
    scaled = (1 - gamma) * rewards
    return gae(scaled, values, next_values, terminated, truncated, gamma=gamma, lam=lam, axis=axis)
