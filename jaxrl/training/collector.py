"""The device collector: a rollout as one `scan`."""

from functools import partial
from typing import Any

import jax
from jax import lax

from jaxrl.agents.agent import Agent
from jaxrl.core.memory import nbytes
from jaxrl.core.protocols import Env
from jaxrl.core.records import Obs, Transition
from jaxrl.core.types import Nested
from jaxrl.ops.minibatch import split_leading
from jaxrl.training import stepping
from jaxrl.training.stepping import EnvState

_SMALL_STATE = 256  # bytes


def draw[State](
    agent: Agent[State], state: State, key: jax.Array, shape: tuple[int, int]
) -> Nested:
    """The agent's randomness for `shape` = (time, env): its noise if it can draw ahead, or keys."""
    ahead = _draws_ahead(agent)
    return agent.noise(state, key, shape) if ahead else jax.random.split(key, shape[0])


def act[State](
    agent: Agent[State], state: State, obs: Obs, drawn: jax.Array
) -> tuple[State, jax.Array, Any]:
    """The agent's `act`, on one row of what `draw` returned."""
    return (agent.act_with_noise if _draws_ahead(agent) else agent.act)(state, obs, drawn)


def _draws_ahead(agent: Agent) -> bool:
    return type(agent).act is Agent.act  # an override must be called


def collect[State](
    agent: Agent[State], env: Env, state: State, envs: EnvState, key: jax.Array
) -> tuple[State, EnvState, Transition, jax.Array]:
    """Step all environments, resetting as they end. The last result is where that was."""
    shape = (agent.rollout_steps, len(jax.tree.leaves(envs.obs)[0]))
    act_key, step_key, reset_key = jax.random.split(key, 3)
    # Random numbers cost far less in bulk, but a physics state for each step would fill memory.
    ahead = nbytes(envs) <= _SMALL_STATE * shape[1]
    resets: EnvState | jax.Array = jax.random.split(reset_key, shape[0])
    if ahead:
        keys = jax.random.split(reset_key, shape[0] * shape[1])
        resets = split_leading(stepping.reset(env, keys), shape)

    def restart(ended: jax.Array, fresh: EnvState | jax.Array, envs: EnvState) -> EnvState:
        if not isinstance(fresh, EnvState):
            fresh = stepping.reset(env, jax.random.split(fresh, shape[1]))
        return stepping.choose(ended, fresh, envs)

    def advance(
        carry: tuple[State, EnvState], drawn: tuple
    ) -> tuple[tuple[State, EnvState], tuple]:
        (state, before), (noise, keys, fresh) = carry, drawn
        state, action, extras = act(agent, state, before.obs, noise)
        after, result, ended = stepping.step(env, keys, before, action)
        renew = partial(restart, ended, fresh)
        after = renew(after) if ahead else lax.cond(ended.any(), renew, lambda same: same, after)
        flags = result.terminated, result.truncated
        transition = Transition(before.obs, action, result.reward, result.obs, *flags, extras)
        return (agent.forget(state, ended), after), (transition, ended)

    drawn = (draw(agent, state, act_key, shape), jax.random.split(step_key, shape), resets)
    (state, envs), (rollout, ended) = lax.scan(advance, (state, envs), drawn)
    return state, envs, rollout, ended
