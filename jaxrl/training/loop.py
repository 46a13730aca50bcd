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
from jaxrl.training import driver, sharding
from jaxrl.training.compiling import jit
from jaxrl.training.driver import Driver, is_compiled, iterate, result
from jaxrl.training.evaluator import Evaluator
from jaxrl.training.iteration import Setup
from jaxrl.training.metrics import with_gaps
from jaxrl.training.plan import plan, traceable
from jaxrl.training.sharding import MeshLike, needs_host
from jaxrl.training.state import Origin, Run, TrainState
from jaxrl.training.warm_start import Carried, Start, carried


def init(agent: AgentLike, env: Env, key: Seed, *, steps: int) -> TrainState:
    """The state at the start of a run, for `step`. The arguments are those of `train`."""
    agent, env, iterations = plan(agent, env, steps)
    _refuse_host(agent, env, "jaxrl.init is a pure function")
    return driver.start(agent, env, as_key(key), iterations, None)


def step(agent: AgentLike, env: Env, state: TrainState) -> tuple[TrainState, Metrics]:
    """One iteration from `state`: a rollout and an update.

    Returns:
        The next state, and one row of metrics.
    """
    agent, env = traceable(agent, env)
    _refuse_host(agent, env, "jaxrl.step is a pure function")
    state, metrics = iterate(agent, env, state)
    return state, with_gaps(metrics)


def train(
    agent: AgentLike,
    env: Env,
    key: Seed,
    *,
    steps: int,
    mesh: MeshLike = None,
    eval_every: int | None = None,
    eval_env: Env | None = None,
    eval_episodes: int | None = None,
    start: Start | None = None,
) -> Run:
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
        eval_every: The steps between greedy evaluations, which give "eval_return" and
            `best_policy`. The last iteration has one too. They do not change training.
        eval_env: Where those are played, if not in `env`.
        eval_episodes: The episodes in each; None is 10.
        start: A `Policy` whose weights and observation statistics to begin with, or a `Run`, for
            those of all its networks. Optimisers, schedules and a replay begin anew.

    Returns:
        The policy, the last state, and `[iteration, ...]` metrics.
    """
    agent, env, iterations = plan(agent, env, steps, mesh)
    key, evaluator = as_key(key), Evaluator.of(env, eval_every, eval_env, eval_episodes)
    arrays = carried(agent, env.spec, start)
    origin = Origin(eval_env=eval_env, had_start=start is not None)
    if is_compiled(agent, env, evaluator):
        how = sharding.as_mesh(mesh), evaluator, arrays
        state, metrics = _train(agent, env, key, iterations, *how)
        return result(agent, env, state, with_gaps(metrics), iterations, origin)
    if is_traced((agent, env, jax.random.key_data(key))):  # under jit, any result is traced
        _refuse_host(agent, env, "train is being traced by jit, vmap or the like")
        raise InputError("eval_env runs on the host, so train cannot be traced by jit or vmap.")
    state, metrics = Driver(agent, env, mesh, evaluator).run(key, iterations, arrays)
    return result(agent, env, state, metrics, int(state.iteration), origin)


@partial(jit, static_argnames=("iterations", "mesh"))
def _train(
    agent: Agent,
    env: Env,
    key: jax.Array,
    iterations: int,
    mesh: Mesh | None,
    evaluator: Evaluator | None = None,
    arrays: Carried | None = None,
) -> tuple[TrainState, Metrics]:
    """The driver's chunk at a fixed length, which a derivative needs."""

    def scan(
        agent: Agent, env: Env, state: TrainState, evaluator: Evaluator | None
    ) -> tuple[TrainState, Metrics]:
        return rows.scan(lambda s, _: iterate(agent, env, s, evaluator), state, None, iterations)

    state = driver.start(agent, env, key, iterations, mesh, Setup(arrays, evaluator is not None))
    split, whole = sharding.layout(state), PartitionSpec()
    return sharding.on_shards(
        scan, mesh, (agent, env, state, evaluator), (whole, whole, split, whole), (split, whole)
    )


def _refuse_host(agent: Agent, env: Env, reason: str) -> None:
    if needs_host(agent, env):
        part = "This environment runs" if on_host(env) else "replay='host' keeps the replay"
        raise InputError(
            f"{part} on the host, in Python, but {reason}. Call jaxrl.train, jaxrl.fit or "
            "jaxrl.sweep outside any JAX transformation."
        )
