"""Passing plain Python objects, such as a user's environment, through `jit` by value."""

import types
from collections.abc import Hashable, Mapping
from typing import Any

import jax
import numpy as np

_BY_IDENTITY = (type, types.FunctionType, types.ModuleType)


@jax.tree_util.register_static
class Static:
    """A stand-in for `wrapped` that `jit` compares by the object's attributes, as they are now.

    Two equal objects then share a compilation, and a changed object does not get a stale one.
    """

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped
        self._fingerprint = _fingerprint(wrapped, {})
        self._hash = hash(self._fingerprint)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "wrapped"), name)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._fingerprint == other._fingerprint


def as_pytree(value: Any) -> Any:
    """`value` itself if it is a pytree, and its `Static` stand-in otherwise."""
    return Static(value) if jax.tree_util.all_leaves([value]) else value


def _fingerprint(value: Any, seen: dict[int, int]) -> object:
    if isinstance(value, _BY_IDENTITY):
        return value  # held, so that no later object can take its address
    if isinstance(value, jax.core.Tracer):
        return id(value)
    if isinstance(value, types.MethodType):
        return value.__func__, _fingerprint(value.__self__, seen)
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            value = jax.random.key_data(value)
    if isinstance(value, (np.ndarray, jax.Array)):
        return value.shape, value.dtype, hash(np.asarray(value).tobytes())
    if isinstance(value, (list, tuple, set)):
        return type(value), tuple(_fingerprint(item, seen) for item in value)
    if isinstance(value, Mapping):
        return tuple((key, _fingerprint(item, seen)) for key, item in value.items())
    compiled = callable(value) and not isinstance(type(value).__call__, types.FunctionType)
    if (hasattr(value, "__dict__") or hasattr(value, "__slots__")) and not compiled:
        if id(value) in seen:
            return seen[id(value)]
        seen[id(value)] = len(seen)
        if state := object.__getstate__(value):  # the attributes, slots included
            return type(value), _fingerprint(state, seen)
        if type(value).__eq__ is object.__eq__:
            return type(value)
    return type(value), value if isinstance(value, Hashable) else id(value)
