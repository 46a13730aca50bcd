"""The second half of an iteration, for an agent whose replay is in host memory."""

from typing import Any

import jax
import numpy as np

from jaxrl.core.memory import nbytes
from jaxrl.core.records import Metrics, Transition
from jaxrl.ops.replay import Replay
from jaxrl.training import iteration
from jaxrl.training.programs import program
from jaxrl.training.state import TrainState

_TRANSFER = 2**26  # bytes of batches that cross to the device at once


def learn(
    agent: Any, state: TrainState, rollout: Transition, ended: Any
) -> tuple[TrainState, Metrics]:
    """Store the rollout in `state.host_replay`, in place, and learn from samples of it."""
    replay, state = state.host_replay, state.replace(host_replay=None)
    if replay is None:
        replay = Replay.create(state.agent.actor.spec, agent.slots, agent.num_envs, on_host=True)
    replay = replay.add(jax.device_get(rollout))
    rows, keys, progress = _draw(agent, state, replay.filled)
    learnt, due = agent.updates_due(state.agent, replay.filled)
    rows, due, gamma = np.asarray(rows), int(due), np.float32(agent.discount(learnt.actor.spec))

    # As many batches a call as fit the transfer, and the same number in every call.
    fit = _TRANSFER * ended.size // (nbytes(rollout) * agent.batch_size)
    group = max(n for n in range(1, len(rows) + 1) if len(rows) % n == 0 and n <= max(fit, 1))
    parts = []
    for start in range(0, max(due, 1), group):
        batches = replay.take(rows[start : start + group], rollout, agent.n_step, gamma)
        learnt, metrics = _learn(
            agent, learnt, batches, keys[start : start + group], progress, due - start
        )
        parts.append(jax.device_get(metrics))
    weights = [max(part["updates"], 1) for part in parts]
    metrics = jax.tree.map(lambda *part: np.float32(np.average(part, weights=weights)), *parts)
    metrics["updates"] = np.float32(due)
    state, metrics = _finish(state.replace(agent=learnt), rollout, ended, metrics)
    return state.replace(host_replay=replay), metrics


_finish = jax.jit(iteration.finish)


@jax.jit
def _draw(agent: Any, state: TrainState, filled: Any) -> Any:
    return *agent.draw(iteration.keys(state)[1], filled * agent.num_envs), iteration.progress(state)


@program
def _learn(agent: Any, state: Any, batches: Transition, keys: Any, progress: Any, due: int) -> Any:
    return agent.learn_each(state, lambda batch: batch, batches, keys, progress, due)
