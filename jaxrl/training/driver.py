"""The loop driven from Python, a chunk at a time: for `fit`, and for whatever lives on the host."""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrl.core.protocols import Agent, Env, on_host
from jaxrl.core.records import Metrics, PerEnv
from jaxrl.training import iteration
from jaxrl.training.episodes import Episodes
from jaxrl.training.state import TrainState

MAX_CHUNK = 1024
Rows = dict[str, np.ndarray]

_start = jax.jit(iteration.start)
_start_agent = jax.jit(iteration.start_agent, static_argnames="spec")
_gather = jax.jit(iteration.gather, donate_argnames="state")
_learn = jax.jit(iteration.learn, donate_argnames="state")


def needs_host(agent: Agent, env: Env) -> bool:
    """Whether a run needs Python between its compiled parts."""
    return on_host(env) or getattr(agent, "replay", None) == "host"


class Driver:
    """Advances a run. Use it in a `with` block, which ends any worker processes.

    `agent` and `env` are as `plan` returns them.
    """

    def __init__(self, agent: Any, env: Any) -> None:
        self.agent, self.env = agent, env
        self._replays = getattr(agent, "replay", None) == "host"
        self._collector: Any = None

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
        return _start(self.agent, self.env, key, iterations)

    def resume(self, state: TrainState) -> TrainState:
        """A stored state, ready to go on. A host environment starts new episodes."""
        if not on_host(self.env):
            return state
        from jaxrl.training.collect import forget

        agent = forget(self.agent, state.agent, jnp.ones(self.agent.num_envs, bool))
        return state.replace(agent=agent, episodes=PerEnv(Episodes.start(self.agent.num_envs)))

    def advance(self, state: TrainState, iterations: int) -> tuple[TrainState, Rows]:
        """Up to `iterations` more, with a row of metrics each. It consumes `state`.

        It stops after an iteration that diverges, and after `MAX_CHUNK`.
        """
        iterations = min(iterations, MAX_CHUNK)
        if not needs_host(self.agent, self.env):
            state, rows, done = _chunk(self.agent, self.env, state, iterations)
            rows, done = jax.device_get((rows, done))
            return state, {name: column[:done] for name, column in rows.items()}
        rows = []
        while len(rows) < iterations and not (rows and state.divergence.iteration >= 0):
            state, metrics = self.iterate(state)
            rows.append(jax.device_get(metrics))
        return state, jax.tree.map(lambda *column: np.stack(column), *rows)

    def iterate(self, state: TrainState) -> tuple[TrainState, Metrics]:
        """One iteration whose environments or replay are on the host."""
        replay, state = state.host_replay, state.replace(host_replay=None)
        if self._collector is None:
            state, rollout, ended = _gather(self.agent, self.env, state)
        else:
            state, rollout, ended = self._collector.gather(state)
        if not self._replays:
            return _learn(self.agent, state, rollout, ended)
        from jaxrl.training import host_replay

        return host_replay.learn(self.agent, state.replace(host_replay=replay), rollout, ended)


@partial(jax.jit, donate_argnames="state")
def _chunk(agent: Agent, env: Env, state: TrainState, iterations: Any) -> Any:
    """The trip count is traced, so chunks of every length share one program and one rounding."""
    iterate = jax.jit(iteration.iterate)
    shapes = jax.eval_shape(iterate, agent, env, state)[1]

    def advance(carry: Any) -> Any:
        state, rows, done = carry
        state, metrics = iterate(agent, env, state)
        return (
            state,
            jax.tree.map(lambda column, x: column.at[done].set(x), rows, metrics),
            done + 1,
        )

    def unfinished(carry: Any) -> jax.Array:
        state, _, done = carry
        return (done < iterations) & (state.divergence.iteration < 0)

    rows = jax.tree.map(lambda x: jnp.zeros((MAX_CHUNK, *x.shape), x.dtype), shapes)
    return lax.while_loop(unfinished, advance, (state, rows, 0))
