"""Host environments by name: "gymnasium:ID" and "pettingzoo:MODULE"."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from jaxrl.core.errors import InputError, JaxrlError, check_choice, nearest
from jaxrl.envs.host.env import HostEnv, from_gymnasium, from_pettingzoo


def make_host(name: str, /, **options: Any) -> HostEnv:
    """The environment called `name`. `options` are its constructor's, and its adapter's."""
    library, _, within = name.partition(":")
    check_choice("An environment's library", library, _LIBRARIES)
    find, adapt, own = _LIBRARIES[library]
    make, constructors = find(within)
    passed = {option: value for option, value in options.items() if option not in own}

    def make_one(**more: Any) -> Any:
        try:
            return partial(make, **passed)(**more)
        except (TypeError, ValueError, AssertionError) as error:
            if unknown := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
                hint = nearest(unknown[1], [*_arguments(constructors), *own])
                raise InputError(f"{name} has no option {unknown[1]!r}. {hint}") from None
            raise InputError(f"{name} cannot be made with {passed | more}: {error}") from error

    try:
        env = adapt(make_one, **{option: options[option] for option in options.keys() & own})
    except _missing() as error:
        raise JaxrlError(f"{name} needs a package that is not installed: {error}") from error
    # Workers get the bare constructor: `make_one` would have them import JAX with this module.
    return dataclasses.replace(env, make_one=partial(make, **passed), name=name, options=options)


def _missing() -> tuple[type[Exception], ...]:
    from gymnasium.error import DependencyNotInstalled

    return ImportError, DependencyNotInstalled


def _arguments(constructors: Callable[[], list[Any]]) -> list[str]:
    signatures = [inspect.signature(constructor) for constructor in constructors()]
    found = [p for signature in signatures for p in signature.parameters.values()]
    return [p.name for p in found if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]


def _find_gymnasium(name: str) -> tuple[Any, Any]:
    import gymnasium
    from gymnasium.envs.registration import load_env_creator

    module, _, name = name.rpartition(":")  # Gymnasium's own "module:ID" imports the module first
    if module:
        _import(module)
    if name not in gymnasium.registry:
        hint = nearest(name, gymnasium.registry)
        raise InputError(f"Unknown Gymnasium environment {name!r}. {hint}")
    # The spec, unlike the id, also serves a worker in which it was never registered.
    spec = gymnasium.spec(name)

    def constructors() -> list[Any]:
        entry = spec.entry_point
        return [load_env_creator(entry) if isinstance(entry, str) else entry, _gymnasium_options]

    return partial(gymnasium.make, spec, disable_env_checker=True), constructors


def _gymnasium_options(max_episode_steps: int) -> None:
    """What `gymnasium.make` takes for every environment."""


def _find_pettingzoo(name: str) -> tuple[Any, Any]:
    module = _import(name)
    if hasattr(module, "parallel_env"):
        return module.parallel_env, lambda: [getattr(module, "raw_env", module.parallel_env)]
    if hasattr(module, "env"):
        raise InputError(
            f"{name} is turn-based (AEC): it has no parallel_env, and jaxrl needs agents that "
            "act at once."
        )
    raise InputError(
        f"{name} has no parallel_env. Name a module such as pettingzoo:mpe2.simple_spread_v4."
    )


def _import(name: str) -> Any:
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"Expected a module's name, such as mpe2.simple_spread_v4; got {name!r}.")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        absent = getattr(error, "name", None) or ""
        if not (absent and f"{name}.".startswith(f"{absent}.")):
            raise JaxrlError(f"{name} cannot be imported: {error}") from error
        package = absent.rpartition(".")[0] or "mpe2"
        paths = getattr(importlib.import_module(package), "__path__", [])
        known = [f"{package}.{found.name}" for found in pkgutil.iter_modules(paths)]
        hint = nearest(name, [module for module in known if re.search(r"_v\d+$", module)] or known)
        raise InputError(f"There is no module {name!r}. {hint}") from None


_LIBRARIES: dict[str, tuple[Any, Any, set[str]]] = {
    "gymnasium": (_find_gymnasium, from_gymnasium, {"workers"}),
    "pettingzoo": (_find_pettingzoo, from_pettingzoo, {"workers", "cooperative"}),
}
