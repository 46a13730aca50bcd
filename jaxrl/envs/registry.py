"""Environments by name, and the name and options that make a given one."""

import dataclasses
import inspect
from typing import Any

import jax
import numpy as np

from jaxrl.core.checks import as_array, is_traced
from jaxrl.core.errors import InputError, nearest
from jaxrl.core.static import Static
from jaxrl.envs.gymnax_adapter import GymnaxEnv, from_gymnax
from jaxrl.envs.simple_spread import SimpleSpread

HOST_PREFIXES = ("gymnasium:", "pettingzoo:")
_SPREAD = "simple_spread"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NamedGymnaxEnv(GymnaxEnv):
    """A gymnax environment that remembers its constructor's arguments."""

    arguments: Static = dataclasses.field(kw_only=True, metadata={"static": True})


def make(name: str, /, **options: Any) -> Any:
    """The environment called `name`.

    That is a gymnax id, "simple_spread", "gymnasium:ID", "pettingzoo:MODULE" or "brax:NAME".
    `options` are its constructor's arguments and, for gymnax, the fields of its parameters.
    """
    if not isinstance(name, str):
        raise InputError(f"name must be a string such as 'CartPole-v1'; got {name!r}.")
    if name == _SPREAD:
        return SimpleSpread(**options)
    library, colon, rest = name.partition(":")
    if not colon:
        return _make_gymnax(name, options)
    if name.startswith(HOST_PREFIXES):
        from jaxrl.envs.host import make_host

        return make_host(name, **options)
    if library == "brax":
        from jaxrl.envs.brax_adapter import make_brax

        return make_brax(rest, **options)
    hint = nearest(f"{library}:", (*HOST_PREFIXES, "brax:"))
    raise InputError(f"Unknown prefix in the environment {name!r}. {hint}")


def recipe(env: Any) -> tuple[str, dict[str, Any]] | None:
    """The name and options from which `make` builds `env` as it is now; None if there are none."""
    if type(env) is SimpleSpread:
        return _SPREAD, dict(vars(env))
    if isinstance(env, NamedGymnaxEnv):
        return _gymnax_recipe(env)
    # A user's own class may have a `name` that means something else, or wrap one of ours.
    if type(env).__module__.startswith("jaxrl.envs.") and ":" in (getattr(env, "name", "") or ""):
        return env.name, dict(env.options)
    return None


def _gymnax_recipe(env: NamedGymnaxEnv) -> tuple[str, dict[str, Any]] | None:
    """The options are read from `params`, since `replace` may have changed those."""
    name, options = str(env.name), dict(env.arguments.wrapped)
    try:
        for field, default in vars(make(name, **options).params).items():
            if not _same(value := getattr(env.params, field), default):
                options[field] = value
        return (name, options) if _same(make(name, **options), env) else None
    except (InputError, AttributeError):
        return None


def _same(a: Any, b: Any) -> bool:
    alike = len({jax.tree.structure(a), jax.tree.structure(b)}) == 1
    return alike and all(map(np.array_equal, jax.tree.leaves(a), jax.tree.leaves(b)))


def _make_gymnax(name: str, options: dict[str, Any]) -> NamedGymnaxEnv:
    import gymnax

    if name not in gymnax.registered_envs:
        raise InputError(
            f"Unknown environment {name!r}. {nearest(name, [*gymnax.registered_envs, _SPREAD])} "
            "Other libraries' take a prefix: gymnasium:, pettingzoo: or brax:."
        )
    with jax.ensure_compile_time_eval():
        env, params = gymnax.make(name)
        accepted = inspect.signature(type(env)).parameters.keys()
        fields = [field.name for field in dataclasses.fields(params)]
        for option in options.keys() - accepted - set(fields):
            hint = nearest(option, [*accepted, *fields])
            raise InputError(f"{name} has no option {option!r}. {hint}")
        if arguments := {option: options[option] for option in sorted(options.keys() & accepted)}:
            env, params = gymnax.make(name, **arguments)
    changes = {o: _like(getattr(params, o), o, options[o]) for o in options.keys() - accepted}
    adapted = from_gymnax(env, dataclasses.replace(params, **changes))
    return NamedGymnaxEnv(**vars(adapted), arguments=Static(arguments)).replace(name=name)


def _like(default: Any, name: str, value: Any) -> Any:
    """`value` in the type of `default` where that loses nothing, so that 10 serves for 10.0."""
    if is_traced(value):
        return value
    value = as_array(name, value)
    if value.ndim != np.ndim(default):
        raise InputError(f"{name} must be like its default {default}; got {value}.")
    if value.ndim:
        return value
    return float(value) if isinstance(default, float) else value.item()
