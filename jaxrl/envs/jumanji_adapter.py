"""Jumanji's environments behind our protocol."""

import copy
import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.core.codec import MASK
from jaxrl.core.errors import InputError, nearest
from jaxrl.core.info import arrays
from jaxrl.core.records import Observation, TimeStep
from jaxrl.core.spaces import ArraySpace, Box, Dict, Discrete, MultiDiscrete, Space
from jaxrl.core.spec import EnvSpec
from jaxrl.core.static import Static
from jaxrl.envs.extras import import_extra
from jaxrl.envs.pictures import pixels_of

_OWN_VIEWS = "agents_view"  # the observation of a game whose agents each see for themselves


class JumanjiEnv(struct.PyTreeNode):
    """A Jumanji environment. Its state is Jumanji's.

    Attributes:
        joint: If its mask is over combinations of an action's entries, their numbers of choices.
            Our action is then the index of a combination.
    """

    env: Static = struct.field(pytree_node=False)
    spec: EnvSpec = struct.field(pytree_node=False)
    joint: tuple[int, ...] = struct.field(pytree_node=False)

    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        state, timestep = self.env.reset(jax.random.key_data(key))
        return state, self._observation(timestep.observation)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        """One step. `info` is its `extras`, and one agent gets the sum of several rewards."""
        if self.joint:
            action = jnp.stack(jnp.unravel_index(action, self.joint))
        action = action.astype(self.env.action_spec.dtype)
        later, timestep = self.env.step(state, action)
        terminated = ended = timestep.last()
        if self.spec.time_limit is not None:
            # Most report their time limit as a termination, so ask one that has none.
            endless = copy.copy(self.env.wrapped)
            endless.time_limit = 2**31 - 1
            terminated = ended & endless.step(state, action)[1].last()
        reward = timestep.reward if self.spec.agents else timestep.reward.sum()
        obs, info = self._observation(timestep.observation), arrays(timestep.extras)
        return later, TimeStep(obs, reward, terminated, ended & ~terminated, info)

    def render(self, state: Any) -> np.ndarray:
        """Its viewer's picture of `state`, as `[row, column, 3]` bytes."""
        animation = self.env.animate([state, state])
        animation._draw_frame(next(animation.new_frame_seq()))
        animation._draw_was_started = True  # or it warns that it was never shown
        return pixels_of(animation._fig)

    def _observation(self, given: object) -> Observation:
        value, mask = _split(given)
        shape = (*self.spec.team_shape, self.spec.action_size)
        return Observation(value, None if mask is None else mask.reshape(shape))


def from_jumanji(env: Any) -> JumanjiEnv:
    """Adapt a Jumanji environment that has no wrappers, as `jumanji.make` makes it."""
    suite = _jumanji()
    if not isinstance(env, suite.Environment) or env.unwrapped is not env:
        raise InputError(
            f"env must be a Jumanji environment without wrappers; got {type(env).__name__}."
        )
    value, mask = _split(jax.eval_shape(env.reset, jax.random.PRNGKey(0))[1].observation)
    joint, agents = (), ()
    with jax.ensure_compile_time_eval():
        action = _action(env.action_spec)
    if isinstance(action, MultiDiscrete) and not isinstance(value, dict):
        agents = tuple(f"agent_{i}" for i in range(len(action.sizes)))  # type: ignore[assignment]
        action, value = Discrete(action.sizes[0]), value.update(shape=value.shape[1:])
    elif isinstance(action, MultiDiscrete) and mask is not None and mask.shape == action.sizes:
        action, joint = Discrete(math.prod(action.sizes)), action.sizes  # type: ignore[assignment]
    elif isinstance(action, MultiDiscrete) and mask is not None:
        action = MultiDiscrete([mask.shape[1]] * mask.shape[0])  # MultiCVRP declares one too many
    limit = getattr(env, "time_limit", None)
    spec = EnvSpec(_space(value), action, agents=agents, cooperative=bool(agents), time_limit=limit)
    return JumanjiEnv(Static(env), spec, joint)


def make_jumanji(name: str, /, **options: object) -> JumanjiEnv:
    """Jumanji's `name`. `options` are its constructor's."""
    suite = _jumanji()
    if name not in (known := sorted(suite.registered_environments())):
        raise InputError(f"Unknown Jumanji environment {name!r}. {nearest(name, known)}")
    if name.startswith("Sokoban") and "generator" not in options:
        raise InputError(
            f"{name} downloads its levels, so build it with jumanji.make, and pass that to "
            "jaxrl.envs.from_jumanji."
        )
    with jax.ensure_compile_time_eval():
        env = suite.make(name, **options)
    return from_jumanji(env)


def _split(observation: object) -> tuple[Any, Any]:
    """What the networks see, and the mask or None."""
    parts = _as_dicts(observation)
    mask = parts.pop(MASK, None)
    return parts.get(_OWN_VIEWS, parts), mask


def _as_dicts(record: Any) -> Any:
    if not (hasattr(record, "_asdict") or dataclasses.is_dataclass(record)):
        return record
    parts = record._asdict() if hasattr(record, "_asdict") else vars(record)
    return {name: _as_dicts(part) for name, part in parts.items()}


def _space(value: Any) -> Space:
    if isinstance(value, dict):
        return Dict({name: _space(part) for name, part in value.items()})
    return (
        Box(0, 1, value.shape, bool) if value.dtype == bool else Box(-np.inf, np.inf, value.shape)
    )


def _action(spec: Any) -> ArraySpace:
    if jnp.issubdtype(spec.dtype, jnp.floating):
        return Box(spec.minimum, spec.maximum, spec.shape)
    low, high = (np.broadcast_to(x, spec.shape) for x in (spec.minimum, spec.maximum))
    return MultiDiscrete(high - low + 1, low) if spec.shape else Discrete(high - low + 1, int(low))


def _jumanji() -> Any:
    return import_extra("jumanji", "jumanji")
