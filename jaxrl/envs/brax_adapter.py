"""Brax environments behind our protocol."""

import contextlib
import importlib.metadata
import operator
from collections.abc import Iterator, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.core.checks import as_count
from jaxrl.core.errors import InputError, JaxrlError, nearest
from jaxrl.core.info import arrays
from jaxrl.core.records import Observation, TimeStep, as_observation
from jaxrl.core.spaces import Box, Dict
from jaxrl.core.spec import EnvSpec
from jaxrl.core.static import Static
from jaxrl.core.types import ArrayLike
from jaxrl.envs.extras import import_extra

_EPISODE_LENGTH = 1000  # Brax's own default
_CRITIC_ONLY = "privileged_state"  # Brax's name for what a policy must not see


class BraxEnv(struct.PyTreeNode):
    """A Brax environment with a time limit. Its state is Brax's, and the steps so far.

    Attributes:
        parameters: Fields of its physical model that have other values, such as "gravity".
    """

    env: Static = struct.field(pytree_node=False)
    spec: EnvSpec = struct.field(pytree_node=False)
    episode_length: int = struct.field(pytree_node=False)
    parameters: dict[str, Any] = struct.field(default_factory=dict)

    _MODEL = "sys"  # the attribute that holds the physical model

    @classmethod
    def of(cls, env: Any, episode_length: int) -> Self:
        """`env`, which has no wrappers for batches or episodes."""
        action, length = Box(-1, 1, (env.action_size,)), as_count("episode_length", episode_length)
        obs = as_observation(_observation(jax.eval_shape(env.reset, jax.random.key(0)).obs))
        state = None if obs.state is None else _space(obs.state)
        spec = EnvSpec(_space(obs.value), action, state=state, time_limit=length)
        adapted, key = cls(Static(env), spec, length), jax.random.key(0)
        try:
            jax.eval_shape(
                lambda: adapted.step(key, adapted.reset(key)[0], jnp.zeros(action.shape))
            )
        except TypeError as error:  # Brax's fluids call jnp.clip in a way that JAX has dropped
            raise InputError(
                f"{type(env).__name__} cannot step with JAX {jax.__version__}: {error}"
            ) from error
        return adapted

    def with_parameters(self, **values: ArrayLike) -> Self:
        """A copy whose physical model has `values`. A number serves for each entry of a field."""
        model, shaped = getattr(self.env.unwrapped, self._MODEL), {}
        for name, value in values.items():
            try:
                own = operator.attrgetter(name)(model)
            except AttributeError:
                hint = nearest(name, list(vars(model)))
                raise InputError(f"The model has no parameter {name!r}. {hint}") from None
            shaped[name] = jnp.broadcast_to(jnp.asarray(value, own.dtype), own.shape)
        return self.replace(parameters=self.parameters | shaped)

    @contextlib.contextmanager
    def _simulator(self) -> Iterator[Any]:
        """The environment, with `parameters` in its model meanwhile."""
        if not self.parameters:
            yield self.env
            return
        inner = self.env.unwrapped
        model = getattr(inner, self._MODEL)
        setattr(inner, self._MODEL, model.tree_replace(self.parameters))
        try:
            yield self.env
        finally:
            setattr(inner, self._MODEL, model)

    @jax.jit  # physics is slow to trace, and a run asks for its shapes several times
    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        """The state and observation that start an episode."""
        with self._simulator() as env:
            physics = env.reset(key)
        return (physics, jnp.int32(0)), _observation(physics.obs)

    @jax.jit
    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        """One step. Brax's `done` is termination, and the time limit is truncation."""
        physics, time = jax.tree.map(jnp.asarray, state)  # a copy: Brax changes dicts in place
        with self._simulator() as env:
            physics, time = env.step(physics, action), time + 1
        flags = jnp.asarray(physics.done, bool), time >= self.episode_length
        obs, info = _observation(physics.obs), arrays(physics.metrics)
        return (physics, time), TimeStep(obs, physics.reward, *flags, info)

    def render(self, state: Any) -> np.ndarray:
        """MuJoCo's picture of `state`, as `[row, column, 3]` bytes. It needs OpenGL."""
        return self.env.render([state[0].pipeline_state])[0]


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
    with _blaming_mujoco(type(env).__name__):
        return BraxEnv.of(env, own_length if episode_length is None else episode_length)


def make_brax(name: str, /, episode_length: int | None = None, **arguments: object) -> BraxEnv:
    """Brax's environment `name`, given its constructor's `arguments`."""
    registry = _brax()._envs
    if name not in registry:
        raise InputError(f"Unknown Brax environment {name!r}. {nearest(name, registry)}")
    with _blaming_mujoco(name), jax.ensure_compile_time_eval():
        env = registry[name](**arguments)
    return from_brax(env, episode_length=episode_length)


def _brax() -> Any:
    return import_extra("brax.envs", "brax")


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
