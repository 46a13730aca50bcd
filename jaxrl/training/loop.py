"""The one training loop, for every agent."""

from functools import partial

import jax
from jax.sharding import Mesh, PartitionSpec

from jaxrl.agents.agent import Agent
from jaxrl.core.checks import as_key, is_traced
from jaxrl.core.errors import InputError
from jaxrl.core.protocols import AgentLike, Env, on_host
from jaxrl.core.types import Metrics, Seed
from jaxrl.ops import rows
from jaxrl.training import sharding
from jaxrl.training.compiling import jit
from jaxrl.training.driver import Driver, iterate, result, start
from jaxrl.training.episodes import with_gaps
from jaxrl.training.plan import plan, traceable
from jaxrl.training.sharding import MeshLike, needs_host
from jaxrl.training.state import Run, TrainState


def init(agent: AgentLike, env: Env, key: Seed, *, steps: int) -> TrainState:
    """The state at the start of a run, for `step`. The arguments are those of `train`."""
    agent, env, iterations = plan(agent, env, steps)
    _refuse_host(agent, env, "jaxrl.init is a pure function")
    return start(agent, env, as_key(key), iterations, None)


def step(agent: AgentLike, env: Env, state: TrainState) -> tuple[TrainState, Metrics]:
    """One iteration from `state`: a rollout and an update.

    Returns:
        The next state, and one row of metrics.
    """
    agent, env = traceable(agent, env)
    _refuse_host(agent, env, "jaxrl.step is a pure function")
    state, metrics = iterate(agent, env, state)
    return state, with_gaps(metrics)


def train(agent: AgentLike, env: Env, key: Seed, *, steps: int, mesh: MeshLike = None) -> Run:
    """Train an agent.

    On the device this is one compiled program, and pure: `jit` it, `vmap` it over keys,
    hyperparameters and environment parameters, and differentiate it. With an environment or a
    replay on the host it is a Python loop, which stops early if the run diverges.

    Args:
        agent: Such as `PPO()`.
        env: From `make` or `jaxrl.envs`, or an `Env` of your own.
        key: A PRNG key or an integer seed.
        steps: The least environment steps, over all environments. It sets how long rates anneal.
        mesh: Devices to share the environments and each gradient step, or how many to take.

    Returns:
        The policy, the last state, and `[iteration, ...]` metrics.
    """
    agent, env, iterations = plan(agent, env, steps, mesh)
    key = as_key(key)
    if not needs_host(agent, env):
        state, metrics = _train(agent, env, key, iterations, sharding.as_mesh(mesh))
        return result(agent, env, state, with_gaps(metrics), iterations)
    if is_traced((agent, env, jax.random.key_data(key))):  # under jit, any result is traced
        _refuse_host(agent, env, "train is being traced by jit, vmap or the like")
    state, metrics = Driver(agent, env).run(key, iterations)
    return result(agent, env, state, metrics, int(state.iteration))


@partial(jit, static_argnames=("iterations", "mesh"))
def _train(
    agent: Agent, env: Env, key: jax.Array, iterations: int, mesh: Mesh | None
) -> tuple[TrainState, Metrics]:
    """The driver's chunk at a fixed length, which a derivative needs."""

    def scan(agent: Agent, env: Env, state: TrainState) -> tuple[TrainState, Metrics]:
        return rows.scan(lambda state, _: iterate(agent, env, state), state, None, iterations)

    state = start(agent, env, key, iterations, mesh)
    split, whole = sharding.layout(state), PartitionSpec()
    return sharding.on_shards(
        scan, mesh, (agent, env, state), (whole, whole, split), (split, whole)
    )


def _refuse_host(agent: Agent, env: Env, reason: str) -> None:
    if needs_host(agent, env):
        part = "This environment runs" if on_host(env) else "replay='host' keeps the replay"
        raise InputError(
            f"{part} on the host, in Python, but {reason}. Call jaxrl.train, jaxrl.fit or "
            "jaxrl.sweep outside any JAX transformation."
        )
