"""PPO's loss, and the records that a custom loss receives."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax

from jaxrl.core.records import Metrics, Transition
from jaxrl.ops.distributions import Distribution
from jaxrl.ops.moments import mean


class Minibatch(struct.PyTreeNode):
    """What was recorded for a minibatch of steps, each `[batch, (agent), ...]`.

    Attributes:
        sample: The action as the distribution drew it: flat, and before scaling and clipping.
        log_prob: Its log-probability then.
        value: The critic's value then.
        advantage: The advantage, normalised.
        target: The critic's target.
        alive: Which agents were present, or None if all were.
        transition: The steps themselves. Parts that the loss does not read cost nothing.
    """

    sample: jax.Array
    log_prob: jax.Array
    value: jax.Array
    advantage: jax.Array
    target: jax.Array
    alive: Any = None
    transition: Transition | None = None


class Prediction(struct.PyTreeNode):
    """What the networks now say of a minibatch. The features are the torsos' outputs."""

    distribution: Distribution
    value: jax.Array
    actor_features: Any = None
    critic_features: Any = None
    params: Any = None


def ppo_loss(agent: Any, prediction: Prediction, batch: Minibatch) -> tuple[jax.Array, Metrics]:
    """PPO's loss (Schulman et al., 2017, equations 7 and 9), and its metrics.

        -min(ratio * A, clip(ratio, 1 - clip, 1 + clip) * A) - entropy_coef * H + (V - target)^2 / 2

    The value term needs no weight: actor and critic share no parameter and no optimiser.
    """
    # The bound keeps exp finite after a wild step; clipping has removed the gradient long before.
    log_ratio = prediction.distribution.log_prob(batch.sample) - batch.log_prob
    ratio = jnp.exp(jnp.where(log_ratio > 20, 20, log_ratio))
    # Selections have cheaper gradients than clip and minimum.
    bound = 1 + jnp.where(batch.advantage > 0, agent.clip, -agent.clip)
    surrogate = jnp.where((ratio - bound) * batch.advantage > 0, bound, ratio) * batch.advantage

    error = jnp.square(prediction.value - batch.target)
    if agent.value_clip is not None:
        step = jnp.clip(prediction.value - batch.value, -agent.value_clip, agent.value_clip)
        error = jnp.maximum(error, jnp.square(batch.value + step - batch.target))

    terms = {
        "actor_loss": -surrogate,
        "critic_loss": 0.5 * error,
        "entropy": prediction.distribution.entropy(),
        "kl": ratio - 1 - log_ratio,  # unbiased, and never negative
        "clip_fraction": (jnp.abs(ratio - 1) > agent.clip).astype(ratio.dtype),
    }
    # One reduction serves all terms, and one both ends of the ratio's range.
    axes = tuple(range(1, ratio.ndim + 1))
    metrics = dict(
        zip(terms, mean(jnp.stack(list(terms.values())), batch.alive, axes), strict=True)
    )
    seen = lax.stop_gradient(ratio if batch.alive is None else jnp.where(batch.alive, ratio, 1))
    ends = jnp.stack([-seen, seen]).max(axes)
    metrics |= {"ratio_min": -ends[0], "ratio_max": ends[1]}
    loss = metrics["actor_loss"] - agent.entropy_coef * metrics["entropy"] + metrics["critic_loss"]
    return loss, metrics
