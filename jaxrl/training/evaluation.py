"""Scoring a policy."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax

from jaxrl.core.checks import as_count, as_key
from jaxrl.core.errors import InputError
from jaxrl.core.protocols import Env
from jaxrl.core.spec import check_compatible
from jaxrl.core.static import as_pytree
from jaxrl.training import stepping
from jaxrl.training.plan import traceable_env


class Evaluation(struct.PyTreeNode):
    """One row for each episode.

    Attributes:
        returns: The undiscounted return; for a team, the mean of its agents' returns.
        agent_returns: `[episode, agent]` for a team, and None otherwise.
        finished: False where `max_steps` cut the episode short.
    """

    returns: jax.Array
    lengths: jax.Array
    agent_returns: jax.Array | None
    finished: jax.Array


def evaluate(
    policy: Any,
    env: Env,
    key: Any,
    *,
    episodes: int = 100,
    greedy: bool = True,
    max_steps: int = 100_000,
) -> Evaluation:
    """Play `episodes` whole episodes. None is dropped for being long, so there is no bias.

    Args:
        greedy: Whether to take the likeliest actions, or sample them.
        max_steps: Where to cut an episode that does not end.
    """
    env, key = traceable_env(env), as_key(key)
    episodes, max_steps = as_count("episodes", episodes), as_count("max_steps", max_steps)
    if not hasattr(policy, "act"):
        raise InputError(f"policy must have `act`, as run.policy has; got {type(policy).__name__}.")
    if hasattr(policy, "spec"):
        check_compatible(policy.spec, env.spec)
    limit = min(max_steps, 2**31 - 1)
    returns, lengths, finished = _play(as_pytree(policy), env, key, limit, episodes, greedy)
    if env.spec.agents:
        return Evaluation(returns.mean(-1), lengths, returns, finished)
    return Evaluation(returns, lengths, None, finished)


@partial(jax.jit, static_argnames=("episodes", "greedy"))
def _play(
    policy: Any, env: Env, key: jax.Array, max_steps: Any, episodes: int, greedy: bool
) -> Any:
    """One episode in each of `episodes` copies."""
    key, reset_key = jax.random.split(key)

    def advance(carry: Any) -> Any:
        copies, returns, lengths, finished = carry
        act_key, step_key = jax.random.split(jax.random.fold_in(key, lengths.max()))
        action = policy.act(copies.obs) if greedy else policy.act(copies.obs, key=act_key)
        copies, result, ended = stepping.step(
            env, jax.random.split(step_key, episodes), copies, action
        )
        returns = stepping.choose(finished, returns, returns + result.reward)
        return copies, returns, lengths + ~finished, finished | ended

    start = (
        stepping.reset(env, jax.random.split(reset_key, episodes)),
        jnp.zeros((episodes, *env.spec.team_shape), jnp.float32),
        jnp.zeros(episodes, jnp.int32),
        jnp.zeros(episodes, bool),
    )
    return lax.while_loop(lambda c: ~c[3].all() & (c[2].max() < max_steps), advance, start)[1:]
