"""The device collector: a rollout as one `scan`."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.agent import Agent
from jaxrl.core.memory import nbytes
from jaxrl.core.protocols import Env
from jaxrl.core.records import Obs, Transition
from jaxrl.core.types import Nested
from jaxrl.ops import rows
from jaxrl.training import stepping
from jaxrl.training.resets import SMALL_STATE, ResetPool
from jaxrl.training.stepping import EnvState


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
    agent: Agent[State],
    env: Env,
    state: State,
    envs: EnvState,
    key: jax.Array,
    steps_to_cut: jax.Array | None = None,
) -> tuple[State, EnvState, Transition, jax.Array]:
    """Step all environments, resetting as they end. The last result is where that was.

    An episode that is still going after its `steps_to_cut` is truncated.
    """
    steps, count = shape = agent.rollout_steps, len(jax.tree.leaves(envs.obs)[0])
    act_key, step_key, reset_key = jax.random.split(key, 3)
    size = nbytes(envs) // count
    pool = ResetPool.draw(env, reset_key, shape, size)

    def advance(carry: tuple[State, EnvState, jax.Array], drawn: tuple) -> tuple[tuple, tuple]:
        (state, before, resets), (time, noise, keys) = carry, drawn
        state, action, extras = act(agent, state, before.obs, noise)
        after, result, ended = stepping.step(env, keys, before, action)
        truncated = result.truncated
        if steps_to_cut is not None:
            cut = (resets == 0) & (time.astype(jnp.int32) + 1 == steps_to_cut)
            truncated, ended = (
                stepping.choose(cut, jnp.ones_like(truncated), truncated),
                ended | cut,
            )
        after = stepping.choose(ended, pool.take(time, resets), after)
        outcome = result.reward, result.obs, result.terminated, truncated
        step = Transition(before.obs, action, *outcome, extras, result.info or None)
        return (agent.forget(state, ended), after, resets + ended), (step, ended)

    noise, keys = draw(agent, state, act_key, shape), jax.random.split(step_key, shape)
    start, times = (state, envs, jnp.zeros(count, jnp.uint32)), jnp.arange(steps, dtype=jnp.uint32)
    # Steps that are unrolled share their writes. A large environment would take long to compile.
    unroll = 8 if size <= SMALL_STATE else 1
    (state, envs, _), (rollout, ended) = rows.scan_batches(
        advance, start, (times, noise, keys), unroll=unroll
    )
    return state, envs, rollout, ended
