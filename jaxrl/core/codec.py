"""Between an agent's own Python values and rows of arrays. No JAX: worker processes import it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from jaxrl.core.errors import InputError

MASK = "action_mask"


class OutsideSpaceError(InputError):
    """A value that is none of its discrete space's choices."""


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """One array of a space, found by the keys in `path`. `sizes` are a discrete one's choices."""

    label: str
    shape: tuple[int, ...] = ()
    dtype: Any = np.float32
    path: tuple[Any, ...] = ()
    sizes: tuple[int, ...] = ()
    start: Any = 0

    def __post_init__(self) -> None:
        if self.sizes and (np.min(self.start) < -(2**31) or np.max(self._stop) > 2**31):
            raise InputError(
                f"{self.label} must fit 32-bit integers; its space runs from {self.start} to "
                f"{self._stop - 1}."
            )

    def read(self, values: Sequence[Any]) -> np.ndarray:
        """This part of each of `values`, stacked."""
        return self._stacked(self._within(values))

    def read_batch(self, batch: Any) -> np.ndarray:
        """This part of one value, whose arrays have a batch axis."""
        return self._stacked(self._within([batch])[0])

    def _within(self, values: Sequence[Any]) -> Sequence[Any]:
        for key in self.path:
            try:
                values = [value[key] for value in values]
            except (LookupError, TypeError):
                raise InputError(f"{self.label} must have an entry {key!r}.") from None
        return values

    def _stacked(self, values: Sequence[Any]) -> np.ndarray:
        try:
            array = np.array(values)
            fits = array.shape[1:] == self.shape and array.dtype.kind in "biuf"
        except (TypeError, ValueError):
            fits = False
        if not fits:
            array = np.array([self._conform(value) for value in values])
        if self.sizes:
            self._check_choices(array)
        elif self._holds_bytes and array.dtype != self.dtype:
            self._check_bytes(array)
        return array

    @cached_property
    def _holds_bytes(self) -> bool:
        return np.dtype(self.dtype).name in ("uint8", "int8")

    @cached_property
    def _stop(self) -> np.ndarray:
        return self.start + np.reshape(self.sizes, self.shape)

    def _check_choices(self, array: np.ndarray) -> None:
        """Refuse a value outside a discrete space, which would be encoded as no choice at all."""
        whole = array.dtype.kind != "f"
        if whole and not self.shape:  # the usual case, where Python is faster than NumPy
            listed = array.tolist()
            if self.start <= min(listed) and max(listed) < self.start + self.sizes[0]:
                return
        inside = (array >= self.start) & (array < self._stop)
        if not whole:
            inside &= array == np.floor(array)
        if not inside.all():
            first = array[np.argwhere(~inside)[0, 0]]
            raise OutsideSpaceError(
                f"{self.label} must be whole and from {self.start} to {self._stop - 1}, as its "
                f"space says; got {first}."
            )

    def _check_bytes(self, array: np.ndarray) -> None:
        """Refuse a value that would wrap around as it is stored."""
        limits = np.iinfo(self.dtype)
        outside = array[~((array > limits.min - 1) & (array < limits.max + 1))]
        if outside.size:
            raise InputError(
                f"{self.label} must be from {limits.min} to {limits.max}, as its space's dtype "
                f"{limits.dtype} says; got {outside[0]}."
            )

    def _conform(self, value: Any) -> np.ndarray:
        """`value` with any axes of length one added or dropped, or else the error."""
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.asarray(None)
        if array.dtype.kind not in "biuf":
            raise InputError(f"{self.label} must be numbers; got {value!r:.80}.")
        if array.squeeze().shape != tuple(size for size in self.shape if size != 1):
            raise InputError(f"{self.label} must have shape {self.shape}; got {array.shape}.")
        return array.reshape(self.shape)

    def flatten(self, array: np.ndarray) -> np.ndarray:
        """What `read` returned as `[row, width]`, with discrete entries one-hot."""
        flat = (array - self.start).reshape(len(array), -1)
        if not self.sizes:
            return flat
        return np.hstack([flat[:, [i]] == np.arange(size) for i, size in enumerate(self.sizes)])


@dataclasses.dataclass(frozen=True, eq=False)
class Member:
    """One agent's share of a team's arrays, or all of a single agent's.

    Attributes:
        flat: Whether its observations are flattened and padded, as in an unequal team.
        padded: Whether its actions are.
        mask_columns: Where its own choices lie in a mask; None for continuous actions.
        bounds: Its actions' bounds, if float32 cannot hold them.
    """

    parts: tuple[Part, ...]
    flat: bool
    action: Part
    padded: bool
    mask_columns: np.ndarray | None
    bounds: tuple[Any, Any] | None = None

    def split(self, obs: Any) -> tuple[Any, Any]:
        """An observation without its mask, and the mask or None."""
        if not (isinstance(obs, Mapping) and MASK in obs):
            return obs, None
        if any(part.path[:1] == (MASK,) for part in self.parts):  # its space keeps the entry
            return obs, None
        return without_mask(obs), obs[MASK]

    def write(self, columns: Sequence[np.ndarray], rows: Any, values: Sequence[Any]) -> None:
        """Put observations into `rows` of its `columns`, one for each array of the team's space."""
        if self.flat:
            flat = np.hstack([part.flatten(part.read(values)) for part in self.parts])
            columns[0][rows, : flat.shape[1]] = flat
        else:
            for column, part in zip(columns, self.parts, strict=True):
                column[rows] = part.read(values)

    def write_mask(self, row: np.ndarray, mask: Any) -> None:
        """Put one mask into `row`. A MultiDiscrete's may be one array, or one for each entry."""
        if self.mask_columns is None:
            raise InputError(f"{self.action.label} is continuous, so it cannot have a mask.")
        if isinstance(mask, (list, tuple)) and len(mask) and np.ndim(mask[0]):
            mask = np.concatenate(mask, axis=None)
        part = Part(f"{self.action.label} mask", self.mask_columns.shape)
        row[self.mask_columns] = part.read([mask])[0]

    def actions(self, column: np.ndarray) -> list[Any]:
        """Rows of actions as an environment takes them: Python integers, or arrays of their own."""
        own = self.action
        if self.padded:
            column = column.reshape(len(column), -1)[:, : math.prod(own.shape)]
            column = column.reshape(-1, *own.shape) + own.start
        if own.sizes and not own.shape:
            return column.tolist()
        column = column.astype(own.dtype)  # a copy, since some environments write to it
        column = column if self.bounds is None else column.clip(*self.bounds)
        return list(column) if own.shape else [np.array(x) for x in column]


def without_mask(entries: Mapping[str, Any]) -> Any:
    """What a dict of observations, or of their spaces, holds beside its mask."""
    rest = {name: entry for name, entry in entries.items() if name != MASK}
    return rest["observation"] if rest.keys() == {"observation"} else rest
