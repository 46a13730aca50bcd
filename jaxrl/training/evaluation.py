"""Scoring a policy."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax

from jaxrl.core.checks import as_count, as_key, is_traced
from jaxrl.core.errors import InputError, check_choice
from jaxrl.core.memory import nbytes
from jaxrl.core.protocols import Env, on_host
from jaxrl.core.spec import check_compatible
from jaxrl.core.static import as_pytree
from jaxrl.ops.minibatch import merge_leading
from jaxrl.training import stepping
from jaxrl.training.plan import traceable_env
from jaxrl.training.programs import program

_WAVE_COPIES, _WAVE_BYTES = 8192, 2**28  # the most that play at once on a device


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
    check_choice("greedy", greedy, (True, False))
    if on_host(env):
        if is_traced((policy, jax.random.fold_in(key, 0))):
            raise InputError(
                "This environment is stepped by Python, so evaluate cannot be traced. "
                "Call it outside jit and vmap."
            )
        from jaxrl.training.host_evaluation import play

        actor = partial(_remember, policy), partial(_decide, policy, greedy)
        played = jax.device_put(play(*actor, env, key, episodes, max_steps))
    else:
        played = _play(as_pytree(policy), env, key, min(max_steps, 2**31 - 1), episodes, greedy)
    returns, lengths, finished = played
    if env.spec.agents:
        return Evaluation(returns.mean(-1), lengths, returns, finished)
    return Evaluation(returns, lengths, None, finished)


def _remember(policy: Any, copies: int) -> Any:
    """The policy's memory at the start of an episode, or None."""
    return policy.initial_memory((copies,)) if hasattr(policy, "initial_memory") else None


def _decide(policy: Any, greedy: bool, memory: Any, obs: Any, key: jax.Array, time: Any) -> Any:
    """The next memory, and the actions."""
    sampled = {} if greedy else {"key": jax.random.fold_in(key, time)}
    if hasattr(policy, "initial_memory"):
        return policy.step(memory, obs, **sampled)
    return None, policy.act(obs, **sampled)


@partial(program, static_argnames=("episodes", "greedy"))
def _play(
    policy: Any, env: Env, key: jax.Array, max_steps: Any, episodes: int, greedy: bool
) -> Any:
    """Returns, lengths and which finished. Many episodes take several waves, to bound memory."""
    copy = nbytes(jax.eval_shape(stepping.reset, env, key[None]))
    waves = -(-episodes // min(max(_WAVE_BYTES // max(copy, 1), 1), _WAVE_COPIES))
    wave = partial(_wave, policy, env, greedy, max_steps, -(-episodes // waves))
    played = merge_leading(lax.map(wave, jax.random.split(key, waves)))
    return jax.tree.map(lambda x: x[:episodes], played)


def _wave(policy: Any, env: Env, greedy: bool, max_steps: Any, count: int, key: jax.Array) -> Any:
    """One episode in each of `count` copies."""
    reset_key, act_key, step_key = jax.random.split(key, 3)

    def advance(carry: Any) -> Any:
        time, memory, copies, (returns, lengths, finished) = carry
        memory, action = _decide(policy, greedy, memory, copies.obs, act_key, time)
        keys = jax.random.split(jax.random.fold_in(step_key, time), count)
        copies, result, ended = stepping.step(env, keys, copies, action)
        returns = stepping.choose(finished, returns, returns + result.reward)
        return time + 1, memory, copies, (returns, lengths + ~finished, finished | ended)

    def unfinished(carry: Any) -> jax.Array:
        time, *_, (_, _, finished) = carry
        return ~finished.all() & (time < max_steps)

    copies = stepping.reset(env, jax.random.split(reset_key, count))
    returns = jnp.zeros((count, *env.spec.team_shape), jnp.float32)
    tally = returns, jnp.zeros(count, jnp.int32), jnp.zeros(count, bool)
    return lax.while_loop(unfinished, advance, (0, _remember(policy, count), copies, tally))[-1]
