"""The device collector: a rollout as one `scan`."""

from functools import partial
from typing import Any

import jax
from jax import lax

from jaxrl.agents.actor_critic import ActorCritic
from jaxrl.agents.ppo_state import cleared
from jaxrl.core.memory import nbytes
from jaxrl.core.protocols import Agent, Env
from jaxrl.core.records import Transition
from jaxrl.ops.minibatch import split_leading
from jaxrl.training import stepping
from jaxrl.training.stepping import Copies

_SMALL_STATE = 256  # bytes


def draw(agent: Any, state: Any, key: jax.Array, shape: tuple[int, int]) -> Any:
    """The agent's randomness for `shape` = (time, env): its noise if it can draw ahead, or keys."""
    return (
        agent.noise(state, key, shape) if _draws_ahead(agent) else jax.random.split(key, shape[0])
    )


def act(agent: Any, state: Any, obs: Any, drawn: Any) -> tuple[Any, Any, Any]:
    """The agent's `act`, on one row of what `draw` returned."""
    return (agent.act_with_noise if _draws_ahead(agent) else agent.act)(state, obs, drawn)


def forget(agent: Any, state: Any, ended: jax.Array) -> Any:
    """The agent's state without any memory of the copies whose episodes just ended."""
    return agent.forget(state, ended) if hasattr(agent, "forget") else cleared(state, ended)


def _draws_ahead(agent: Any) -> bool:
    return getattr(type(agent), "act", None) is ActorCritic.act  # an override must be called


def collect(
    agent: Agent, env: Env, state: Any, copies: Copies, key: jax.Array
) -> tuple[Any, Copies, Transition, jax.Array]:
    """Step all copies, resetting as they end. Also returns `[time, env]`: where episodes ended."""
    shape = (agent.rollout_steps, len(jax.tree.leaves(copies.obs)[0]))
    act_key, step_key, reset_key = jax.random.split(key, 3)
    # Random numbers cost far less in bulk, but a physics state for each step would fill memory.
    ahead = nbytes(copies) <= _SMALL_STATE * shape[1]
    if ahead:
        keys = jax.random.split(reset_key, shape[0] * shape[1])
        resets = split_leading(stepping.reset(env, keys), shape)
    else:
        resets = jax.random.split(reset_key, shape[0])

    def restart(ended: jax.Array, fresh: Any, copies: Copies) -> Copies:
        fresh = fresh if ahead else stepping.reset(env, jax.random.split(fresh, shape[1]))
        return stepping.choose(ended, fresh, copies)

    def advance(carry: Any, drawn: Any) -> Any:
        (state, before), (noise, keys, fresh) = carry, drawn
        state, action, extras = act(agent, state, before.obs, noise)
        after, result, ended = stepping.step(env, keys, before, action)
        renew = partial(restart, ended, fresh)
        after = renew(after) if ahead else lax.cond(ended.any(), renew, lambda same: same, after)
        flags = result.terminated, result.truncated
        transition = Transition(before.obs, action, result.reward, result.obs, *flags, extras)
        return (forget(agent, state, ended), after), (transition, ended)

    drawn = (draw(agent, state, act_key, shape), jax.random.split(step_key, shape), resets)
    (state, copies), (rollout, ended) = lax.scan(advance, (state, copies), drawn)
    return state, copies, rollout, ended
