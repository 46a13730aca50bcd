"""Environments by name, and the name and options that make a given one."""

import dataclasses
import importlib.metadata
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
from flax import struct

from jaxrl.core.errors import InputError, JaxrlError, nearest
from jaxrl.core.global_state import preserve_global_state
from jaxrl.core.importing import import_callable, is_importable
from jaxrl.core.protocols import Env, on_host
from jaxrl.core.static import Static, as_pytree
from jaxrl.envs.gymnax_names import NamedGymnaxEnv, gymnax_recipe, make_gymnax
from jaxrl.envs.parameters import Randomized, randomize, with_parameters
from jaxrl.envs.simple_spread import SimpleSpread

HOST_PREFIXES = ("gymnasium:", "pettingzoo:", "envpool:")
_SPREAD = "simple_spread"
# By prefix, what makes an environment from the rest of its name. Ours are imported at first use.
_SUITES: dict[str, str | Callable[..., Env]] = {
    "gymnasium": "jaxrl.envs.host.names:make_gymnasium",
    "pettingzoo": "jaxrl.envs.host.names:make_pettingzoo",
    "envpool": "jaxrl.envs.host.envpool_adapter:make_envpool",
    **{
        name: f"jaxrl.envs.{name}_adapter:make_{name}"
        for name in ("brax", "jaxmarl", "jumanji", "navix", "playground")
    },
}


class Named(struct.PyTreeNode):
    """A suite's device environment, which it stands in for, with what `make` was given."""

    env: Any
    name: str | None = struct.field(pytree_node=False)
    given: Static = struct.field(pytree_node=False, repr=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "env"), name)

    @property
    def options(self) -> dict[str, Any]:
        """What `make` was given beside the name."""
        return dict(self.given.wrapped)

    def with_parameters(self, **values: object) -> Self:
        return self.replace(env=with_parameters(self.env, values), name=None)


def register(prefix: str, make_env: Callable[..., Env]) -> None:
    """Let `make` take names such as "PREFIX:NAME".

    An installed package can do the same by an entry point in the group "jaxrl.suites".

    Args:
        prefix: A word that no suite has yet.
        make_env: Called with NAME and `make`'s options. It returns an environment.
    """
    if not (isinstance(prefix, str) and prefix.isidentifier() and callable(make_env)):
        raise InputError(f"register takes a word and a function; got {prefix!r} and {make_env!r}.")
    if isinstance(_SUITES.get(prefix), str):
        raise InputError(f"The prefix {prefix!r} is one of jaxrl's own. Choose another.")
    _SUITES[prefix] = make_env


def in_suite(name: str) -> bool:
    """Whether `name` has the prefix of a suite."""
    return _suite(name) is not None


def _suite(name: str) -> str | Callable[..., Env] | None:
    prefix, colon, _ = name.partition(":")
    if not colon or prefix in _SUITES:
        return _SUITES[prefix] if colon else None
    found = importlib.metadata.entry_points(group="jaxrl.suites", name=prefix)
    return next((point.value for point in found), None)


def make(name: str, /, **options: object) -> Any:
    """The environment called `name`.

    Args:
        name: A gymnax id, "simple_spread", "my_module:MyEnv" for a class or a function of your
            own, or an id after its suite's prefix: "gymnasium:", "pettingzoo:", "envpool:",
            "brax:", "jaxmarl:", "jumanji:", "navix:", "playground:", or one from `envs.register`.
        options: Its constructor's arguments and, for gymnax, the fields of its parameters. The
            option `randomize` is a dict of arguments for `envs.randomize`.

    Returns:
        An environment for `train` and `evaluate`.
    """
    if not isinstance(name, str):
        raise InputError(f"name must be a string such as 'CartPole-v1'; got {name!r}.")
    if not isinstance(ranges := options.pop("randomize", None) or {}, Mapping):
        raise InputError(f"randomize must be a dict such as {{'g': (8, 12)}}; got {ranges!r}.")
    for twice in ranges.keys() & options.keys():
        raise InputError(f"{twice} has both a value and a range in randomize. Give one of them.")
    try:
        with preserve_global_state():
            env = _make(name, options)
    except JaxrlError:
        raise
    except Exception as error:  # another library's constructor may raise anything
        given = ", ".join(f"{option}={value!r:.80}" for option, value in options.items())
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{name} cannot be made{given and f' with {given}'}: {cause}") from error
    return randomize(env, **ranges) if ranges else env


def _make(name: str, options: dict[str, Any]) -> Any:
    if name == _SPREAD:
        return SimpleSpread(**options)
    prefix, colon, rest = name.partition(":")
    if not colon:
        return make_gymnax(name, **options)
    if (suite := _suite(name)) is None:
        if is_importable(name):
            return import_callable(name)(**options)
        hint = nearest(f"{prefix}:", [f"{known}:" for known in _SUITES])
        raise InputError(f"Unknown prefix in the environment {name!r}, and no such module. {hint}")
    env: Any = (pkgutil.resolve_name(suite) if isinstance(suite, str) else suite)(rest, **options)
    if on_host(env):
        return dataclasses.replace(env, name=name, options=options)
    return Named(as_pytree(env), name, Static(dict(sorted(options.items()))))


def recipe(env: Any) -> tuple[str, dict[str, Any]] | None:
    """The name and options from which `make` builds `env` as it is now; None if there are none."""
    if type(env) is SimpleSpread:
        return _SPREAD, dict(vars(env))
    if isinstance(env, NamedGymnaxEnv):
        return gymnax_recipe(env)
    if isinstance(env, Randomized):
        if env.samplers or (inner := recipe(env.env)) is None:
            return None
        ranges = inner[1].get("randomize", {}) | jax.tree.map(float, env.ranges)
        return inner[0], overridden(inner[1], {"randomize": ranges})
    # A user's own class may have a `name` that means something else, or wrap one of ours.
    if type(env).__module__.startswith("jaxrl.envs.") and ":" in (getattr(env, "name", "") or ""):
        return env.name, dict(env.options)
    return None


def overridden(options: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`make`'s options with `changes`. A value takes a range's place, and a range a value's."""
    drawn = changes.get("randomize")
    kept = {x: y for x, y in options.items() if not (isinstance(drawn, Mapping) and x in drawn)}
    if isinstance(ranges := kept.get("randomize"), Mapping):
        kept["randomize"] = {name: x for name, x in ranges.items() if name not in changes}
    return kept | dict(changes)


def variants(env: Env) -> Callable[[Mapping[str, object]], Env]:
    """A function from changes, of `make`'s options or else of parameters, to `env` with them."""
    if (found := recipe(env)) is None:
        return lambda changes: with_parameters(env, changes)
    return lambda changes: make(found[0], **overridden(found[1], changes))
