"""Brax environments behind our protocol."""

import contextlib
import importlib.metadata
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.core.checks import as_count
from jaxrl.core.errors import InputError, JaxrlError, nearest
from jaxrl.core.records import Observation, TimeStep, as_observation
from jaxrl.core.spaces import Box, Dict
from jaxrl.core.spec import EnvSpec
from jaxrl.core.static import Static

_EPISODE_LENGTH = 1000  # Brax's own default
_CRITIC_ONLY = "privileged_state"  # Brax's name for what a policy must not see


class BraxEnv(struct.PyTreeNode):
    """A Brax environment with a time limit. Its state is Brax's, and the steps so far."""

    env: Static = struct.field(pytree_node=False)
    spec: EnvSpec = struct.field(pytree_node=False)
    episode_length: int = struct.field(pytree_node=False)
    name: str | None = struct.field(pytree_node=False, default=None)
    _options: tuple[tuple[str, Any], ...] = struct.field(pytree_node=False, default=())

    @property
    def options(self) -> dict[str, Any]:
        """What `make` was given beside the name."""
        return dict(self._options)

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        """The state and observation that start an episode."""
        physics = self.env.reset(key)
        return (physics, jnp.int32(0)), _observation(physics.obs)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        """One step. Brax's `done` is termination, and the time limit is truncation."""
        physics, time = jax.tree.map(jnp.asarray, state)  # a copy: Brax changes dicts in place
        physics, time = self.env.step(physics, action), time + 1
        flags = jnp.asarray(physics.done, bool), time >= self.episode_length
        return (physics, time), TimeStep(_observation(physics.obs), physics.reward, *flags)


def from_brax(env: Any, *, episode_length: int | None = None) -> BraxEnv:
    """Adapt a Brax environment. Actions are in [-1, 1], and "privileged_state" goes to the critic.

    Brax's wrappers for batching, resetting and time limits are taken off: jaxrl does their work.

    Args:
        episode_length: The time limit. By default the one that `env` has, or else 1000.
    """
    if not all(hasattr(env, name) for name in ("reset", "step", "action_size")):
        raise InputError(
            f"env must be a Brax environment, as brax.envs.get_environment makes; got {env!r}."
        )
    env, own_length = _unwrap(env)
    length = as_count("episode_length", own_length if episode_length is None else episode_length)
    with _blaming_mujoco(type(env).__name__):
        physics = jax.eval_shape(env.reset, jax.random.key(0))
        obs = as_observation(_observation(physics.obs))
        try:
            jax.eval_shape(env.step, physics, np.zeros(env.action_size, np.float32))
        except TypeError as error:  # Brax's fluids call jnp.clip in a way that JAX has dropped
            raise InputError(
                f"Brax's {type(env).__name__} cannot step with JAX {jax.__version__}: {error}"
            ) from error
    state = None if obs.state is None else _space(obs.state)
    spec = EnvSpec(
        _space(obs.value), Box(-1, 1, (env.action_size,)), state=state, time_limit=length
    )
    return BraxEnv(Static(env), spec, length)


def make_brax(name: str, /, **options: Any) -> BraxEnv:
    """Brax's environment `name`. `options` are `episode_length` and its constructor's arguments."""
    registry = _brax()._envs
    if name not in registry:
        raise InputError(f"Unknown Brax environment {name!r}. {nearest(name, registry)}")
    arguments = {option: value for option, value in options.items() if option != "episode_length"}
    with _blaming_mujoco(name), jax.ensure_compile_time_eval():
        env = registry[name](**arguments)
    listed = sorted((k, tuple(v) if isinstance(v, list) else v) for k, v in options.items())
    adapted = from_brax(env, episode_length=options.get("episode_length"))
    return adapted.replace(name=f"brax:{name}", _options=tuple(listed))


def _brax() -> Any:
    try:
        from brax import envs
    except ModuleNotFoundError as error:
        raise JaxrlError(f"{error}. In jaxrl's folder, run: pip install '.[brax]'") from error
    return envs


@contextlib.contextmanager
def _blaming_mujoco(name: str) -> Iterator[None]:
    """Brax reads fields that MuJoCo 4 has dropped, though not in every environment."""
    try:
        yield
    except AttributeError as error:
        version = importlib.metadata.version("mujoco")
        if int(version.partition(".")[0]) < 4:
            raise
        raise JaxrlError(
            f"Brax's {name} needs MuJoCo below 4, and {version} is installed ({error}). "
            "Run: pip install 'mujoco<4' 'mujoco-mjx<4'"
        ) from error


def _unwrap(env: Any) -> tuple[Any, int]:
    """`env` without Brax's training wrappers, and its time limit."""
    training, length = _brax().training, _EPISODE_LENGTH
    spare = training.AutoResetWrapper, training.EpisodeWrapper, training.VmapWrapper
    while type(env) in (*spare, training.EvalWrapper):
        if type(env) is training.EpisodeWrapper:
            if env.action_repeat != 1:
                raise InputError(
                    f"action_repeat must be 1; got {env.action_repeat}. To act less often, raise "
                    "the environment's n_frames."
                )
            length = env.episode_length
        env = env.env
    inner = env
    while inner is not None:
        if isinstance(inner, (*spare, training.DomainRandomizationVmapWrapper)):
            raise InputError(
                f"Brax's {type(inner).__name__} cannot be taken off this environment, and jaxrl "
                "batches, resets and times episodes itself. Put your own wrappers straight on "
                "brax.envs.get_environment(name), and pass episode_length to from_brax."
            )
        inner = vars(inner).get("env")
    return env, length


def _observation(obs: Any) -> Any:
    if not (isinstance(obs, Mapping) and _CRITIC_ONLY in obs):
        return obs
    seen = {name: part for name, part in obs.items() if name != _CRITIC_ONLY}
    return Observation(seen, state=obs[_CRITIC_ONLY])


def _space(obs: Any) -> Box | Dict:
    if isinstance(obs, Mapping):
        return Dict({name: _space(part) for name, part in obs.items()})
    return Box(-np.inf, np.inf, obs.shape)
