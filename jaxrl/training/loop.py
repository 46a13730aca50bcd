"""The one training loop, for every agent."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxrl.core.checks import as_key, is_traced
from jaxrl.core.errors import InputError
from jaxrl.core.protocols import Agent, Env, on_host
from jaxrl.core.records import Metrics
from jaxrl.ops import rows
from jaxrl.training import sharding
from jaxrl.training.driver import Driver, iterate, result, start
from jaxrl.training.episodes import with_gaps
from jaxrl.training.plan import plan, traceable
from jaxrl.training.programs import program
from jaxrl.training.sharding import needs_host
from jaxrl.training.state import Run, TrainState


def init(agent: Agent, env: Env, key: Any, *, steps: int) -> TrainState:
    """The state at the start of a run of `steps`, which sets the length of its schedules."""
    agent, env, iterations = plan(agent, env, steps)
    _refuse_host(agent, env, "jaxrl.init is a pure function")
    return start(agent, env, as_key(key), iterations, None)


def step(agent: Agent, env: Env, state: TrainState) -> tuple[TrainState, Metrics]:
    """One iteration: a rollout and an update."""
    agent, env = traceable(agent, env)
    _refuse_host(agent, env, "jaxrl.step is a pure function")
    state, metrics = iterate(agent, env, state)
    return state, with_gaps(metrics)


def train(agent: Agent, env: Env, key: Any, *, steps: int, mesh: Mesh | int | None = None) -> Run:
    """Train for at least `steps` environment steps.

    On the device this is one compiled program, and pure: `jit` it, and `vmap` it over keys,
    hyperparameters and environment parameters. With an environment or a replay on the host it
    is a Python loop, which stops early if the run diverges.

    Args:
        mesh: Devices to share the environments and each gradient step, or how many to take.
    """
    agent, env, iterations = plan(agent, env, steps, mesh)
    key = as_key(key)
    if not needs_host(agent, env):
        state, metrics = run_on_device(agent, env, key, iterations, sharding.as_mesh(mesh))
        return result(agent, env, state, with_gaps(metrics), iterations)
    if is_traced((agent, env, jax.random.key_data(key))):  # under jit, any result is traced
        _refuse_host(agent, env, "train is being traced by jit, vmap or the like")
    with Driver(agent, env) as driver:
        state, chunks = driver.start(key, iterations), []
        while state.iteration < iterations and state.divergence.iteration < 0:
            state, chunk = driver.advance(state, iterations - int(state.iteration))
            chunks.append(chunk)
    metrics = jax.tree.map(lambda *column: np.concatenate(column), *chunks)
    return result(agent, env, state, metrics, int(state.iteration))


@partial(program, static_argnames=("iterations", "mesh"))
def run_on_device(
    agent: Agent, env: Env, key: jax.Array, iterations: int, mesh: Mesh | None = None
) -> tuple[TrainState, Metrics]:
    """A whole run of a planned agent and environment: its last state, and its metrics."""

    def scan(state: TrainState, agent: Agent, env: Env, axis_name: str | None) -> Any:
        return rows.scan(lambda s, _: iterate(agent, env, s, axis_name), state, None, iterations)

    return sharding.spread(scan, mesh, start(agent, env, key, iterations, mesh), agent, env)


def _refuse_host(agent: Agent, env: Env, reason: str) -> None:
    if needs_host(agent, env):
        part = "This environment runs" if on_host(env) else "replay='host' keeps the replay"
        raise InputError(
            f"{part} on the host, in Python, but {reason}. Call jaxrl.train, jaxrl.fit or "
            "jaxrl.sweep outside any JAX transformation."
        )
