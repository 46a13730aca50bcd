"""What observations and actions look like. Spaces are immutable and compare by value."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jaxrl.core.checks import as_count
from jaxrl.core.errors import InputError
from jaxrl.core.types import ArrayLike


@dataclasses.dataclass(frozen=True)
class Declared:
    """Another library's action space, where it would not contain our 32-bit actions as they are.

    A Box's exact bounds are flattened. Spaces that differ only in this are equal.
    """

    dtype: str
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()


@dataclasses.dataclass(frozen=True)
class Discrete:
    """The `n` integers from `start`."""

    n: int
    start: int = 0
    declared: Declared | None = dataclasses.field(
        default=None, kw_only=True, compare=False, repr=False
    )

    shape = ()
    dtype = np.dtype(np.int32)

    def __post_init__(self) -> None:
        vars(self).update(n=as_count("Discrete's n", self.n), start=int(self.start))

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of choices in each entry."""
        return (self.n,)


class _ArraySpace:
    """Compares by `_key`, since arrays neither hash nor compare to one boolean."""

    _key: tuple[Any, ...]

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._key == other._key


class MultiDiscrete(_ArraySpace):
    """Integer arrays whose entry `i` is one of the `nvec[i]` integers from `start[i]`."""

    dtype = np.dtype(np.int32)

    def __init__(
        self, nvec: ArrayLike, start: ArrayLike = 0, *, declared: Declared | None = None
    ) -> None:
        self.shape, self.declared = np.shape(nvec), declared
        self.sizes = tuple(as_count("each of MultiDiscrete's nvec", n) for n in np.ravel(nvec))
        if not self.sizes:
            raise InputError("MultiDiscrete's nvec must not be empty.")
        self.nvec = np.reshape(self.sizes, self.shape)
        self.start = np.broadcast_to(np.array(start, np.int32), self.shape)
        self._key = (self.shape, self.sizes, self.start.tobytes())

    def __repr__(self) -> str:
        start = f", start={self.start.tolist()}" if self.start.any() else ""
        return f"MultiDiscrete({self.nvec.tolist()}{start})"


