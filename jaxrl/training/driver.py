"""The loop driven from Python, a chunk at a time: for `fit`, sweeps and the host."""

import dataclasses
from functools import partial
from typing import TYPE_CHECKING, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from jaxrl.agents.agent import Agent
from jaxrl.agents.wrappers import as_agent, as_given
from jaxrl.core.global_state import preserve_global_state
from jaxrl.core.protocols import AgentLike, Env, on_host
from jaxrl.core.records import PerEnv, Transition, map_nodes
from jaxrl.core.types import Array, Metrics, Rows
from jaxrl.ops.rows import loop
from jaxrl.training import iteration, sharding
from jaxrl.training.compiling import jit
from jaxrl.training.evaluator import Evaluator
from jaxrl.training.footprint import replays_on_host
from jaxrl.training.interrupts import uninterrupted
from jaxrl.training.iteration import Setup
from jaxrl.training.metrics import joined, with_gaps
from jaxrl.training.state import Origin, Run, TrainState
from jaxrl.training.warm_start import Carried

if TYPE_CHECKING:
    from jaxrl.training.host.collector import HostCollector

MAX_CHUNK = 1024

# Its own jit keeps an environment's constants from becoming inputs of a sharded program.
iterate = jit(iteration.iterate)
_start_agent = jit(iteration.start_agent, static_argnames="spec")
_collect = jit(iteration.collect)  # not donated: the state must outlive a failed iteration
_learn = jit(iteration.learn, donate_argnames="state")


@partial(jit, static_argnames="mesh")
def start(
    agent: Agent,
    env: Env,
    key: jax.Array,
    iterations: int,
    mesh: Mesh | None,
    setup: Setup | None = None,
) -> TrainState:
    """The state of a run on a device environment. On a mesh, each device builds its own share."""
    state = iteration.start(agent, env, key, iterations, setup)
    if mesh is None:
        return state
    return lax.with_sharding_constraint(
        state, sharding.shardings(state, mesh, sharding.layout(state))
    )


def result(
    agent: Agent, env: Env, state: TrainState, metrics: Metrics, iterations: int, origin: Origin
) -> Run:
    """The run that ended in `state` after `iterations`."""
    steps = iterations * agent.num_envs * agent.rollout_steps
    policy, best = sharding.local((agent.policy(state.agent), state.best and state.best.policy))
    origin = dataclasses.replace(origin, agent=as_given(agent), env=env)
    return Run(policy, state, sharding.local(metrics), steps, origin, best)


