"""The second half of an iteration, for an agent whose replay is in host memory."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.off_policy import OffPolicy, OffPolicyState
from jaxrl.core.memory import nbytes
from jaxrl.core.records import Batch, Transition
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Array, Metrics
from jaxrl.ops.replay import ReplayBuffer
from jaxrl.training import iteration
from jaxrl.training.compiling import jit
from jaxrl.training.state import TrainState

_TRANSFER = 2**26  # bytes of batches that cross to the device at once


def learn(
    agent: OffPolicy, state: TrainState, rollout: Transition, ended: Array
) -> tuple[TrainState, Metrics]:
    """Store the rollout in `state.host_replay`, in place, and learn from samples of it."""
    replay, state = state.host_replay, state.replace(host_replay=None)
    spec = agent.policy(state.agent).spec
    if replay is None:
        replay = ReplayBuffer.create(spec, agent.slots, agent.num_envs, on_host=True)
    replay, earned = agent.updates_due(replay.add(jax.device_get(rollout)))
    rows, keys, progress, gamma, settings = _draw(agent, state, replay.filled, spec)
    rows, due, gamma = np.asarray(rows), int(earned), np.float32(gamma)
    newest = replay.take(replay.newest(agent.rollout_steps), rollout, agent.n_step, gamma)
    learnt = _observe(state.agent, newest)
    replay = replay.replace(credit=jax.device_get(replay.credit))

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
    state, metrics = _finish(state.replace(agent=learnt), rollout, ended, metrics | settings)
    return state.replace(host_replay=replay), metrics


_finish = jax.jit(iteration.finish)
_observe = jax.jit(lambda state, batch: state.observe(batch))


@partial(jax.jit, static_argnames="spec")
def _draw(agent: OffPolicy, state: TrainState, filled: Array, spec: EnvSpec) -> tuple:
    rows, keys = agent.draw(iteration.keys(state)[1], filled * agent.num_envs)
    progress, gamma = iteration.progress(state), agent.at(state.agent).discount(spec)
    return rows, keys, progress, gamma, agent.logged(state.agent, progress)


@jit
def _learn[State: OffPolicyState](
    agent: OffPolicy[State],
    state: State,
    batches: Batch,
    keys: jax.Array,
    progress: jax.Array,
    due: int,
) -> tuple[State, Metrics]:
    return agent.learn_each(state, lambda batch: batch, batches, keys, progress, jnp.int32(due))
