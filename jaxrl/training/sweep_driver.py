"""The loop under `vmap`: many runs that share one program, split over devices."""

from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxrl.agents.agent import Agent
from jaxrl.core.protocols import Env
from jaxrl.core.records import with_leaves
from jaxrl.core.types import Array, Metrics
from jaxrl.ops.replay import ReplayBuffer
from jaxrl.training import iteration, sharding
from jaxrl.training.compiling import jit
from jaxrl.training.driver import Driver, chunk
from jaxrl.training.evaluator import Evaluator
from jaxrl.training.footprint import first_state
from jaxrl.training.iteration import Setup
from jaxrl.training.state import TrainState

RUNS = "jaxrl_runs"
_CAPACITY = 64  # iterations in a chunk, whose rows every run has room for
_SPLIT, _WHOLE = PartitionSpec(RUNS), PartitionSpec()


class SweepDriver(Driver):
    """Advances a run for each of `agents` and `seeds`. One that diverges stops no other.

    The state has a first axis for the runs, except in its counters; see `run_axes`. Rows of
    metrics are `[iteration, run, ...]`.
    """

    def __init__(
        self,
        agents: list[Agent],
        seeds: list[int],
        envs: list[Env],
        devices: int,
        evaluator: Evaluator | None = None,
    ) -> None:
        """`envs` has one environment for all runs, or one for each."""
        super().__init__(agents[0], envs[0], evaluator=evaluator)
        self.mesh: Mesh = sharding.mesh_of(devices, RUNS)
        self._agents, self._seeds = jax.tree.map(_stack, *agents), np.array(seeds, np.int32)
        own = jax.tree.leaves(jax.tree.map(_stack, *envs)) if len(envs) > 1 else []
        self._parameters = dict(enumerate(own))

    def _start(self, key: jax.Array, iterations: int, setup: Setup) -> TrainState:
        each = self._agents, self._parameters, self._seeds
        return _start(each, (self.env, key, iterations, setup), self.mesh)

    def layout(self, state: TrainState) -> TrainState:
        return run_axes(state.agent, _SPLIT, _WHOLE)

    def has_failed(self, state: TrainState) -> bool:
        return False

    def _chunk(self, state: TrainState, count: int) -> tuple[TrainState, tuple[Metrics, jax.Array]]:
        each = self._agents, self._parameters
        return _sweep_chunk(each, (self.env, count, self.evaluator), state, self.mesh)


def run_axes(agent_state: object, each: object, common: object) -> TrainState:
    """A prefix of a sweep's state, with `common` for the counters that all runs share.

    Batched, those would turn every branch on them into a selection, and a write into a scatter.
    """

    def mark(node: object) -> object:
        return ReplayBuffer(each, *[common] * 3) if isinstance(node, ReplayBuffer) else each  # type: ignore[arg-type]

    agent = jax.tree.map(mark, agent_state, is_leaf=lambda node: isinstance(node, ReplayBuffer))
    return TrainState(agent, each, each, each, common, common, each, None, each)  # type: ignore[arg-type]


def _stack(*values: Array) -> np.ndarray:
    return np.array(values, np.float32 if isinstance(values[0], float) else None)


@partial(jit, static_argnames="mesh")
def _start(each: tuple, common: tuple, mesh: Mesh) -> TrainState:
    def one(own: tuple, common: tuple) -> TrainState:
        (agent, parameters, seed), (env, key, iterations, setup) = own, common
        env, key = with_leaves(env, parameters), jax.random.fold_in(key, seed)
        return iteration.start(agent, env, key, iterations, setup)

    like = first_state.eval_shape(jax.tree.map(lambda x: x[0], each[0]), common[0].spec)
    every, split = jax.vmap(one, (0, None), run_axes(like, 0, None)), run_axes(like, _SPLIT, _WHOLE)
    return sharding.on_shards(every, mesh, (each, common), (_SPLIT, _WHOLE), split)


@partial(jit, static_argnames="mesh", donate_argnames="state")
def _sweep_chunk(
    each: tuple, common: tuple, state: TrainState, mesh: Mesh
) -> tuple[TrainState, tuple[Metrics, jax.Array]]:
    def one(own: tuple, common: tuple, state: TrainState) -> tuple[TrainState, tuple]:
        (agent, parameters), (env, count, evaluator) = own, common
        env = with_leaves(env, parameters)
        return chunk(agent, env, state, count, evaluator, _CAPACITY, stops=False)

    axes, split = run_axes(state.agent, 0, None), run_axes(state.agent, _SPLIT, _WHOLE)
    every = jax.vmap(one, (0, None, axes), (axes, (1, None)))
    results = split, (PartitionSpec(None, RUNS), _WHOLE)
    return sharding.on_shards(every, mesh, (each, common, state), (_SPLIT, _WHOLE, split), results)
