"""Frozen pytrees of hyperparameters: floats are leaves, sizes and branches are static."""

import dataclasses
import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.checks import as_array, as_count, check_range
from jaxrl.core.errors import InputError, check_choice, nearest
from jaxrl.core.types import Scalar

type Clean = Callable[[str, object], object]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Schedule:
    """An Optax schedule in place of a number: a function of the count of gradient steps."""

    function: Callable[[jax.Array], Scalar]

    def __call__(self, count: int | jax.Array) -> jax.Array:
        return jnp.asarray(self.function(jnp.asarray(count, jnp.int32)), jnp.float32)

    def samples(self) -> list[float]:
        """Its values at 0 and at powers of ten, by which it is checked and recognised."""
        with jax.ensure_compile_time_eval():
            return [float(self(count)) for count in (0, *(10**n for n in range(8)))]


def _field(default: object, help: str, kind: str, clean: Clean, **more: object) -> Any:
    metadata = {"help": help, "kind": kind, "clean": clean, **more}
    return dataclasses.field(default=default, metadata=metadata)


def number(
    default: float | None,
    help: str,
    low: float = 0,
    high: float = math.inf,
    *,
    optional: bool = False,
    constant: bool = False,
) -> Any:
    """A float setting. It is a leaf: `vmap` sweeps it and a new value does not recompile.

    Args:
        default: Its value if none is given.
        help: What the command line says of it.
        low: The least value that is accepted; `high` is the greatest.
        optional: Whether it may be None, as it may if that is its default.
        constant: Whether to refuse a schedule, which an `Agent`'s numbers otherwise take.
    """
    optional = optional or default is None

    def clean(name: str, value: object) -> object:
        if isinstance(value, (jax.core.Tracer, Schedule)) or (value is None and optional):
            return value
        if callable(value) and not constant:
            check_range(f"{name}'s schedule", Schedule(value).samples(), low, high)
            return Schedule(value)
        if value is None or isinstance(value, (str, bool)) or callable(value):
            raise InputError(f"{name} must be a number; got {value!r}.")
        array = as_array(name, value)
        check_range(name, array, low, high)
        # 1, 0.9 and np.float32(0.9) would otherwise be three types to jit.
        return float(array) if array.ndim == 0 else np.asarray(array, np.float32)

    return _field(default, help, "number", clean)


def count(default: int, help: str, minimum: int = 1) -> Any:
    """A static whole number, of at least `minimum`."""
    return _field(default, help, "count", partial(as_count, minimum=minimum))


def ratio(default: float, help: str) -> Any:
    """A static number of at least 0.001, which need not be whole."""

    def clean(name: str, value: object) -> float:
        if isinstance(value, float | np.floating) and 0.001 <= value < math.inf and value % 1:
            return float(value)
        try:
            return as_count(name, value)
        except InputError:
            raise InputError(
                f"{name} must be a Python number of at least 0.001; got {value!r}."
            ) from None

    return _field(default, help, "count", clean)


def sizes(default: tuple[int, ...], help: str) -> Any:
    """A static tuple of layer widths."""

    def clean(name: str, value: Any) -> tuple[int, ...]:
        widths = value if isinstance(value, (list, tuple)) or np.ndim(value) else [value]
        return tuple(as_count(f"each of {name}", width) for width in widths)

    return _field(default, help, "sizes", clean)


def choice(default: object, help: str, choices: Sequence[object] = (True, False)) -> Any:
    """A static switch among `choices`."""

    def clean(name: str, value: object) -> object:
        check_choice(name, value, choices)
        return choices[choices.index(value)]

    return _field(default, help, "choice", clean, choices=choices)


