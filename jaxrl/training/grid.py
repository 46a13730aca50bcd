"""The axes of a sweep."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.core.checks import as_count
from jaxrl.core.errors import InputError
from jaxrl.core.memory import check_fits, host_memory
from jaxrl.training.summary import label

Grid = Mapping[str, Sequence[Any]]
Axes = dict[str, tuple[Any, ...]]

_LEAST_RUN_BYTES = 2**12  # what is kept of the smallest run


def sweep_axes(grid: Grid | None, seeds: int) -> Axes:
    """The checked values of each field of `grid`, and then of "seed"."""
    if not isinstance(grid, Mapping | None):
        raise InputError(f"grid must be a dict such as {{'lam': [0.9, 0.95]}}; got {grid!r}.")
    seeds = as_count("seeds", seeds)
    lengths = [len(x) for x in (grid or {}).values() if isinstance(x, (list, tuple, range))]
    runs = seeds * math.prod(lengths)  # counted first, since listing too many would never end
    advice = "Lower seeds, or shorten the grid."
    check_fits({f"sweep's {runs:,} runs": (runs * _LEAST_RUN_BYTES, advice)}, host_memory())
    axes = {name: _plain(values) for name, values in (grid or {}).items()}
    for name, values in axes.items():
        if name == "seed":
            raise InputError("grid cannot hold 'seed'. Give their number as `seeds`.")
        if not (isinstance(values, tuple) and values):
            raise InputError(f"grid[{name!r}] must be a list of some values; got {values!r}.")
        if any(_same(*pair) for pair in itertools.combinations(values, 2)):
            raise InputError(f"grid[{name!r}] holds a value twice: {values!r}.")
    return {**axes, "seed": tuple(range(seeds))}


def _plain(value: object) -> Any:
    """Arrays and lists as Python's numbers and tuples."""
    value = value.tolist() if isinstance(value, (np.ndarray, np.generic, jax.Array)) else value
    return tuple(map(_plain, value)) if isinstance(value, (list, tuple, range)) else value


def _same(a: object, b: object) -> bool:
    """Equality as an agent sees it: floats are float32, and a width is a tuple of one."""

    def seen(x: Any) -> Any:
        x = x[0] if isinstance(x, tuple) and len(x) == 1 else x
        return float(np.float32(x)) if isinstance(x, float) else x

    return bool(seen(a) == seen(b))


def position(name: str, values: tuple[Any, ...], where: dict[str, Any]) -> int:
    """The index in the axis `name` of the value that `where` asks for."""
    if name not in where and len(values) == 1:
        return 0
    for index, value in enumerate(values):
        if name in where and _same(value, _plain(where[name])):
            return index
    choices = f"0 to {len(values) - 1}" if name == "seed" else ", ".join(map(label, values))
    given = f"got {where[name]!r}" if name in where else "it was left out"
    raise InputError(f"select needs {name}, one of {choices}; {given}.")


def settings(axes: dict[str, tuple[Any, ...]]) -> list[dict[str, Any]]:
    """Every combination of the axes before "seed", in row-major order."""
    names = list(axes)[:-1]
    combinations = itertools.product(*(axes[name] for name in names))
    return [dict(zip(names, values, strict=True)) for values in combinations]
