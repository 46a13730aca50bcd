"""Parallel device environments, with dtypes, shapes and agents' presence settled."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import DTypeLike

from jaxrl.core.checks import as_array
from jaxrl.core.errors import InputError
from jaxrl.core.info import entries
from jaxrl.core.protocols import Env
from jaxrl.core.records import Obs, Observation, TimeStep, as_observation
from jaxrl.core.spaces import ArraySpace, Box, Space, map_space
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics
from jaxrl.models.encoding import example


class EnvState(struct.PyTreeNode):
    """Each environment's state, and the observation to act on."""

    state: Any
    obs: Any


def reset(env: Env, keys: jax.Array) -> EnvState:
    """A new episode for each key, in the types that stepping will keep."""

    def one(key: jax.Array) -> EnvState:
        state, obs = env.reset(key)
        current = EnvState(_as_state(state), _conform_obs(env.spec, obs))
        action = example(env.spec.action, env.spec.team_shape)
        later, _, _ = jax.eval_shape(partial(_step, env), key, current, action)
        if as_observation(later.obs).alive is not None:
            present = jnp.ones(env.spec.team_shape, bool)
            current = current.replace(obs=as_observation(current.obs).replace(alive=present))
        first: Any = jax.tree.structure(current)
        if first != (then := jax.tree.structure(later)):
            raise InputError(
                "The environment's reset and step must return states and observations of one "
                f"structure; got {first} and {then}."
            )
        # Many environments reset to an integer 0 and step to floats.
        return jax.tree.map(_promote, current, later)

    return jax.vmap(one)(keys)


def step(
    env: Env, keys: jax.Array, envs: EnvState, action: jax.Array
) -> tuple[EnvState, TimeStep, jax.Array]:
    """Step without resetting: the environments, what they report, and whose episodes ended."""
    later, timestep, ended = jax.vmap(partial(_step, env))(keys, envs, action)
    return jax.tree.map(_promote, later, envs), timestep, ended


def _promote(x: jax.Array, other: jax.Array) -> jax.Array:
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        return x
    return jnp.broadcast_to(x, other.shape).astype(jnp.promote_types(x.dtype, other.dtype))


def _step(
    env: Env, key: jax.Array, current: EnvState, action: jax.Array
) -> tuple[EnvState, TimeStep, jax.Array]:
    match returned := env.step(key, current.state, action):
        case (state, TimeStep() as result):
            pass
        case _:
            got = [type(x).__name__ for x in returned] if isinstance(returned, tuple) else returned
            raise InputError(f"step must return (state, jaxrl.TimeStep); got {got}.")
    team = env.spec.team_shape
    obs = successor = _conform_obs(env.spec, result.obs)
    reward = _per_agent("reward", result.reward, team, jnp.float32)
    terminated = _per_agent("terminated", result.terminated, team, bool)
    truncated = _per_agent("truncated", result.truncated, team, bool)
    if team and (jnp.ndim(result.terminated) or jnp.ndim(result.truncated)):
        alive = as_observation(current.obs).alive
        alive = jnp.ones(team, bool) if alive is None else alive
        reward, terminated = jnp.where(alive, reward, 0), terminated | ~alive
        successor = _with_present(obs, ~terminated)
        obs = _with_present(obs, ~(terminated | truncated))
    ended = jnp.all(terminated | truncated)
    timestep = TimeStep(successor, reward, terminated, truncated, _info(result.info, team))
    return EnvState(_as_state(state), obs), timestep, ended


def _info(info: object, team: tuple[int, ...]) -> Metrics:
    if not isinstance(info, Mapping | None):
        raise InputError(f"TimeStep.info must be a dict of numbers; got {type(info).__name__}.")
    return {
        name: _per_agent(
            f"info[{name!r}]", as_array(f"info[{name!r}]", x), team, jnp.float32
        ).mean()
        for name, x in entries(info)
    }


def _with_present(obs: Obs, alive: jax.Array) -> Observation:
    """Blank out absent agents, whose observations may be anything."""
    obs = as_observation(obs)
    return obs.replace(
        value=choose(alive, obs.value, jax.tree.map(jnp.zeros_like, obs.value)), alive=alive
    )


def choose[Tree](first: jax.Array, a: Tree, b: Tree) -> Tree:
    """Along the leading axis, rows of `a` where `first` and of `b` elsewhere."""
    return jax.tree.map(lambda a, b: jnp.where(first.reshape(-1, *[1] * (a.ndim - 1)), a, b), a, b)


def _overflows(x: object, target: type | None = None) -> bool:
    """Whether `x` has Python or NumPy integers outside `target`, by default its type in JAX."""
    if not isinstance(x, (int, np.ndarray, np.generic)):
        return False
    dtype = jax.dtypes.canonicalize_dtype(int if isinstance(x, int) else x.dtype)
    if not jnp.issubdtype(dtype, jnp.integer):
        return False
    limits, array = np.iinfo(target or dtype), np.asarray(x)
    return bool(np.any((array < limits.min) | (array > limits.max)))


def _as_numbers(value: object) -> jax.Array:
    """`value` as an array. Integers that would wrap around become floats."""
    fitted = jax.tree.map(lambda x: np.float32(x) if _overflows(x, np.int32) else x, value)
    return jnp.asarray(fitted)


def _as_state(state: object) -> object:
    """`state` with arrays for leaves. A float would not do for an integer here."""
    for path, leaf in jax.tree.leaves_with_path(state):
        if _overflows(leaf):
            raise InputError(
                f"The environment's state{jax.tree_util.keystr(path)} must fit 32-bit integers, "
                f"unless jax_enable_x64 is on; got {leaf}."
            )
    return jax.tree.map(jnp.asarray, state)


def _per_agent(name: str, value: object, team: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
    value = _as_numbers(value).astype(dtype)
    if value.size == 1:
        return jnp.broadcast_to(value.reshape(()), team)
    if value.shape != team:
        raise InputError(f"The environment's {name} must have shape {team}; got {value.shape}.")
    return value


def _conform_obs(spec: EnvSpec, obs: Obs) -> Any:
    if (spec.state is None) != (as_observation(obs).state is None):
        raise InputError(
            "An environment must give Observation.state exactly if its spec has state."
        )
    if not isinstance(obs, Observation):
        return _conform("observation", spec.observation, spec.team_shape, obs)
    return Observation(
        _conform("observation", spec.observation, spec.team_shape, obs.value),
        mask=None if obs.mask is None else jnp.asarray(obs.mask).astype(bool),
        state=None if spec.state is None else _conform("state", spec.state, (), obs.state),
    )


def _conform(name: str, space: Space, team: tuple[int, ...], value: object) -> Any:
    def one(part: ArraySpace, x: object) -> jax.Array:
        x, shape = _as_numbers(x), (*team, *part.shape)
        if x.shape != shape and (
            x.size != math.prod(shape) or min(x.squeeze().ndim, len(shape)) > 1
        ):
            raise InputError(
                f"The environment's {name} has shape {x.shape}, but its spec says {shape}."
            )
        # A declared dtype may be wrong, so a Box keeps any bytes and makes floats of the rest.
        dtype = x.dtype if x.dtype.itemsize == 1 else jnp.float32
        return x.reshape(shape).astype(dtype if isinstance(part, Box) else jnp.int32)

    return map_space(one, space, value)
