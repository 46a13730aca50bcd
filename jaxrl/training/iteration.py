"""One iteration as pure functions: collect a rollout, then learn from it."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.protocols import Agent, Env
from jaxrl.core.records import Metrics, PerEnv, Transition
from jaxrl.core.spec import EnvSpec
from jaxrl.training import stepping
from jaxrl.training.collect import collect
from jaxrl.training.episodes import Episodes
from jaxrl.training.state import Divergence, TrainState


def start(agent: Agent, env: Env, key: jax.Array, iterations: Any) -> TrainState:
    """The state before the first iteration."""
    key, env_key = jax.random.split(key)
    copies = stepping.reset(env, jax.random.split(env_key, agent.num_envs))
    return start_agent(agent, env.spec, key, iterations).replace(envs=PerEnv(copies))


def start_agent(agent: Agent, spec: EnvSpec, key: jax.Array, iterations: Any) -> TrainState:
    """The state before the first iteration, without environments."""
    key, agent_key = jax.random.split(key)
    # A weak type would turn strong in the first iteration, and compile the second anew.
    strong = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), agent.init(agent_key, spec))
    episodes = PerEnv(Episodes.start(agent.num_envs))
    counts = jnp.int32(0), jnp.int32(iterations)
    return TrainState(strong, PerEnv(None), episodes, key, *counts, Divergence.none())


def keys(state: TrainState, axis_name: str | None = None) -> jax.Array:
    """This iteration's two keys: for collecting, and for learning."""
    key = jax.random.fold_in(state.key, state.iteration)
    if axis_name is not None:
        key = jax.random.fold_in(key, jax.lax.axis_index(axis_name))
    return jax.random.split(key)


def progress(state: TrainState) -> jax.Array:
    """0 at the first iteration and 1 from the last on."""
    return jnp.minimum(state.iteration / jnp.maximum(state.iterations - 1, 1), 1)


def gather(
    agent: Agent, env: Env, state: TrainState, axis_name: str | None = None
) -> tuple[TrainState, Transition, jax.Array]:
    """The first half of an iteration: the rollout, and where its episodes ended."""
    key = keys(state, axis_name)[0]
    acted, copies, rollout, ended = collect(agent, env, state.agent, state.envs.value, key)
    return state.replace(agent=acted, envs=PerEnv(copies)), rollout, ended


def learn(
    agent: Any, state: TrainState, rollout: Transition, ended: Any, axis_name: str | None = None
) -> tuple[TrainState, Metrics]:
    """The second half of an iteration."""
    sharded = {} if axis_name is None else {"axis_name": axis_name}
    key = keys(state, axis_name)[1]
    learnt, metrics = agent.update(state.agent, rollout, key, progress(state), **sharded)
    return finish(state.replace(agent=learnt), rollout, ended, metrics, axis_name)


def finish(
    state: TrainState, rollout: Transition, ended: Any, metrics: Metrics, axis_name: Any = None
) -> tuple[TrainState, Metrics]:
    """Count the iteration and its episodes, and look for divergence."""
    episodes, statistics = state.episodes.value.add(rollout.reward, ended, axis_name)
    divergence = state.divergence.check(state.iteration, rollout, metrics, state.agent, axis_name)
    state = state.replace(
        episodes=PerEnv(episodes), iteration=state.iteration + 1, divergence=divergence
    )
    return state, {**statistics, **metrics}


def iterate(
    agent: Agent, env: Env, state: TrainState, axis_name: str | None = None
) -> tuple[TrainState, Metrics]:
    """One whole iteration."""
    return learn(agent, *gather(agent, env, state, axis_name), axis_name)
