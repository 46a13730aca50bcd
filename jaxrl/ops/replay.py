"""Experience replay: a ring of whole steps of all environments, on the device or in host memory."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jax.typing import ArrayLike

from jaxrl.core.errors import InputError
from jaxrl.core.records import Batch, Observation, PerEnv, Transition, as_observation
from jaxrl.core.spaces import ArraySpace, Box, Space, map_space
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Array, Scalar
from jaxrl.ops.minibatch import merge_leading, take


def layout(spec: EnvSpec) -> Transition:
    """The shapes of one stored step, with room for all that an observation may carry."""
    team, shaped = spec.team_shape, jax.ShapeDtypeStruct

    def arrays(space: Space, *leading: int) -> Any:
        def one(part: ArraySpace) -> Any:
            wide = isinstance(part, Box) and part.dtype.itemsize > 1
            return shaped((*leading, *part.shape), np.float32 if wide else part.dtype)

        return map_space(one, space)

    flags = shaped(team, bool)
    obs = Observation(
        arrays(spec.observation, *team),
        mask=None if spec.continuous else shaped((*team, spec.action_size), bool),
        state=None if spec.state is None else arrays(spec.state),
        alive=flags if team else None,
    )
    return Transition(obs, arrays(spec.action, *team), shaped(team, np.float32), obs, flags, flags)


class ReplayBuffer(struct.PyTreeNode):
    """A ring of the latest steps of all environments.

    Attributes:
        steps: `[slot, env, (agent), ...]` arrays.
        cursor: The slot to write next, of which `filled` hold data.
        credit: The part of a gradient step that its steps have earned beyond whole ones, as the
            numerator of a fraction. None rounds each iteration's up.
    """

    steps: PerEnv
    cursor: Any
    filled: Any
    credit: Any = None

    @classmethod
    def create(cls, spec: EnvSpec, slots: int, envs: int, *, on_host: bool = False) -> Self:
        """An empty replay. On the host its arrays are NumPy's, and `add` changes them."""
        zeros: Any = np.zeros if on_host else jnp.zeros
        steps = jax.tree.map(lambda x: zeros((slots, envs, *x.shape), x.dtype), layout(spec))
        return cls(PerEnv(steps, axis=1), *(zeros((), np.int32) for _ in range(3)))

    def add(self, rollout: Transition) -> Self:
        """Write a rollout over the oldest slots. Its length must divide the number of slots."""
        slots, length = len(self.steps.value.reward), len(rollout.reward)
        if slots % length or rollout.reward.shape[1:] != self.steps.value.reward.shape[1:]:
            raise InputError(
                f"A rollout with rewards of shape {rollout.reward.shape} does not fit a replay of "
                f"{self.steps.value.reward.shape}. Collect rollout_steps of num_envs environments."
            )

        def write(stored: Array, new: Array | None) -> Array:
            if new is None:
                return stored
            if stored.dtype.itemsize == 1 and stored.dtype != bool and new.dtype.kind == "f":
                raise InputError(f"The spec declares {stored.dtype}, but the data is {new.dtype}.")
            return _written(stored, new, self.cursor)

        steps = jax.tree.map(write, self.steps.value, _plain(rollout))
        steps = _cut_at_gap(steps, (self.cursor - 1) % slots, self.cursor)
        filled = (self.filled + length).clip(max=slots)
        cursor = (self.cursor + length) % slots
        return self.replace(steps=PerEnv(steps, axis=1), cursor=cursor, filled=filled)

    def newest(self, length: int) -> Array:
        """The rows, for `take`, of the last rollout that was added, which had `length` steps."""
        slots, envs = self.steps.value.reward.shape[:2]
        return (self.cursor - length) % slots * envs + np.arange(length * envs, dtype=np.int32)

    def sample(
        self, key: jax.Array, size: int, like: Transition, n: int = 1, gamma: Scalar = 1.0
    ) -> Batch:
        """`take` for `size` steps drawn uniformly, with replacement."""
        rows = jax.random.randint(key, (size,), 0, self.filled * self.steps.value.reward.shape[1])
        on_host = isinstance(self.steps.value.reward, np.ndarray)
        return self.take(np.asarray(rows) if on_host else rows, like, n, gamma)

    def take(self, rows: Array, like: Transition, n: int = 1, gamma: Scalar = 1.0) -> Batch:
        """Steps by `slot * envs + env`, with the parts that the rollout `like` has.

        Each is merged with those after it, `n` in all, up to any agent's end or the newest step.
        The reward is their discounted sum, and `discount` weighs the value after them.
        """
        kept = jax.tree.map(
            lambda stored, given: None if given is None else stored, self.steps.value, _plain(like)
        )
        steps, (slots, envs) = merge_leading(kept), kept.reward.shape[:2]
        last, reward, discount = rows, _rows(steps.reward, rows), gamma * np.ones(rows.shape, "f")
        for _ in range(min(n, slots) - 1):
            ended = _rows(steps.terminated, last) | _rows(steps.truncated, last)
            newest = last // envs == (self.cursor - 1) % slots
            more = ~ended.reshape(*rows.shape, -1).any(-1) & ~newest
            last = (last + more * envs) % (slots * envs)
            weight = (more * discount).reshape(*rows.shape, *[1] * (reward.ndim - rows.ndim))
            reward = reward + weight * _rows(steps.reward, last)
            discount = discount * (more * gamma + ~more).astype(discount.dtype)
        obs, action = _rows((steps.obs, steps.action), rows)
        next_obs, terminated, truncated = _rows(
            (steps.next_obs, steps.terminated, steps.truncated), last
        )
        return Batch.of(Transition(obs, action, reward, next_obs, terminated, truncated), discount)


def _cut_at_gap(steps: Transition, slot: ArrayLike, following: ArrayLike) -> Transition:
    """`steps`, truncated in `slot` for the environments that do not go on from there.

    A resumed host environment starts new episodes, which no n-step target may reach into.
    """
    before, after = _rows(steps.next_obs.value, slot), _rows(steps.obs.value, following)
    truncated = _rows(steps.truncated, slot)
    for a, b in zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True):
        truncated = truncated | (a != b).reshape(*truncated.shape, -1).any(-1)
    return steps.replace(truncated=_written(steps.truncated, truncated[None], slot))


def _written(stored: Array, new: Array, slot: ArrayLike) -> Array:
    if isinstance(stored, np.ndarray):
        stored[slot : slot + len(new)] = new
        return stored
    return lax.dynamic_update_slice_in_dim(stored, new.astype(stored.dtype), slot, 0)


def _rows[Tree](tree: Tree, rows: Array) -> Tree:
    return jax.tree.map(
        lambda x: x.take(rows, axis=0) if isinstance(x, np.ndarray) else take(x, rows), tree
    )


def _plain(steps: Transition) -> Transition:
    obs, next_obs = as_observation(steps.obs), as_observation(steps.next_obs)
    return steps.replace(obs=obs, next_obs=next_obs, extras=None, info=None)
