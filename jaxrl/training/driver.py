"""The loop driven from Python, a chunk at a time: for `fit`, sweeps and the host."""

from functools import partial
from typing import TYPE_CHECKING, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from jaxrl.agents.agent import Agent
from jaxrl.agents.wrappers import as_agent, as_given
from jaxrl.core.protocols import AgentLike, Env, on_host
from jaxrl.core.records import PerEnv, Transition
from jaxrl.core.types import Array, Metrics, Rows
from jaxrl.ops.rows import loop
from jaxrl.training import iteration, sharding
from jaxrl.training.compiling import jit
from jaxrl.training.episodes import Episodes, with_gaps
from jaxrl.training.footprint import replays_on_host
from jaxrl.training.interrupts import uninterrupted
from jaxrl.training.state import Origin, Run, TrainState

if TYPE_CHECKING:
    from jaxrl.training.host.collector import HostCollector

MAX_CHUNK = 1024

# Its own jit keeps an environment's constants from becoming inputs of a sharded program.
iterate = jit(iteration.iterate)
_start_agent = jit(iteration.start_agent, static_argnames="spec")
_collect = jit(iteration.collect)  # not donated: the state must outlive a failed iteration
_learn = jit(iteration.learn, donate_argnames="state")


@partial(jit, static_argnames="mesh")
def start(agent: Agent, env: Env, key: jax.Array, iterations: int, mesh: Mesh | None) -> TrainState:
    """The state of a run on a device environment. On a mesh, each device builds its own share."""
    state = iteration.start(agent, env, key, iterations)
    if mesh is None:
        return state
    return lax.with_sharding_constraint(
        state, sharding.shardings(state, mesh, sharding.layout(state))
    )


def result(agent: Agent, env: Env, state: TrainState, metrics: Metrics, iterations: int) -> Run:
    """The run that ended in `state` after `iterations`."""
    steps = iterations * agent.num_envs * agent.rollout_steps
    policy = sharding.local(agent.policy(state.agent))
    return Run(policy, state, sharding.local(metrics), steps, Origin(as_given(agent), env))


