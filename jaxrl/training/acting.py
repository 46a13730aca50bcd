"""Asking any policy, with a recurrent state or without, for a batch of actions."""

from typing import Any

import jax


def initial_carry(policy: Any, envs: int) -> Any:
    """The policy's recurrent state at the start of an episode, or None."""
    return policy.initial_memory((envs,)) if hasattr(policy, "initial_memory") else None


def decide(
    policy: Any, greedy: bool, carry: Any, obs: Any, key: jax.Array, time: int | jax.Array
) -> tuple[Any, jax.Array]:
    """The next recurrent state, and the actions."""
    sampled = {} if greedy else {"key": jax.random.fold_in(key, time)}
    if hasattr(policy, "initial_memory"):
        return policy.step(carry, obs, **sampled)
    return None, policy.act(obs, **sampled)
