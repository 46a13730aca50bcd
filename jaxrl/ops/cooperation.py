"""Steps as a cooperative team sees them: one reward for all, and one end."""

import jax
import jax.numpy as jnp

from jaxrl.core.records import Transition, as_observation
from jaxrl.ops.moments import masked_mean


def pooled[Steps: Transition](steps: Steps, how: str) -> Steps:
    """`steps` with the "mean" or "sum" of the rewards, and the team's end, for every agent.

    An agent that leaves has not reached an end: its last action earns what the others get later.
    """
    reward, shape = steps.reward, steps.reward.shape
    before, after = (as_observation(obs).alive for obs in (steps.obs, steps.next_obs))
    if before is not None:  # an agent may be paid in the step that brings it in
        reward = jnp.where(before if after is None else before | after, reward, 0)
    reward = reward.sum(-1, keepdims=True) / (shape[-1] if how == "mean" else 1)
    terminated = jnp.all(steps.terminated, -1, keepdims=True)
    ended = jnp.logical_or(steps.terminated, steps.truncated).all(-1, keepdims=True)
    reward, terminated, ended = (jnp.broadcast_to(x, shape) for x in (reward, terminated, ended))
    return steps.replace(reward=reward, terminated=terminated, truncated=ended & ~terminated)


def filled_in(values: jax.Array, alive: jax.Array | None) -> jax.Array:
    """Estimates of the team's value, `[..., agent]`, with the others' mean for an absent agent."""
    return (
        values
        if alive is None
        else jnp.where(alive, values, masked_mean(values, alive, -1)[..., None])
    )
