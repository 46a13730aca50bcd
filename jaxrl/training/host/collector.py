"""The host collector: Python steps the environments, and one compiled call acts for them all."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef

from jaxrl.agents.agent import Agent
from jaxrl.core import info
from jaxrl.core.records import Obs, Transition, with_leaves
from jaxrl.core.types import Array, Nested
from jaxrl.envs.host.batch import as_bytes
from jaxrl.envs.host.env import HostEnv
from jaxrl.training import collector, iteration
from jaxrl.training.metrics import INFO
from jaxrl.training.state import TrainState


def seeds(key: jax.Array, count: int) -> jax.Array:
    """Unrelated seeds for `count` environments, in the range that every simulator takes."""
    return jax.random.bits(key, (count,), jnp.uint32) >> 1


class HostCollector:
    """A run's live environments, which the first `collect` seeds. Close it to end their workers."""

    def __init__(self, agent: Agent, env: HostEnv) -> None:
        self._agent, self._env = jax.device_put(agent), env
        # Row t + 1 is step t. Row 0 is the step before, for its observation.
        self._slab = np.zeros((agent.rollout_steps + 1, agent.num_envs), env.layout.dtype)
        self._batch, self._seeded = env.open(agent.num_envs), False
        self._reports: list[dict[str, float]] = []  # of the latest rollout's episodes

    def close(self) -> None:
        """Close the environments."""
        self._batch.close()

    def collect(self, state: TrainState) -> tuple[TrainState, Transition, np.ndarray]:
        """As `iteration.collect`. The environment's part of the rollout is in NumPy arrays."""
        batch, env, slab = self._batch, self._env, self._slab
        frame, rows = as_bytes(batch.frame), as_bytes(slab)
        obs = env.observation(batch.frame["obs"])
        flags = batch.frame["terminated"], batch.frame["truncated"]
        noise, carry, fresh = _begin(self._agent, state, obs, flags)
        if not self._seeded:
            batch.reset(np.asarray(fresh).tolist())
            self._seeded = True
        fixed, tree = jax.tree.flatten((self._agent, state.agent, noise))
        seen, seen_tree = jax.tree.flatten((obs, flags))
        act, actions = _actor(tree, seen_tree), []
        rows[0], self._reports = frame, []
        for row in rows[1:]:
            carry, action = act(fixed, carry, seen)
            actions.append(np.asarray(action))  # this waits, so the frame is free to change
            batch.step(actions[-1])
            row[...] = frame
            self._reports += batch.reports.values()
        _, changed, extras = carry
        acted = with_leaves(state.agent, changed)
        acted = with_leaves(acted, _forget(self._agent, acted, *map(np.array, flags)))
        steps = slab[1:]
        fields = [steps[name] for name in ("reward", "terminated", "truncated", "ended")]
        fields += [env.observation(slab["obs"][:-1]), env.observation(steps["next_obs"])]
        # Copies, since on a CPU the update may read them in place while the slab fills again.
        reward, terminated, truncated, ends, obs, next_obs = jax.tree.map(np.array, fields)
        rollout = Transition(
            obs, np.stack(actions), reward, next_obs, terminated, truncated, extras
        )
        return state.replace(agent=acted), rollout, ends

    def scores(self) -> dict[str, np.generic]:
        """The latest rollout's `info`, and its episodes if the environment counts its own."""
        steps = self._slab[1:]
        reported: dict = {
            INFO + name: np.float32(x) for name, x in info.means(self._reports).items()
        }
        if not steps["scored"].any():
            return reported
        over = steps["ended"] & (steps["episode_length"] > 0)
        means = {
            name: np.float32(steps[name][over].mean() if over.any() else np.nan)
            for name in ("episode_return", "episode_length")
        }
        return {**reported, **means, "episodes": np.int32(over.sum())}


def _changes(before: object, after: object) -> dict[int, jax.Array]:
    """The leaves that traced code replaced. Returning the rest would copy them, replay and all."""
    pairs = zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True)
    return {i: new for i, (old, new) in enumerate(pairs) if new is not old}


@jax.jit
def _forget(
    agent: Agent, state: object, terminated: Array, truncated: Array
) -> dict[int, jax.Array]:
    """The changes from forgetting the environments in which no agent goes on."""
    ended = (terminated | truncated).reshape(len(terminated), -1).all(1)
    return _changes(state, agent.forget(state, ended))


def _act(
    agent: Agent,
    state: object,
    noise: Nested,
    time: int | jax.Array,
    obs: Obs,
    flags: tuple[Array, Array],
) -> Any:
    """Forget what the step before ended, then act. A rollout sees to its own last step."""
    leaves, forgotten = jax.tree.leaves(state), _forget(agent, state, *flags)
    state = with_leaves(state, {i: jnp.where(time > 0, x, leaves[i]) for i, x in forgotten.items()})
    return collector.act(agent, state, obs, jax.tree.map(lambda x: x[time], noise))


@jax.jit
def _begin(agent: Agent, state: TrainState, obs: Obs, flags: tuple[Array, Array]) -> Any:
    """A rollout's noise, its first carry, and seeds. `obs` and `flags` only give their shapes."""
    act_key, reset_key = jax.random.split(iteration.keys(state)[0])
    noise = collector.draw(agent, state.agent, act_key, (agent.rollout_steps, agent.num_envs))
    acted, _, extras = _act(agent, state.agent, noise, 0, obs, flags)
    leaves = jax.tree.leaves(state.agent)
    changing = {i: jnp.copy(leaves[i]) for i in _changes(state.agent, acted)}
    extras = jax.tree.map(
        lambda x: jnp.zeros((agent.rollout_steps, *jnp.shape(x)), jnp.result_type(x)), extras
    )
    return noise, (jnp.uint32(0), changing, extras), seeds(reset_key, agent.num_envs)


@functools.lru_cache(maxsize=32)
def _actor(tree: PyTreeDef, seen_tree: PyTreeDef) -> Callable[..., Any]:
    """One step's compiled call. It takes flat lists, which dispatch faster than records."""

    def act(fixed: list[Array], carry: tuple, seen: list[Array]) -> Any:
        (agent, state, noise), (time, changing, extras) = tree.unflatten(fixed), carry
        state = with_leaves(state, changing)
        state, action, extra = _act(agent, state, noise, time, *seen_tree.unflatten(seen))
        leaves = jax.tree.leaves(state)
        extras = jax.tree.map(lambda rows, x: rows.at[time].set(x), extras, extra)
        return (time + 1, {i: leaves[i] for i in changing}, extras), action

    return jax.jit(act, donate_argnames="carry")
