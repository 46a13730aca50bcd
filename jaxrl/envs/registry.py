"""Environments by name."""

import dataclasses
import inspect
from typing import Any

import jax
import numpy as np

from jaxrl.core.checks import as_array, is_traced
from jaxrl.core.errors import InputError, nearest
from jaxrl.envs.gymnax_adapter import from_gymnax


def make(name: str, /, **options: Any) -> Any:
    """The environment called `name`: any gymnax id.

    `options` are its constructor's arguments and the fields of its parameters.
    """
    if not isinstance(name, str):
        raise InputError(f"name must be a string such as 'CartPole-v1'; got {name!r}.")
    return _make_gymnax(name, options)


def _make_gymnax(name: str, options: dict[str, Any]) -> Any:
    import gymnax

    if name not in gymnax.registered_envs:
        raise InputError(f"Unknown environment {name!r}. {nearest(name, gymnax.registered_envs)}")
    with jax.ensure_compile_time_eval():
        env, params = gymnax.make(name)
        arguments = inspect.signature(type(env)).parameters.keys()
        fields = [field.name for field in dataclasses.fields(params)]
        for option in options.keys() - arguments - set(fields):
            hint = nearest(option, [*arguments, *fields])
            raise InputError(f"{name} has no option {option!r}. {hint}")
        if chosen := options.keys() & arguments:
            env, params = gymnax.make(name, **{option: options[option] for option in chosen})
    changes = {o: _like(getattr(params, o), o, options[o]) for o in options.keys() - arguments}
    return from_gymnax(env, dataclasses.replace(params, **changes)).replace(name=name)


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
