"""The axes of a sweep."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.core.checks import as_count
from jaxrl.core.errors import InputError, nearest
from jaxrl.core.memory import check_fits, host_memory
from jaxrl.training.summary import label

Grid = Mapping[str, Sequence[Any]]
Settings = Sequence[Mapping[str, Any]]
Axes = dict[str, tuple[Any, ...]]

ENV = "env."  # what the name of an environment's setting begins with
LISTED = "setting"  # the axis of a list of settings
_LEAST_RUN_BYTES = 2**12  # what is kept of the smallest run


def sweep_axes(grid: Grid | None, seeds: int, listed: Settings | None = None) -> Axes:
    """The checked values of any `listed` settings, of each field of `grid`, and then of "seed"."""
    if not isinstance(grid, Mapping | None):
        raise InputError(f"grid must be a dict such as {{'lam': [0.9, 0.95]}}; got {grid!r}.")
    seeds = as_count("seeds", seeds)
    first = {} if listed is None else {LISTED: _listed(listed, grid or {})}
    lengths = [
        len(x) for x in {**first, **(grid or {})}.values() if isinstance(x, (list, tuple, range))
    ]
    runs = seeds * math.prod(lengths)  # counted first, since listing too many would never end
    advice = "Lower seeds, or shorten the grid."
    check_fits({f"sweep's {runs:,} runs": (runs * _LEAST_RUN_BYTES, advice)}, host_memory())
    axes = {name: _plain(values) for name, values in (grid or {}).items()}
    for name, values in axes.items():
        if name == "seed":
            raise InputError("grid cannot hold 'seed'. Give their number as `seeds`.")
        if name == LISTED:
            raise InputError(f"grid cannot hold {LISTED!r}, which is the axis of `settings`.")
        if not (isinstance(values, tuple) and values):
            raise InputError(f"grid[{name!r}] must be a list of some values; got {values!r}.")
        if any(_same(*pair) for pair in itertools.combinations(values, 2)):
            raise InputError(f"grid[{name!r}] holds a value twice: {values!r}.")
    return {**first, **axes, "seed": tuple(range(seeds))}


def _listed(listed: Settings, grid: Grid) -> tuple[dict[str, Any], ...]:
    if not (isinstance(listed, (list, tuple)) and listed) or not all(
        isinstance(setting, Mapping) for setting in listed
    ):
        raise InputError(
            f"settings must be a list of some dicts, such as [{{'lam': 0.9}}]; got {listed!r:.80}."
        )
    for name in {name for setting in listed for name in setting} & {*grid, "seed"}:
        raise InputError(f"settings cannot hold {name!r}, which is an axis of the sweep already.")
    return tuple({name: _plain(x) for name, x in setting.items()} for setting in listed)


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


def place_of(axes: Axes, where: dict[str, Any]) -> tuple[int, ...]:
    """The index on each axis of the run that `where` asks for."""
    names = {name: None for setting in axes.get(LISTED, ()) for name in setting}
    for name in where.keys() - axes.keys() - names.keys():
        raise InputError(f"The sweep has no axis {name!r}. {nearest(name, {**axes, **names})}")
    if LISTED in axes:
        own = {name: _plain(x) for name, x in where.items() if name in names}
        if LISTED not in where and (own or {} in axes[LISTED]):
            where = where | {LISTED: _matching(axes[LISTED], own)}
        axes = axes | {LISTED: tuple(range(len(axes[LISTED])))}
    return tuple(_position(name, values, where) for name, values in axes.items())


def _matching(listed: tuple[dict[str, Any], ...], wanted: dict[str, Any]) -> int:
    for index, setting in enumerate(listed):
        if setting.keys() == wanted.keys() and all(_same(setting[n], wanted[n]) for n in wanted):
            return index
    raise InputError(f"The sweep has no setting {wanted}. Give one whole, or {LISTED}=INDEX.")


def _position(name: str, values: tuple[Any, ...], where: dict[str, Any]) -> int:
    if name not in where and len(values) == 1:
        return 0
    for index, value in enumerate(values):
        if name in where and _same(value, _plain(where[name])):
            return index
    counted = name in ("seed", LISTED)
    choices = f"0 to {len(values) - 1}" if counted else ", ".join(map(label, values))
    given = f"got {where[name]!r}" if name in where else "it was left out"
    raise InputError(f"select needs {name}, one of {choices}; {given}.")


def settings(axes: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Every combination of the axes before "seed", in row-major order."""
    choices = [x if name == LISTED else [{name: y} for y in x] for name, x in axes.items()][:-1]
    combinations = itertools.product(*choices)
    return [{name: x for part in parts for name, x in part.items()} for parts in combinations]
