"""One iteration as pure functions: collect a rollout, then learn from it."""

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.agents.agent import Agent
from jaxrl.core.errors import InputError
from jaxrl.core.protocols import Env
from jaxrl.core.records import PerEnv, Transition
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Array, Metrics
from jaxrl.ops.parallel import shard_axis
from jaxrl.training import collector, stepping
from jaxrl.training.episodes import Episodes
from jaxrl.training.evaluator import Evaluator
from jaxrl.training.state import Best, Divergence, TrainState
from jaxrl.training.warm_start import Carried, take_over


class Setup(struct.PyTreeNode):
    """What a run begins with beside its key.

    Attributes:
        carried: What it takes over from an earlier run, or None.
        evaluates: Whether it keeps a best policy.
    """

    carried: Carried | None = None
    evaluates: bool = struct.field(pytree_node=False, default=False)


def start(
    agent: Agent, env: Env, key: jax.Array, iterations: int, setup: Setup | None = None
) -> TrainState:
    """The state before the first iteration."""
    key, env_key = jax.random.split(key)
    envs = stepping.reset(env, jax.random.split(env_key, agent.num_envs))
    stagger = None if agent.staggers(env.spec) is False else env.spec.time_limit
    state = start_agent(agent, env.spec, key, iterations, setup)
    episodes = Episodes.start(agent.num_envs, stagger, env.spec)
    return state.replace(envs=PerEnv(envs), episodes=PerEnv(episodes))


def start_agent(
    agent: Agent, spec: EnvSpec, key: jax.Array, iterations: int, setup: Setup | None = None
) -> TrainState:
    """The state before the first iteration, without environments."""
    key, agent_key = jax.random.split(key)
    own, best = _strong(agent.init(agent_key, spec)), None
    if setup and setup.carried:
        own = take_over(own, setup.carried)
    if setup and setup.evaluates:
        best = Best(_strong(_as_arrays(agent.policy(own))), jnp.float32(-jnp.inf))
    episodes = PerEnv(Episodes.start(agent.num_envs, spec=spec))
    counts = jnp.int32(0), jnp.int32(iterations)
    return TrainState(own, PerEnv(None), episodes, key, *counts, Divergence.none(), best=best)


def _as_arrays[Tree](policy: Tree) -> Tree:
    if jax.tree_util.all_leaves([policy]):
        raise InputError(
            f"eval_every keeps a policy, which must be a pytree; got {type(policy).__name__}."
        )
    return policy


def _strong[Tree](tree: Tree) -> Tree:
    """A weak type would turn strong in the first iteration, and compile the second anew."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), tree)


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
    episodes, statistics = state.episodes.value.add(rollout.reward, ended, rollout.info)
    divergence = state.divergence.check(state.iteration, rollout, metrics, state.agent)
    state = state.replace(
        episodes=PerEnv(episodes), iteration=state.iteration + 1, divergence=divergence
    )
    return state, {**statistics, **metrics}


def iterate(
    agent: Agent, env: Env, state: TrainState, evaluator: Evaluator | None = None
) -> tuple[TrainState, Metrics]:
    """One whole iteration, and any evaluation that is due after it."""
    state, metrics = learn(agent, *collect(agent, env, state))
    if evaluator is None:
        return state, metrics
    state, scores = evaluator.when_due(agent, env, state)
    return state, metrics | scores
