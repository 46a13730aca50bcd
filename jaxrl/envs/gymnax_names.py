"""gymnax's environments by id, and the options that make a given one."""

import dataclasses
import importlib.util
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Self

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxrl.core.checks import as_array, is_traced
from jaxrl.core.errors import InputError, JaxrlError, nearest
from jaxrl.core.static import Static
from jaxrl.envs.gymnax_adapter import GymnaxEnv, from_gymnax
from jaxrl.envs.parameters import replaced

if TYPE_CHECKING:
    from gymnax import EnvParams

# gymnax's ids, to recognise where it is not installed. These are Gymnasium's for the same tasks.
TWINS = {
    "CartPole-v1": "CartPole-v1",
    "Pendulum-v1": "Pendulum-v1",
    "Acrobot-v1": "Acrobot-v1",
    "MountainCar-v0": "MountainCar-v0",
    "MountainCarContinuous-v0": "MountainCarContinuous-v0",
    "FrozenLake-misc": "FrozenLake-v1",
}
_SUITES = {
    "MinAtar": "Asterix Breakout Freeway Seaquest SpaceInvaders",
    "bsuite": "Catch DeepSea DiscountingChain MemoryChain MNISTBandit SimpleBandit UmbrellaChain",
    "misc": "BernoulliBandit FourRooms GaussianBandit MetaMaze PointRobot Pong Reacher Snake "
    "Swimmer",
}
IDS = (*TWINS, *(f"{task}-{suite}" for suite, tasks in _SUITES.items() for task in tasks.split()))

# Parameters that gymnax stores beside those that they are computed from.
_DERIVED: dict[str, dict[str, Callable[["EnvParams"], ArrayLike]]] = {
    "CartPole-v1": {
        "total_mass": lambda params: params.masscart + params.masspole,
        "polemass_length": lambda params: params.masspole * params.length,
    }
}
_SOURCES = ("masscart", "masspole", "length")
# Parameters that reach no observation, reward or flag.
UNREAD = {
    "Acrobot-v1": ("link_length_2",),
    "Asterix-MinAtar": ("shot_cool_down",),
    "MNISTBandit-bsuite": ("optimal_return",),
    "Seaquest-MinAtar": ("ramp_interval", "enemy_move_interval"),
    "SimpleBandit-bsuite": ("optimal_return",),
}
# Arrays that an action indexes. JAX would clamp an index that is past the end.
_PER_ACTION = {"Acrobot-v1": "available_torque", "DiscountingChain-bsuite": "reward_timestep"}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NamedGymnaxEnv(GymnaxEnv):
    """A gymnax environment that remembers its constructor's arguments."""

    arguments: Static = dataclasses.field(kw_only=True, metadata={"static": True})

    def with_parameters(self, **values: Any) -> Self:
        """A copy with `values` for some fields of its `params`, and with what follows from them."""
        params = replaced(self.params, values)
        if values.keys() & {*_SOURCES, *UNREAD.get(str(self.name), ())}:
            params = _changed(str(self.name), self.params, values)
        return self.replace(params=params)


def make_gymnax(name: str, /, **options: Any) -> NamedGymnaxEnv:
    """gymnax's `name`. `options` are its constructor's arguments and its parameters' fields."""
    if importlib.util.find_spec("gymnax") is None:
        _refuse_without_gymnax(name)
    import gymnax

    if name not in gymnax.registered_envs:
        _refuse_unknown(name, gymnax.registered_envs)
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
    adapted = from_gymnax(env, _changed(name, params, changes))
    _check_per_action(name, adapted)
    return NamedGymnaxEnv(**vars(adapted), arguments=Static(arguments)).replace(name=name)


def gymnax_recipe(env: NamedGymnaxEnv) -> tuple[str, dict[str, Any]] | None:
    """The id and options that make `env`, read from `params`, which `replace` may have changed."""
    name, options = str(env.name), dict(env.arguments.wrapped)
    derived = _DERIVED.get(name, {})
    try:
        for is_derived in (False, True):  # one that follows from the others needs no option
            for field, made in vars(make_gymnax(name, **options).params).items():
                value = getattr(env.params, field)
                if (field in derived) == is_derived and not _same(value, made):
                    options[field] = value
        return (name, options) if _same(make_gymnax(name, **options), env) else None
    except (InputError, AttributeError):
        return None


def _refuse_without_gymnax(name: str) -> NoReturn:
    if name not in IDS:
        _refuse_unknown(name, list(IDS))
    twin = f", or use gymnasium:{TWINS[name]}" if name in TWINS else ""
    raise JaxrlError(
        f"{name} needs gymnax, which has no release for Python 3.15: install jaxrl on "
        f"Python 3.14{twin}."
    )


def _refuse_unknown(name: str, known: list[str]) -> NoReturn:
    import gymnasium

    twin = [f"gymnasium:{name}"] if name in gymnasium.registry else []
    raise InputError(
        f"Unknown environment {name!r}. {nearest(name, twin or [*known, 'simple_spread'])} "
        "Other libraries' take a prefix, such as gymnasium:, pettingzoo: or brax:."
    )


def _changed(name: str, defaults: "EnvParams", changes: dict[str, ArrayLike]) -> "EnvParams":
    """`defaults` with `changes`, all of which take effect, and with what follows from them."""
    params = dataclasses.replace(defaults, **changes)
    for field in UNREAD.get(name, ()):
        if field in changes and (
            is_traced(changes[field]) or not _same(changes[field], getattr(defaults, field))
        ):
            raise InputError(f"gymnax's {name} never uses {field}, so setting it would do nothing.")
    derived = {field: derive(params) for field, derive in _DERIVED.get(name, {}).items()}
    if "total_mass" in derived and {"masscart", "total_mass"} <= changes.keys():
        given, implied = changes["total_mass"], derived["total_mass"]
        if is_traced((given, implied)) or not np.isclose(given, implied):
            raise InputError(
                f"{name} uses masscart only through total_mass, so give one of them; got "
                f"masscart={changes['masscart']} and total_mass={given}."
            )
    return dataclasses.replace(params, **derived | changes)


def _check_per_action(name: str, env: GymnaxEnv) -> None:
    if (field := _PER_ACTION.get(name)) is None:
        return
    if (count := len(getattr(env.params, field))) != env.spec.action_size:
        raise InputError(
            f"{field} must have an entry for each of {name}'s {env.spec.action_size} actions; "
            f"got {count}."
        )


def _same(a: object, b: object) -> bool:
    alike = len({jax.tree.structure(a), jax.tree.structure(b)}) == 1
    return alike and all(map(np.array_equal, jax.tree.leaves(a), jax.tree.leaves(b)))


def _like(default: ArrayLike, name: str, value: Any) -> ArrayLike:
    """`value` in the type of `default` where that loses nothing, so that 10 serves for 10.0."""
    if is_traced(value):
        return value
    value = as_array(name, value)
    if value.ndim != np.ndim(default):
        raise InputError(f"{name} must be like its default {default}; got {value}.")
    if value.dtype.kind in "iu" and np.any((value < -(2**31)) | (value >= 2**31)):
        value = np.asarray(value, float)  # as integers, JAX would wrap them around or raise
    if value.ndim:
        return value
    return float(value) if isinstance(default, float) else value.item()
