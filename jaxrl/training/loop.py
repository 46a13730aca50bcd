"""The one training loop, for every agent."""

from functools import partial
from typing import Any

import jax
from jax import lax

from jaxrl.core.checks import as_key
from jaxrl.core.protocols import Agent, Env
from jaxrl.core.records import Metrics
from jaxrl.training import iteration
from jaxrl.training.plan import plan, traceable
from jaxrl.training.state import Run, TrainState


def init(agent: Agent, env: Env, key: Any, *, steps: int) -> TrainState:
    """The state at the start of a run of `steps`, which sets the length of its schedules."""
    agent, env, iterations = plan(agent, env, steps)
    return _start(agent, env, as_key(key), iterations)


def step(agent: Agent, env: Env, state: TrainState) -> tuple[TrainState, Metrics]:
    """One iteration: a rollout and an update."""
    return _iterate(*traceable(agent, env), state)


def train(agent: Agent, env: Env, key: Any, *, steps: int) -> Run:
    """Train for at least `steps` environment steps, as one compiled program.

    It is pure: `jit` it, and `vmap` it over keys, hyperparameters and environment parameters.
    """
    agent, env, iterations = plan(agent, env, steps)
    return _train(agent, env, as_key(key), iterations)


def result(agent: Agent, state: TrainState, metrics: Metrics, iterations: int) -> Run:
    """The run that ended in `state`."""
    steps = iterations * agent.num_envs * agent.rollout_steps
    return Run(agent.policy(state.agent), state, metrics, steps)


_start = jax.jit(iteration.start)
_iterate = jax.jit(iteration.iterate)


@partial(jax.jit, static_argnames="iterations")
def _train(agent: Agent, env: Env, key: jax.Array, iterations: int) -> Run:
    state = _start(agent, env, key, iterations)
    state, metrics = lax.scan(
        lambda state, _: _iterate(agent, env, state), state, length=iterations
    )
    return result(agent, state, metrics, iterations)