def code(default: object, help: str) -> Any:
    """A static function or Flax module."""

    def clean(name: str, value: object) -> object:
        if not callable(value) and value is not default:
            raise InputError(f"{name} must be callable; got {type(value).__name__}. {help}")
        return value

    return _field(default, help, "code", clean)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Config:
    """Base of agents and environments: each subclass is a frozen dataclass and a pytree.

    Declare fields with `number`, `count`, `ratio`, `sizes`, `choice` and `code`. A bare field is
    a leaf if it is annotated `float`. One whose default is a `Config` holds that one's settings,
    by names such as "ppo.lam". Any other is static.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    takes_schedules: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        bases = (getattr(base, "__dataclass_fields__", {}) for base in reversed(cls.__bases__))
        inherited = {name: field for fields in bases for name, field in fields.items()}
        # A dataclass would ignore a new default that has no annotation.
        if bare := inherited.keys() & vars(cls).keys():
            types = {x: inherited[x].type for x in bare if not isinstance(vars(cls)[x], property)}
            cls.__annotations__ = types | inspect.get_annotations(cls)
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        fields = dataclasses.fields(cls)
        for field in fields:  # a subclass that only changes a default keeps the help and checks
            field.metadata = field.metadata or inherited.get(field.name, field).metadata
        leaves = [field.name for field in fields if _is_leaf(field)]
        static = [field.name for field in fields if not _is_leaf(field)]

        def flatten(config: Config) -> tuple[list[object], tuple[object, ...]]:
            values = vars(config)
            return [values[name] for name in leaves], tuple(values[name] for name in static)

        def flatten_with_keys(config: Config) -> tuple[list[Any], tuple[object, ...]]:
            children, rest = flatten(config)
            return list(zip(map(jax.tree_util.GetAttrKey, leaves), children, strict=True)), rest

        def unflatten(rest: tuple[object, ...], children: Iterable[object]) -> Config:
            # JAX unflattens with placeholders, so this must not run the checks.
            config = object.__new__(cls)
            vars(config).update(zip(leaves + static, (*children, *rest), strict=True))
            return config

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def __new__(cls, *args: object, **settings: object) -> Self:
        for name in settings.keys() - cls.__dataclass_fields__.keys():
            hint = nearest(name, settings_of(cls))
            raise InputError(f"{cls.__name__} has no setting {name!r}. {hint}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if clean := field.metadata.get("clean"):
                value = clean(field.name, value)
            elif isinstance(field.default, Config) and not isinstance(value, Config):
                raise InputError(f"{field.name} must be a jaxrl.Config; got {value!r}.")
            elif _is_leaf(field) and isinstance(value, numbers.Real):
                value = float(value)
            if isinstance(value, Schedule) and not self.takes_schedules:
                raise InputError(f"{field.name} must be a number: only an Agent takes schedules.")
            vars(self)[field.name] = value

    def replace(self, **changes: object) -> Self:
        """A checked copy with some settings changed. `**{"ppo.lam": 0.9}` reaches a held one's."""
        own = {name: value for name, value in changes.items() if "." not in name}
        held: dict[str, dict[str, object]] = {}
        for path in changes.keys() - own.keys():
            name, _, rest = path.partition(".")
            if not isinstance(vars(self).get(name), Config):
                hint = nearest(path, settings_of(type(self)))
                raise InputError(f"{type(self).__name__} has no setting {path!r}. {hint}")
            held.setdefault(name, {})[rest] = changes[path]
        values: dict[str, Any] = vars(self) | own
        own |= {name: values[name].replace(**inner) for name, inner in held.items()}
        return dataclasses.replace(self, **own)

    def refuse_changed(self, name: str, reason: str) -> None:
        """Raise `InputError` if the setting `name`, which cannot apply, is not at its default."""
        value = getattr(self, name)
        default = self.__dataclass_fields__[name].default
        if not isinstance(value, (jax.Array, np.ndarray)) and value != default:
            raise InputError(f"{name}={value!r} would do nothing: {reason}. Leave it out.")


def settings_of(kind: type[Config] | Config) -> dict[str, tuple[dataclasses.Field[Any], object]]:
    """Each setting's field and value, or for a class its default. Held ones' names are dotted."""
    found: dict[str, tuple[dataclasses.Field[Any], object]] = {}
    for field in dataclasses.fields(kind):
        value = field.default if isinstance(kind, type) else getattr(kind, field.name)
        if isinstance(value, Config):
            found |= {f"{field.name}.{name}": x for name, x in settings_of(value).items()}
        else:
            found[field.name] = field, value
    return found


def _is_leaf(field: dataclasses.Field[Any]) -> bool:
    if kind := field.metadata.get("kind"):
        return kind in ("number", "held")
    return field.type in (float, "float") or isinstance(field.default, Config)