class Box(_ArraySpace):
    """Arrays between `low` and `high`, which may be infinite. 64-bit dtypes become 32-bit."""

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        shape: Iterable[int] | None = None,
        dtype: DTypeLike = np.float32,
        *,
        declared: Declared | None = None,
    ) -> None:
        dtype, self.declared = np.dtype(dtype), declared
        self.dtype = np.dtype(f"{dtype.kind}4") if dtype.itemsize > 4 else dtype
        try:
            shape = np.broadcast(low, high).shape if shape is None else shape
            self.shape = tuple(int(size) for size in np.atleast_1d(np.asarray(shape)))
            with np.errstate(over="ignore"):
                self.low, self.high = (
                    np.broadcast_to(np.array(bound, np.float32), self.shape)
                    for bound in (low, high)
                )
        except ValueError:
            raise InputError(
                f"Box's bounds have shapes {np.shape(low)} and {np.shape(high)}; "
                f"they must broadcast to one shape{'' if shape is None else f', {shape}'}."
            ) from None
        if not np.all(self.low <= self.high):
            raise InputError(f"Box's low must not exceed its high; got {low} and {high}.")
        self._key = (self.shape, self.dtype, (self.low + 0).tobytes(), (self.high + 0).tobytes())

    @property
    def bounded(self) -> np.ndarray:
        """Which entries have two real bounds. Environments often write a huge float for none."""
        return (self.low > -1e30) & (self.high < 1e30)

    @property
    def inner_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat bounds, one float32 further in where rounding took them past the declared."""
        low, high = self.low.ravel(), self.high.ravel()
        if self.declared is not None:
            low = np.where(low < np.array(self.declared.low), np.nextafter(low, high), low)
            high = np.where(high > np.array(self.declared.high), np.nextafter(high, low), high)
        return low, high

    def __repr__(self) -> str:
        low, high = (
            f"{x.flat[0]:g}" if np.ptp(np.nan_to_num(x).astype(float)) == 0 else str(x)
            for x in (self.low, self.high)
        )
        return f"Box({low}, {high}, {self.shape}, {self.dtype})"


@dataclasses.dataclass(frozen=True)
class Dict:
    """Dictionaries of observations."""

    spaces: Mapping[str, "Space"]

    def __post_init__(self) -> None:
        vars(self)["spaces"] = {name: as_space(self.spaces[name]) for name in sorted(self.spaces)}

    def __hash__(self) -> int:
        return hash(tuple(self.spaces.items()))


@dataclasses.dataclass(frozen=True)
class Tuple:
    """Tuples of observations."""

    spaces: tuple["Space", ...]

    def __post_init__(self) -> None:
        vars(self)["spaces"] = tuple(map(as_space, self.spaces))


ArraySpace = Discrete | MultiDiscrete | Box
Space = ArraySpace | Dict | Tuple

_CONVERTERS: dict[str, Callable[[Any], Space]] = {
    "Discrete": lambda space: Discrete(space.n, getattr(space, "start", 0)),
    "MultiDiscrete": lambda space: MultiDiscrete(space.nvec, getattr(space, "start", 0)),
    "MultiBinary": lambda space: MultiDiscrete(np.full(space.shape, 2)),
    "Box": lambda space: Box(space.low, space.high, space.shape, space.dtype),
    "Dict": lambda space: Dict(space.spaces),
    "Tuple": lambda space: Tuple(space.spaces),
}


def as_space(space: Any) -> Space:
    """Our form of one of our own, gymnax's or Gymnasium's spaces."""
    if isinstance(space, Space):
        return space
    for base in type(space).__mro__:
        if base.__name__ in _CONVERTERS:
            return _CONVERTERS[base.__name__](space)
    raise InputError(
        f"The space {space!r} is not supported. Wrap the environment so that it uses "
        f"{', '.join(_CONVERTERS)}."
    )


def as_action_space(space: Any) -> ArraySpace:
    """`as_space` for actions, which remembers what else their own space demands of them."""
    ours = as_space(space)
    if not isinstance(ours, ArraySpace) or (isinstance(ours, Box) and ours.dtype.kind != "f"):
        raise InputError(
            f"The action space {ours!r} is not supported. Wrap the environment so that its actions "
            "are Discrete, MultiDiscrete or a Box of floats."
        )
    if ours is space:
        return ours
    dtype = np.dtype(space.dtype)
    if isinstance(ours, Box):
        low, high = (np.full(ours.shape, bound, dtype) for bound in (space.low, space.high))
        if dtype.itemsize < 4 or (low != ours.low).any() or (high != ours.high).any():
            bounds = tuple(low.ravel().tolist()), tuple(high.ravel().tolist())
            ours.declared = Declared(dtype.name, *bounds)
    elif not np.can_cast(np.int32, dtype):
        vars(ours)["declared"] = Declared(dtype.name)
    return ours


def map_space(fn: Callable[..., Any], space: Space, *values: Any) -> Any:
    """Apply `fn(array_space, *parts)` to each array of `values`, keeping the space's nesting."""
    if isinstance(space, Dict):
        for value in values:
            if not isinstance(value, Mapping) or space.spaces.keys() - value.keys():
                got = f"keys {list(value)}" if isinstance(value, Mapping) else type(value).__name__
                raise InputError(f"obs must be a dict with keys {list(space.spaces)}; got {got}.")
        parts = space.spaces.items()
        return {name: map_space(fn, part, *(v[name] for v in values)) for name, part in parts}
    if isinstance(space, Tuple):
        for value in values:
            if not hasattr(value, "__len__") or len(value) != len(space.spaces):
                raise InputError(f"obs must be a tuple of {len(space.spaces)}; got {value!r}.")
        return tuple(map_space(fn, *parts) for parts in zip(space.spaces, *values, strict=True))
    return fn(space, *values)
