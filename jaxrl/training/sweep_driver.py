"""The loop under `vmap`: many runs that share one program, split over devices."""

from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxrl.agents.agent import Agent
from jaxrl.core.protocols import Env
from jaxrl.core.types import Array, Metrics
from jaxrl.ops.replay import ReplayBuffer
from jaxrl.training import iteration, sharding
from jaxrl.training.compiling import jit
from jaxrl.training.driver import Driver, chunk
from jaxrl.training.footprint import first_state
from jaxrl.training.state import TrainState

RUNS = "jaxrl_runs"
_CAPACITY = 64  # iterations in a chunk, whose rows every run has room for
_SPLIT, _WHOLE = PartitionSpec(RUNS), PartitionSpec()


class SweepDriver(Driver):
    """Advances a run for each of `agents` and `seeds`. One that diverges stops no other.

    The state has a first axis for the runs, except in its counters; see `run_axes`. Rows of
    metrics are `[iteration, run, ...]`.
    """

    def __init__(self, agents: list[Agent], seeds: list[int], env: Env, devices: int) -> None:
        super().__init__(agents[0], env)
        self.mesh: Mesh = sharding.mesh_of(devices, RUNS)
        self._agents, self._seeds = jax.tree.map(_stack, *agents), np.array(seeds, np.int32)

    def start(self, key: jax.Array, iterations: int) -> TrainState:
        return _start(self._agents, self._seeds, self.env, key, iterations, self.mesh)

    def layout(self, state: TrainState) -> TrainState:
        return run_axes(state.agent, _SPLIT, _WHOLE)

    def has_failed(self, state: TrainState) -> bool:
        return False

    def _chunk(self, state: TrainState, count: int) -> tuple[TrainState, tuple[Metrics, jax.Array]]:
        return _sweep_chunk(self._agents, self.env, state, count, self.mesh)


def run_axes(agent_state: object, each: object, common: object) -> TrainState:
    """A prefix of a sweep's state, with `common` for the counters that all runs share.

    Batched, those would turn every branch on them into a selection, and a write into a scatter.
    """

    def mark(node: object) -> object:
        return ReplayBuffer(each, *[common] * 3) if isinstance(node, ReplayBuffer) else each  # type: ignore[arg-type]

    agent = jax.tree.map(mark, agent_state, is_leaf=lambda node: isinstance(node, ReplayBuffer))
    return TrainState(agent, each, each, each, common, common, each)  # type: ignore[arg-type]


def _stack(*values: Array) -> np.ndarray:
    return np.array(values, np.float32 if isinstance(values[0], float) else None)


@partial(jit, static_argnames="mesh")
def _start(
    agents: Agent, seeds: jax.Array, env: Env, key: jax.Array, iterations: int, mesh: Mesh
) -> TrainState:
    def one(agent: Agent, seed: jax.Array, env: Env, key: jax.Array, count: int) -> TrainState:
        return iteration.start(agent, env, jax.random.fold_in(key, seed), count)

    like = first_state.eval_shape(jax.tree.map(lambda x: x[0], agents), env.spec)
    each = jax.vmap(one, (0, 0, None, None, None), run_axes(like, 0, None))
    inputs, specs = (agents, seeds, env, key, iterations), (_SPLIT, _SPLIT, *[_WHOLE] * 3)
    return sharding.on_shards(each, mesh, inputs, specs, run_axes(like, _SPLIT, _WHOLE))


@partial(jit, static_argnames="mesh", donate_argnames="state")
def _sweep_chunk(
    agents: Agent, env: Env, state: TrainState, count: int, mesh: Mesh
) -> tuple[TrainState, tuple[Metrics, jax.Array]]:
    axes, split = run_axes(state.agent, 0, None), run_axes(state.agent, _SPLIT, _WHOLE)
    one = partial(chunk, capacity=_CAPACITY, stops=False)
    each = jax.vmap(one, (0, None, axes, None), (axes, (1, None)))
    inputs, specs = (agents, env, state, count), (_SPLIT, _WHOLE, split, _WHOLE)
    return sharding.on_shards(
        each, mesh, inputs, specs, (split, (PartitionSpec(None, RUNS), _WHOLE))
    )
