"""One iteration as pure functions: collect a rollout, then learn from it."""

import jax
import jax.numpy as jnp

from jaxrl.agents.agent import Agent
from jaxrl.core.protocols import Env
from jaxrl.core.records import PerEnv, Transition
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Array, Metrics
from jaxrl.ops.parallel import shard_axis
from jaxrl.training import collector, stepping
from jaxrl.training.episodes import Episodes
from jaxrl.training.state import Divergence, TrainState


def start(agent: Agent, env: Env, key: jax.Array, iterations: int) -> TrainState:
    """The state before the first iteration."""
    key, env_key = jax.random.split(key)
    envs = stepping.reset(env, jax.random.split(env_key, agent.num_envs))
    stagger = None if agent.staggers(env.spec) is False else env.spec.time_limit
    state, episodes = (
        start_agent(agent, env.spec, key, iterations),
        Episodes.start(agent.num_envs, stagger),
    )
    return state.replace(envs=PerEnv(envs), episodes=PerEnv(episodes))


def start_agent(agent: Agent, spec: EnvSpec, key: jax.Array, iterations: int) -> TrainState:
    """The state before the first iteration, without environments."""
    key, agent_key = jax.random.split(key)
    # A weak type would turn strong in the first iteration, and compile the second anew.
    strong = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), agent.init(agent_key, spec))
    episodes = PerEnv(Episodes.start(agent.num_envs))
    counts = jnp.int32(0), jnp.int32(iterations)
    return TrainState(strong, PerEnv(None), episodes, key, *counts, Divergence.none())


def keys(state: TrainState) -> jax.Array:
    """This iteration's two keys: for collecting, and for learning. Each shard has its own."""
    key = jax.random.fold_in(state.key, state.iteration)
    if axis_name := shard_axis():
        key = jax.random.fold_in(key, jax.lax.axis_index(axis_name))
    return jax.random.split(key)


def progress(state: TrainState) -> jax.Array:
    """0 at the first iteration and 1 from the last on."""
    return jnp.minimum(state.iteration / jnp.maximum(state.iterations - 1, 1), 1)


def collect(agent: Agent, env: Env, state: TrainState) -> tuple[TrainState, Transition, jax.Array]:
    """The first half of an iteration: the rollout, and where its episodes ended."""
    acted, envs, rollout, ended = collector.collect(
        agent, env, state.agent, state.envs.value, keys(state)[0], state.episodes.value.steps_to_cut
    )
    return state.replace(agent=acted, envs=PerEnv(envs)), rollout, ended


def learn(
    agent: Agent, state: TrainState, rollout: Transition, ended: Array
) -> tuple[TrainState, Metrics]:
    """The second half of an iteration."""
    learnt, metrics = agent.update(state.agent, rollout, keys(state)[1], progress(state))
    settings = agent.logged(state.agent, progress(state))
    return finish(state.replace(agent=learnt), rollout, ended, settings | metrics)


def finish(
    state: TrainState, rollout: Transition, ended: Array, metrics: Metrics
) -> tuple[TrainState, Metrics]:
    """Count the iteration and its episodes, and look for divergence."""
    episodes, statistics = state.episodes.value.add(rollout.reward, ended)
    divergence = state.divergence.check(state.iteration, rollout, metrics, state.agent)
    state = state.replace(
        episodes=PerEnv(episodes), iteration=state.iteration + 1, divergence=divergence
    )
    return state, {**statistics, **metrics}


def iterate(agent: Agent, env: Env, state: TrainState) -> tuple[TrainState, Metrics]:
    """One whole iteration."""
    return learn(agent, *collect(agent, env, state))