class Driver:
    """Advances a run. Use it in a `with` block, which ends any worker processes.

    `agent` and `env` are as `plan` returns them for this `mesh`.
    """

    def __init__(self, agent: AgentLike, env: Env, mesh: sharding.MeshLike = None) -> None:
        self.agent, self.env, self.mesh = as_agent(agent), env, sharding.as_mesh(mesh)
        self._collector: HostCollector | None = None
        self._reached: tuple[TrainState | None, tuple[Rows, ...]] = None, ()

    def __enter__(self) -> Self:
        if on_host(self.env):
            from jaxrl.training.host.collector import HostCollector

            self._collector = HostCollector(self.agent, self.env)  # type: ignore[arg-type]
        return self

    def __exit__(self, *_: object) -> None:
        if self._collector is not None:
            self._collector.close()

    def start(self, key: jax.Array, iterations: int) -> TrainState:
        """The state before the first of `iterations`."""
        if on_host(self.env):
            return _start_agent(self.agent, self.env.spec, key, iterations)
        return start(self.agent, self.env, key, iterations, self.mesh)

    def layout(self, state: TrainState) -> TrainState:
        """How `state` is split over the mesh, as a prefix of `PartitionSpec`s."""
        return sharding.layout(state)

    def placed(self, shapes: TrainState) -> TrainState:
        """The shapes of a state, each with its sharding."""
        if self.mesh is None:
            return shapes
        where = sharding.shardings(shapes, self.mesh, self.layout(shapes))
        return jax.tree.map(lambda x, sharding: x.update(sharding=sharding), shapes, where)

    def resume(self, state: TrainState) -> TrainState:
        """A stored state, ready to go on. A host environment starts new episodes."""
        if self.mesh is not None:
            return sharding.place(state, sharding.shardings(state, self.mesh, self.layout(state)))
        if not on_host(self.env):
            return state
        agent = self.agent.forget(state.agent, jnp.ones(self.agent.num_envs, bool))
        return state.replace(agent=agent, episodes=PerEnv(Episodes.start(self.agent.num_envs)))

    def has_failed(self, state: TrainState) -> bool:
        """Whether training must end because of divergence."""
        return bool(state.divergence.iteration >= 0)

    def advance(self, state: TrainState, iterations: int) -> tuple[TrainState, Rows]:
        """Up to `iterations` more, with a row of metrics each. It consumes `state`.

        It stops after an iteration that diverges, and after `MAX_CHUNK`.
        """
        iterations = min(iterations, MAX_CHUNK)
        self._reached = state, ()
        if not sharding.needs_host(self.agent, self.env):
            with uninterrupted():
                state, outputs = self._chunk(state, iterations)
                rows, done = sharding.fetch(outputs)
                rows = with_gaps({name: column[:done] for name, column in rows.items()})
                self._reached = state, (rows,)
            return state, rows
        parts: tuple[Rows, ...] = ()
        while len(parts) < iterations and not (parts and self.has_failed(state)):
            collected = self._collect(state)
            with uninterrupted():
                state, metrics = self._learn(*collected)
                row = with_gaps(jax.device_get(metrics))
                parts += (jax.tree.map(lambda x: np.asarray(x)[None], row),)
                self._reached = state, parts
        return state, _joined(parts)

    def run(self, key: jax.Array, iterations: int) -> tuple[TrainState, Rows]:
        """A whole run, or as much as comes before it fails."""
        with self:
            state, parts = self.start(key, iterations), tuple[Rows, ...]()
            while (left := iterations - int(state.iteration)) and not self.has_failed(state):
                state, rows = self.advance(state, left)
                parts += (rows,)
        return state, _joined(parts)

    def reached(self) -> tuple[TrainState | None, Rows]:
        """How far the last `advance` got, in whole iterations, even if it raised.

        The state's arrays are deleted if a compiled program failed after it had consumed them.
        """
        state, parts = self._reached
        return state, _joined(parts) if parts else {}

    def _chunk(self, state: TrainState, count: int) -> tuple[TrainState, tuple[Metrics, jax.Array]]:
        return _chunk(self.agent, self.env, state, count, self.mesh)

    def _collect(self, state: TrainState) -> tuple[TrainState, Transition, Array]:
        replay, state = state.host_replay, state.replace(host_replay=None)
        if self._collector is None:
            state, rollout, ended = _collect(self.agent, self.env, state)
        else:
            state, rollout, ended = self._collector.collect(state)
        return state.replace(host_replay=replay), rollout, ended

    def _learn(
        self, state: TrainState, rollout: Transition, ended: Array
    ) -> tuple[TrainState, Metrics]:
        if replays_on_host(self.agent):
            from jaxrl.training.host import replay

            # A failure changes the replay only in the slots that the next rollout overwrites.
            state, metrics = replay.learn(self.agent, state, rollout, ended)  # type: ignore[arg-type]
        else:
            state, metrics = _learn(self.agent, state, rollout, ended)
        return state, metrics if self._collector is None else metrics | self._collector.scores()


def _joined(parts: tuple[Rows, ...]) -> Rows:
    return jax.tree.map(lambda *column: np.concatenate(column), *parts)


@partial(jit, static_argnames="mesh", donate_argnames="state")
def _chunk(
    agent: Agent, env: Env, state: TrainState, count: int, mesh: Mesh | None
) -> tuple[TrainState, tuple[Metrics, jax.Array]]:
    split, whole = sharding.layout(state), PartitionSpec()
    inputs, specs = (agent, env, state, count), (whole, whole, split, whole)
    return sharding.on_shards(chunk, mesh, inputs, specs, (split, whole))


def chunk(
    agent: Agent,
    env: Env,
    state: TrainState,
    count: int,
    capacity: int = MAX_CHUNK,
    stops: bool = True,
) -> tuple[TrainState, tuple[Metrics, jax.Array]]:
    """`count` iterations, or if it `stops` up to one that diverges; their rows, and how many.

    `count` is traced, so chunks of every length share one program and one rounding.
    """

    def unfinished(state: TrainState, done: jax.Array) -> jax.Array:
        return (done < count) & (state.divergence.iteration < 0 if stops else True)

    state, rows, done = loop(lambda s, _: iterate(agent, env, s), state, unfinished, capacity)
    return state, (rows, done)
