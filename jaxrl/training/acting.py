"""Asking any policy, with a recurrent state or without, for a batch of actions."""

from typing import Protocol, TypeGuard

import jax


class Actor(Protocol):
    """What `evaluate` asks of a policy. One that is only ever greedy may leave out `key`."""

    def act(self, obs: object, key: jax.Array | None = None) -> jax.Array:
        """The likeliest actions, or with `key` sampled ones."""


class _Recurrent(Protocol):
    def initial_memory(self, batch: tuple[int, ...]) -> object: ...

    def step(
        self, memory: object, obs: object, key: jax.Array | None = None
    ) -> tuple[object, jax.Array]: ...


def _is_recurrent(policy: Actor) -> TypeGuard[_Recurrent]:
    return hasattr(policy, "initial_memory")  # isinstance would not see through a `Static`


def initial_carry(policy: Actor, envs: int) -> object:
    """The policy's recurrent state at the start of an episode, or None."""
    return policy.initial_memory((envs,)) if _is_recurrent(policy) else None


def decide(
    policy: Actor, greedy: bool, carry: object, obs: object, key: jax.Array, time: int | jax.Array
) -> tuple[object, jax.Array]:
    """The next recurrent state, and the actions."""
    sampled = {} if greedy else {"key": jax.random.fold_in(key, time)}
    if _is_recurrent(policy):
        return policy.step(carry, obs, **sampled)
    return None, policy.act(obs, **sampled)
