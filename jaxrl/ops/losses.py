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
    log_ratio = jnp.minimum(prediction.distribution.log_prob(batch.sample) - batch.log_prob, 20)
    ratio = jnp.exp(log_ratio)
    clipped = jnp.clip(ratio, 1 - agent.clip, 1 + agent.clip)

    error = jnp.square(prediction.value - batch.target)
    if agent.value_clip is not None:
        step = jnp.clip(prediction.value - batch.value, -agent.value_clip, agent.value_clip)
        error = jnp.maximum(error, jnp.square(batch.value + step - batch.target))

    terms = {
        "actor_loss": -jnp.minimum(ratio * batch.advantage, clipped * batch.advantage),
        "critic_loss": 0.5 * error,
        "entropy": prediction.distribution.entropy(),
        "kl": ratio - 1 - log_ratio,  # unbiased, and never negative
        "clip_fraction": (ratio != clipped).astype(ratio.dtype),
    }
    metrics = {name: mean(term, batch.alive) for name, term in terms.items()}
    seen = lax.stop_gradient(ratio if batch.alive is None else jnp.where(batch.alive, ratio, 1))
    metrics |= {"ratio_min": seen.min(), "ratio_max": seen.max()}
    loss = metrics["actor_loss"] - agent.entropy_coef * metrics["entropy"] + metrics["critic_loss"]
    return loss, metrics
