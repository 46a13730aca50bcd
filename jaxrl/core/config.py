"""Frozen pytrees of hyperparameters: floats are leaves, sizes and branches are static."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np

from jaxrl.core.checks import as_array, as_count, check_range
from jaxrl.core.errors import InputError, check_choice, nearest


def _field(
    default: Any, help: str, kind: str, clean: Callable[[str, Any], Any], **more: Any
) -> Any:
    metadata = {"help": help, "kind": kind, "clean": clean, **more}
    return dataclasses.field(default=default, metadata=metadata)


def number(
    default: float | None,
    help: str,
    low: float = 0,
    high: float = math.inf,
    *,
    optional: bool = False,
) -> Any:
    """A float in [low, high]. It is a leaf: `vmap` sweeps it and a new value does not recompile."""
    optional = optional or default is None

    def clean(name: str, value: Any) -> Any:
        if isinstance(value, jax.core.Tracer) or (value is None and optional):
            return value
        if value is None or isinstance(value, (str, bool)):
            raise InputError(f"{name} must be a number; got {value!r}.")
        value = as_array(name, value)
        check_range(name, value, low, high)
        # 1, 0.9 and np.float32(0.9) would otherwise be three types to jit.
        return float(value) if value.ndim == 0 else np.asarray(value, np.float32)

    return _field(default, help, "number", clean)


def count(default: int, help: str, minimum: int = 1) -> Any:
    """A static whole number."""
    return _field(default, help, "count", partial(as_count, minimum=minimum))


def sizes(default: tuple[int, ...], help: str) -> Any:
    """A static tuple of layer widths."""

    def clean(name: str, value: Any) -> tuple[int, ...]:
        widths = value if isinstance(value, (list, tuple)) or np.ndim(value) else [value]
        return tuple(as_count(f"each of {name}", width) for width in widths)

    return _field(default, help, "sizes", clean)


def choice(default: Any, help: str, choices: Sequence[Any] = (True, False)) -> Any:
    """A static switch among `choices`."""

    def clean(name: str, value: Any) -> Any:
        check_choice(name, value, choices)
        return choices[choices.index(value)]

    return _field(default, help, "choice", clean, choices=choices)


def code(default: Any, help: str) -> Any:
    """A static function or Flax module."""

    def clean(name: str, value: Any) -> Any:
        if not callable(value) and value is not default:
            raise InputError(f"{name} must be callable; got {type(value).__name__}. {help}")
        return value

    return _field(default, help, "code", clean)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Config:
    """Base of agents and environments: each subclass is a frozen dataclass and a pytree.

    Declare fields with `number`, `count`, `sizes`, `choice` and `code`. A bare field is a leaf if
    it is annotated `float`, and static otherwise.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        inherited = getattr(cls, "__dataclass_fields__", {})
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        fields = dataclasses.fields(cls)
        for field in fields:  # a subclass that only changes a default keeps the help and checks
            field.metadata = field.metadata or inherited.get(field.name, field).metadata
        leaves = [field.name for field in fields if _is_leaf(field)]
        static = [field.name for field in fields if not _is_leaf(field)]

        def flatten(config: Any) -> tuple[list[Any], tuple[Any, ...]]:
            values = vars(config)
            return [values[name] for name in leaves], tuple(values[name] for name in static)

        def flatten_with_keys(config: Any) -> tuple[list[Any], tuple[Any, ...]]:
            children, rest = flatten(config)
            return list(zip(map(jax.tree_util.GetAttrKey, leaves), children, strict=True)), rest

        def unflatten(rest: Any, children: Any) -> Any:
            # JAX unflattens with placeholders, so this must not run the checks.
            config = object.__new__(cls)
            vars(config).update(zip(leaves + static, (*children, *rest), strict=True))
            return config

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def __new__(cls, *args: Any, **settings: Any) -> Self:
        for name in settings.keys() - cls.__dataclass_fields__.keys():
            hint = nearest(name, cls.__dataclass_fields__)
            raise InputError(f"{cls.__name__} has no setting {name!r}. {hint}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if clean := field.metadata.get("clean"):
                vars(self)[field.name] = clean(field.name, value)
            elif _is_leaf(field) and isinstance(value, numbers.Real):
                vars(self)[field.name] = float(value)

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some settings changed."""
        return dataclasses.replace(self, **changes)


def _is_leaf(field: dataclasses.Field[Any]) -> bool:
    return field.metadata.get("kind") == "number" or field.type in (float, "float")
