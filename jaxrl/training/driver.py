"""The loop driven from Python, a chunk at a time: for `fit`, and for whatever lives on the host."""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

from jaxrl.core.protocols import Agent, Env, on_host
from jaxrl.core.records import Metrics, PerEnv, Transition
from jaxrl.ops.rows import loop
from jaxrl.training import iteration, sharding
from jaxrl.training.episodes import Episodes, with_gaps
from jaxrl.training.interrupts import uninterrupted
from jaxrl.training.programs import program
from jaxrl.training.sharding import needs_host
from jaxrl.training.state import Origin, Run, TrainState

MAX_CHUNK = 1024
Rows = dict[str, np.ndarray]
type Ended = jax.Array | np.ndarray

# Its own jit keeps an environment's constants from becoming inputs of a sharded program.
iterate = program(iteration.iterate, static_argnames="axis_name")
_start_agent = program(iteration.start_agent, static_argnames="spec")
_gather = program(iteration.gather)  # not donated: the state must outlive a failed iteration
_learn = program(iteration.learn, donate_argnames="state")


@partial(program, static_argnames="mesh")
def start(agent: Agent, env: Env, key: jax.Array, iterations: Any, mesh: Mesh | None) -> TrainState:
    """The state of a run on a device environment. On a mesh, each device builds its own share."""
    state = iteration.start(agent, env, key, iterations)
    if mesh is None:
        return state
    return lax.with_sharding_constraint(state, sharding.shardings(state, mesh))


def result(agent: Agent, env: Env, state: TrainState, metrics: Any, iterations: int) -> Run:
    """The run that ended in `state` after `iterations`."""
    steps = iterations * agent.num_envs * agent.rollout_steps
    policy = sharding.local(agent.policy(state.agent))
    return Run(policy, state, sharding.local(metrics), steps, Origin(agent, env))


class Driver:
    """Advances a run. Use it in a `with` block, which ends any worker processes.

    `agent` and `env` are as `plan` returns them for this `mesh`.
    """

    def __init__(self, agent: Any, env: Any, mesh: Any = None) -> None:
        self.agent, self.env, self.mesh = agent, env, sharding.as_mesh(mesh)
        self._replays = getattr(agent, "replay", None) == "host"
        self._collector: Any = None
        self._reached: tuple[TrainState | None, tuple[Rows, ...]] = None, ()

    def __enter__(self) -> Self:
        if on_host(self.env):
            from jaxrl.training.host_collect import HostCollector

            self._collector = HostCollector(self.agent, self.env)
        return self

    def __exit__(self, *_: object) -> None:
        if self._collector is not None:
            self._collector.close()

    def start(self, key: jax.Array, iterations: int) -> TrainState:
        """The state before the first of `iterations`."""
        if on_host(self.env):
            return _start_agent(self.agent, self.env.spec, key, iterations)
        return start(self.agent, self.env, key, iterations, self.mesh)

    def resume(self, state: TrainState) -> TrainState:
        """A stored state, ready to go on. A host environment starts new episodes."""
        if not on_host(self.env):
            return state if self.mesh is None else sharding.place(state, self.mesh)
        from jaxrl.training.collect import forget

        agent = forget(self.agent, state.agent, jnp.ones(self.agent.num_envs, bool))
        return state.replace(agent=agent, episodes=PerEnv(Episodes.start(self.agent.num_envs)))

    def advance(self, state: TrainState, iterations: int) -> tuple[TrainState, Rows]:
        """Up to `iterations` more, with a row of metrics each. It consumes `state`.

        It stops after an iteration that diverges, and after `MAX_CHUNK`.
        """
        iterations = min(iterations, MAX_CHUNK)
        self._reached = state, ()
        if not needs_host(self.agent, self.env):
            with uninterrupted():
                state, outputs = _chunk(self.agent, self.env, state, iterations, self.mesh)
                rows, done = jax.device_get(outputs)
                rows = with_gaps({name: column[:done] for name, column in rows.items()})
                self._reached = state, (rows,)
            return state, rows
        parts: tuple[Rows, ...] = ()
        while len(parts) < iterations and not (parts and state.divergence.iteration >= 0):
            gathered = self._gather(state)
            with uninterrupted():
                state, metrics = self._learn(*gathered)
                row = with_gaps(jax.device_get(metrics))
                parts += (jax.tree.map(lambda x: np.asarray(x)[None], row),)
                self._reached = state, parts
        return state, _joined(parts)

    def reached(self) -> tuple[TrainState | None, Rows]:
        """How far the last `advance` got, in whole iterations, even if it raised.

        The state's arrays are deleted if a compiled program failed after it had consumed them.
        """
        state, parts = self._reached
        return state, _joined(parts) if parts else {}

    def _gather(self, state: TrainState) -> tuple[TrainState, Transition, Ended]:
        replay, state = state.host_replay, state.replace(host_replay=None)
        if self._collector is None:
            state, rollout, ended = _gather(self.agent, self.env, state)
        else:
            state, rollout, ended = self._collector.gather(state)
        return state.replace(host_replay=replay), rollout, ended

    def _learn(
        self, state: TrainState, rollout: Transition, ended: Ended
    ) -> tuple[TrainState, Metrics]:
        if self._replays:
            from jaxrl.training import host_replay

            # A failure changes the replay only in the slots that the next rollout overwrites.
            state, metrics = host_replay.learn(self.agent, state, rollout, ended)
        else:
            state, metrics = _learn(self.agent, state, rollout, ended)
        return state, metrics if self._collector is None else metrics | self._collector.scores()


def _joined(parts: tuple[Rows, ...]) -> Rows:
    return jax.tree.map(lambda *column: np.concatenate(column), *parts)


@partial(program, static_argnames="mesh", donate_argnames="state")
def _chunk(agent: Agent, env: Env, state: TrainState, iterations: Any, mesh: Mesh | None) -> Any:
    return sharding.spread(_advance, mesh, state, agent, env, iterations)


def _advance(state: TrainState, agent: Agent, env: Env, iterations: Any, axis_name: Any) -> Any:
    """The trip count is traced, so chunks of every length share one program and one rounding."""
    state, rows, done = loop(
        lambda state, _: iterate(agent, env, state, axis_name),
        state,
        lambda state, done: (done < iterations) & (state.divergence.iteration < 0),
        MAX_CHUNK,
    )
    return state, (rows, done)
