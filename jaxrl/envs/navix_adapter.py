"""Navix's grid worlds behind our protocol."""

from typing import Any

import jax
import numpy as np
from flax import struct

from jaxrl.core.errors import InputError, check_choice, nearest
from jaxrl.core.records import TimeStep
from jaxrl.core.spaces import Box, Discrete
from jaxrl.core.spec import EnvSpec
from jaxrl.core.static import Static
from jaxrl.envs.extras import import_extra

_VIEWS = [x + view for x in ("symbolic", "categorical", "rgb") for view in ("", "_first_person")]


class NavixEnv(struct.PyTreeNode):
    """A Navix environment. Its state is Navix's `Timestep`.

    Attributes:
        draws: Whether observations are pictures. Only then does a state keep its drawn tiles,
            which are most of its bytes.
    """

    env: Static = struct.field(pytree_node=False)
    spec: EnvSpec = struct.field(pytree_node=False)
    draws: bool = struct.field(pytree_node=False)

    def reset(self, key: jax.Array) -> tuple[Any, jax.Array]:
        timestep = self.env.reset(key)
        return self._kept(timestep), timestep.observation

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        """One step. `info["is_success"]` is a termination that paid."""
        timestep = self.env.step(_with_tiles(state), action)
        obs, reward, terminated = timestep.observation, timestep.reward, timestep.is_termination()
        info = {"is_success": terminated & (reward > 0)}
        result = TimeStep(obs, reward, terminated, timestep.is_truncation(), info)
        return self._kept(timestep), result

    def render(self, state: Any) -> np.ndarray:
        """The whole grid, as `[row, column, 3]` bytes."""
        return np.asarray(_picture(state))

    def _kept(self, timestep: Any) -> Any:
        return (
            timestep if self.draws else timestep.replace(state=timestep.state.replace(cache=None))
        )


def _with_tiles(timestep: Any) -> Any:
    if (state := timestep.state).cache is not None:
        return timestep
    cache = _navix().rendering.cache.RenderingCache.init(state.grid)
    return timestep.replace(state=state.replace(cache=cache))


@jax.jit
def _picture(timestep: Any) -> jax.Array:
    return _navix().observations.rgb(_with_tiles(timestep).state)


def from_navix(env: Any) -> NavixEnv:
    """Adapt a Navix environment, as `navix.make` makes it."""
    navix = _navix()
    if not isinstance(env, navix.Environment):
        raise InputError(f"env must be a Navix environment; got {type(env).__name__}.")
    env, views = env.replace(disable_autoreset=True), navix.observations
    obs, space = jax.eval_shape(env.reset, jax.random.key(0)).observation, env.observation_space
    with jax.ensure_compile_time_eval():
        observation = Box(space.minimum, space.maximum, obs.shape, obs.dtype)
        spec = EnvSpec(observation, Discrete(env.action_space.n), time_limit=env.max_steps)
    codes = [getattr(views, name) for name in _VIEWS if not name.startswith("rgb")]
    return NavixEnv(Static(env), spec, env.observation_fn not in codes)


def make_navix(name: str, /, **options: Any) -> NavixEnv:
    """Navix's `name`. `options` are its constructor's, and `observation_fn` may be a name."""
    navix = _navix()
    if name not in (known := navix.registry()):
        raise InputError(f"Unknown Navix environment {name!r}. {nearest(name, known)}")
    if isinstance(view := options.get("observation_fn"), str):
        check_choice("observation_fn", view, _VIEWS)
        options["observation_fn"] = getattr(navix.observations, view)
    with jax.ensure_compile_time_eval():
        env = navix.make(name, **options)
    return from_navix(env)


def _navix() -> Any:
    return import_extra("navix", "navix")
