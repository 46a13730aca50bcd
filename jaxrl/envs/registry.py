"""Environments by name, and the name and options that make a given one."""

from typing import Any

from jaxrl.core.errors import InputError, JaxrlError, nearest
from jaxrl.core.global_state import preserve_global_state
from jaxrl.core.importing import import_callable, is_importable
from jaxrl.envs.gymnax_names import NamedGymnaxEnv, gymnax_recipe, make_gymnax
from jaxrl.envs.simple_spread import SimpleSpread

HOST_PREFIXES = ("gymnasium:", "pettingzoo:")
PREFIXES = (*HOST_PREFIXES, "brax:")
_SPREAD = "simple_spread"


def make(name: str, /, **options: object) -> Any:
    """The environment called `name`.

    Args:
        name: A gymnax id, "simple_spread", "gymnasium:ID", "pettingzoo:ID", "brax:NAME", or
            "my_module:MyEnv" for a class or a function of your own.
        options: Its constructor's arguments and, for gymnax, the fields of its parameters.

    Returns:
        An environment for `train` and `evaluate`.
    """
    if not isinstance(name, str):
        raise InputError(f"name must be a string such as 'CartPole-v1'; got {name!r}.")
    try:
        with preserve_global_state():
            return _make(name, options)
    except JaxrlError:
        raise
    except Exception as error:  # another library's constructor may raise anything
        given = ", ".join(f"{option}={value!r:.80}" for option, value in options.items())
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{name} cannot be made{given and f' with {given}'}: {cause}") from error


def _make(name: str, options: dict[str, Any]) -> Any:
    if name == _SPREAD:
        return SimpleSpread(**options)
    library, colon, rest = name.partition(":")
    if not colon:
        return make_gymnax(name, **options)
    if name.startswith(HOST_PREFIXES):
        from jaxrl.envs.host import make_host

        return make_host(name, **options)
    if library == "brax":
        from jaxrl.envs.brax_adapter import make_brax

        return make_brax(rest, **options)
    if is_importable(name):
        return import_callable(name)(**options)
    hint = nearest(f"{library}:", PREFIXES)
    raise InputError(f"Unknown prefix in the environment {name!r}, and no such module. {hint}")


def recipe(env: Any) -> tuple[str, dict[str, Any]] | None:
    """The name and options from which `make` builds `env` as it is now; None if there are none."""
    if type(env) is SimpleSpread:
        return _SPREAD, dict(vars(env))
    if isinstance(env, NamedGymnaxEnv):
        return gymnax_recipe(env)
    # A user's own class may have a `name` that means something else, or wrap one of ours.
    if type(env).__module__.startswith("jaxrl.envs.") and ":" in (getattr(env, "name", "") or ""):
        return env.name, dict(env.options)
    return None
