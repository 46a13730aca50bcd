"""Host environments by name: "gymnasium:ID" and "pettingzoo:ID"."""

import contextlib
import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from gymnasium.error import DependencyNotInstalled

from jaxrl.core.errors import InputError, JaxrlError, nearest
from jaxrl.envs.host.env import HostEnv, from_gymnasium, from_pettingzoo
from jaxrl.envs.host.modules import import_named
from jaxrl.envs.host.pettingzoo_names import find_pettingzoo


def make_gymnasium(name: str, /, **options: Any) -> HostEnv:
    """Gymnasium's `name`. `options` are its constructor's, and `workers`."""
    return _make(f"gymnasium:{name}", _find_gymnasium(name), from_gymnasium, {"workers"}, options)


def make_pettingzoo(name: str, /, **options: Any) -> HostEnv:
    """PettingZoo's `name`. `options` are its constructor's, `workers` and `cooperative`."""
    own = {"workers", "cooperative"}
    return _make(f"pettingzoo:{name}", find_pettingzoo(name), from_pettingzoo, own, options)


def _make(
    name: str,
    make: Callable[..., Any],
    adapt: Callable[..., HostEnv],
    own: set[str],
    options: dict[str, Any],
) -> HostEnv:
    passed = {option: value for option, value in options.items() if option not in own}
    make_one = partial(make, **passed)
    try:
        return adapt(make_one, **{option: options[option] for option in options.keys() & own})
    except (ImportError, DependencyNotInstalled) as error:
        raise JaxrlError(f"{name} needs a package that is not installed: {error}") from error
    except TypeError as error:
        unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if not unknown or unknown[1] not in passed:
            raise
        hint = nearest(unknown[1], [*_arguments(make), *own])
        raise InputError(f"{name} has no option {unknown[1]!r}. {hint}") from None


def _arguments(make: Callable[..., Any]) -> list[str]:
    """The options that `make` takes itself, and those of the class that it builds."""
    constructors = [make]
    # Only a hint is lost if it cannot be made without options.
    with contextlib.suppress(Exception), contextlib.closing(make()) as env:
        constructors.append(type(env.unwrapped))
    found = [p for each in constructors for p in inspect.signature(each).parameters.values()]
    return [p.name for p in found if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]


def _find_gymnasium(name: str) -> Callable[..., gymnasium.Env]:
    module, _, name = name.rpartition(":")  # Gymnasium's own "module:ID" imports the module first
    if module:
        import_named(module)
    if name not in gymnasium.registry:
        hint = nearest(name, gymnasium.registry)
        raise InputError(f"Unknown Gymnasium environment {name!r}. {hint}")
    # The spec, unlike the id, also serves a worker in which it was never registered.
    return partial(gymnasium.make, gymnasium.spec(name), disable_env_checker=True)