class Driver:
    """Advances a run. Use it in a `with` block, which ends any worker processes.

    `agent` and `env` are as `plan` returns them for this `mesh`.
    """

    def __init__(
        self,
        agent: AgentLike,
        env: Env,
        mesh: sharding.MeshLike = None,
        evaluator: Evaluator | None = None,
    ) -> None:
        self.agent, self.env, self.mesh = as_agent(agent), env, sharding.as_mesh(mesh)
        self.evaluator = evaluator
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

    def start(self, key: jax.Array, iterations: int, carried: Carried | None = None) -> TrainState:
        """The state before the first of `iterations`."""
        return self._start(key, iterations, Setup(carried, self.evaluator is not None))

    def _start(self, key: jax.Array, iterations: int, setup: Setup) -> TrainState:
        if on_host(self.env):
            return _start_agent(self.agent, self.env.spec, key, iterations, setup)
        return start(self.agent, self.env, key, iterations, self.mesh, setup)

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
        return state.replace(agent=agent, episodes=jax.tree.map(jnp.zeros_like, state.episodes))

    def has_failed(self, state: TrainState) -> bool:
        """Whether training must end because of divergence."""
        return bool(state.divergence.iteration >= 0)

    def advance(self, state: TrainState, iterations: int) -> tuple[TrainState, Rows]:
        """Up to `iterations` more, with a row of metrics each. It consumes `state`.

        It stops after an iteration that diverges, and after `MAX_CHUNK`.
        """
        iterations = min(iterations, MAX_CHUNK)
        if self.evaluator is None or is_compiled(self.agent, self.env, self.evaluator):
            return self._advance(state, iterations)
        done, total = int(state.iteration), int(state.iterations)
        due = partial(self.evaluator.is_due, self.agent, total=total)
        ahead = next((n for n in range(1, iterations) if due(done + n)), iterations)
        state, rows = self._advance(state, ahead)
        scores: Metrics = {}
        if due(int(state.iteration)) and not self.has_failed(state):
            state, scores = self._evaluated(self.evaluator, state)
        earlier = len(rows["episodes"]) - 1
        last = {"eval_return": np.nan, "eval_length": np.nan, "eval_episodes": 0} | scores
        for name, x in last.items():
            gap, dtype = (0, np.int32) if name == "eval_episodes" else (np.nan, np.float32)
            rows[name] = np.array([gap] * earlier + [x], dtype)
        self._reached = state, (rows,)
        return state, rows

    def _evaluated(self, evaluator: Evaluator, state: TrainState) -> tuple[TrainState, Metrics]:
        """An evaluation between two compiled chunks."""
        seen = state.replace(envs=None, episodes=None, host_replay=None)
        own = (
            seen.replace(agent=map_nodes(lambda _: None, PerEnv, seen.agent)) if self.mesh else seen
        )
        with preserve_global_state():  # an environment may draw from the global generators
            best, scores = evaluator.play(self.agent, self.env, sharding.local(own))
        if self.mesh is not None:
            best = sharding.place(best, sharding.shardings(best, self.mesh, PartitionSpec()))
        return state.replace(best=best), jax.device_get(scores)

    def _advance(self, state: TrainState, iterations: int) -> tuple[TrainState, Rows]:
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
        return state, joined(parts)

    def run(
        self, key: jax.Array, iterations: int, carried: Carried | None = None
    ) -> tuple[TrainState, Rows]:
        """A whole run, or as much as comes before it fails."""
        with self:
            state, parts = self.start(key, iterations, carried), tuple[Rows, ...]()
            while (left := iterations - int(state.iteration)) and not self.has_failed(state):
                state, rows = self.advance(state, left)
                parts += (rows,)
        return state, joined(parts)

    def reached(self) -> tuple[TrainState | None, Rows]:
        """How far the last `advance` got, in whole iterations, even if it raised.

        The state's arrays are deleted if a compiled program failed after it had consumed them.
        """
        state, parts = self._reached
        return state, joined(parts)

    def _chunk(self, state: TrainState, count: int) -> tuple[TrainState, tuple[Metrics, jax.Array]]:
        inside = self.evaluator if is_compiled(self.agent, self.env, self.evaluator) else None
        return _chunk(self.agent, self.env, state, count, self.mesh, inside)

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


def is_compiled(agent: Agent, env: Env, evaluator: Evaluator | None) -> bool:
    """Whether a whole run, with its evaluations, needs no Python between its iterations."""
    return not (sharding.needs_host(agent, env) or (evaluator and on_host(evaluator.env)))


@partial(jit, static_argnames="mesh", donate_argnames="state")
def _chunk(
    agent: Agent,
    env: Env,
    state: TrainState,
    count: int,
    mesh: Mesh | None,
    evaluator: Evaluator | None = None,
) -> tuple[TrainState, tuple[Metrics, jax.Array]]:
    split, whole = sharding.layout(state), PartitionSpec()
    inputs, specs = (agent, env, state, count, evaluator), (whole, whole, split, whole, whole)
    return sharding.on_shards(chunk, mesh, inputs, specs, (split, whole))


def chunk(
    agent: Agent,
    env: Env,
    state: TrainState,
    count: int,
    evaluator: Evaluator | None = None,
    capacity: int = MAX_CHUNK,
    stops: bool = True,
) -> tuple[TrainState, tuple[Metrics, jax.Array]]:
    """`count` iterations, or if it `stops` up to one that diverges; their rows, and how many.

    `count` is traced, so chunks of every length share one program and one rounding.
    """

    def unfinished(state: TrainState, done: jax.Array) -> jax.Array:
        return (done < count) & (state.divergence.iteration < 0 if stops else True)

    def step(state: TrainState, _: jax.Array) -> tuple[TrainState, Metrics]:
        return iterate(agent, env, state, evaluator)

    state, rows, done = loop(step, state, unfinished, capacity)
    return state, (rows, done)
