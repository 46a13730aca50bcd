"""Changing a device environment's parameters, and drawing them afresh for each episode."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.interpreters import partial_eval

from jaxrl.core.checks import as_array
from jaxrl.core.errors import InputError, nearest
from jaxrl.core.protocols import Env, on_host
from jaxrl.core.records import Obs, TimeStep
from jaxrl.core.spec import EnvSpec
from jaxrl.core.static import Static, as_pytree
from jaxrl.core.types import ArrayLike

type Sampler = Callable[[jax.Array], ArrayLike]


def with_parameters(env: Any, values: Mapping[str, object]) -> Env:
    """A copy of `env` with other parameters, which may be traced."""
    env = env.wrapped if isinstance(env, Static) else env
    if hasattr(env, "with_parameters"):
        return env.with_parameters(**values)
    if on_host(env) or not dataclasses.is_dataclass(env) or isinstance(env, type):
        raise InputError(
            f"The parameters of {type(env).__name__} cannot be changed. That needs a device "
            "environment that is a jaxrl.Config or a dataclass, or has `with_parameters(**values)`."
        )
    return replaced(env, values)


def replaced(record: Any, values: Mapping[str, object]) -> Any:
    """`dataclasses.replace`, which names the nearest field for one that is not there."""
    fields = [field.name for field in dataclasses.fields(record) if field.init]
    for name in values.keys() - fields:
        raise InputError(f"The environment has no parameter {name!r}. {nearest(name, fields)}")
    return dataclasses.replace(record, **values)


class Randomized(struct.PyTreeNode):
    """`env` with parameters that `reset` draws. Its state is those, and the state of `env`."""

    env: Any
    ranges: dict[str, tuple[float, float]]
    samplers: tuple[tuple[str, Sampler], ...] = struct.field(pytree_node=False)
    spec: EnvSpec = struct.field(pytree_node=False)

    def draw(self, key: jax.Array) -> dict[str, jax.Array]:
        """One episode's parameters."""
        keys = iter(jax.random.split(key, len(self.ranges) + len(self.samplers)))
        drawn = {name: jnp.asarray(sample(next(keys))) for name, sample in self.samplers}
        for name, (low, high) in sorted(self.ranges.items()):
            drawn[name] = jax.random.uniform(next(keys), (), jnp.float32, low, high)
        return drawn

    def reset(self, key: jax.Array) -> tuple[tuple, Obs]:
        key, draw_key = jax.random.split(key)
        values = self.draw(draw_key)
        state, obs = with_parameters(self.env, values).reset(key)
        return (values, state), obs

    def step(self, key: jax.Array, state: tuple, action: jax.Array) -> tuple[tuple, TimeStep]:
        values, own = state
        own, result = with_parameters(self.env, values).step(key, own, action)
        return (values, own), result

    def with_parameters(self, **values: object) -> Self:
        """A copy in which these parameters are fixed, and no longer drawn."""
        ranges = {name: x for name, x in self.ranges.items() if name not in values}
        samplers = tuple((name, x) for name, x in self.samplers if name not in values)
        return self.replace(env=with_parameters(self.env, values), ranges=ranges, samplers=samplers)

    @property
    def render(self) -> Callable[[tuple], np.ndarray]:
        """That of `env`, if it has one."""
        _ = self.env.render
        return lambda state: with_parameters(self.env, state[0]).render(state[1])  # type: ignore[attr-defined]


def randomize(env: Env, /, **parameters: tuple[float, float] | Sampler) -> Randomized:
    """Domain randomisation: `env` with some parameters drawn afresh for each episode.

    Args:
        env: A device environment.
        parameters: For each, `(low, high)` for a uniform draw, or a function of a key.

    Returns:
        An environment with the same spaces. An agent is not told what was drawn.
    """
    if not parameters:
        raise InputError("randomize needs a parameter, as in randomize(env, g=(5, 15)).")
    samplers = tuple((name, x) for name, x in parameters.items() if callable(x))
    ranges = {name: _range(name, x) for name, x in parameters.items() if not callable(x)}
    randomized, specs = Randomized(env, ranges, samplers, env.spec), []
    for end in 0, 1:  # both ends are concrete, so the environment can check them
        with_parameters(env, {name: ends[end] for name, ends in ranges.items()})

    def first_step(values: dict[str, jax.Array]) -> object:
        own, spec = with_parameters(env, values), env.spec
        specs.append(own.spec)
        state, obs = own.reset(key := jax.random.key(0))
        action = jnp.zeros((*spec.team_shape, *spec.action.shape), spec.action.dtype)
        return state, obs, own.step(key, jax.tree.map(jnp.asarray, state), action)

    program = jax.make_jaxpr(first_step)(jax.eval_shape(randomized.draw, jax.random.key(0))).jaxpr
    _, read = partial_eval.dce_jaxpr(program, [True] * len(program.outvars))
    if unread := [name for name, used in zip(sorted(parameters), read, strict=True) if not used]:
        raise InputError(
            f"This environment never reads {unread[0]}, so drawing it would do nothing."
        )
    return randomized.replace(env=as_pytree(env), spec=specs[0])  # a drawn time limit is unknown


def _range(name: str, given: object) -> tuple[float, float]:
    ends = as_array(name, given)
    if ends.shape != (2,) or not -math.inf < ends[0] <= ends[1] < math.inf:
        raise InputError(f"{name} must be (low, high), or a function of a key; got {given!r}.")
    return float(ends[0]), float(ends[1])
