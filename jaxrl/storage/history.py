"""metrics.csv: a row for each iteration, and a column for each number of each metric."""

import csv
import dataclasses
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.core.types import Rows
from jaxrl.storage.config_file import read_config
from jaxrl.storage.files import DamagedError, Document, StorageError, as_path

METRICS, CHECKPOINTS, POLICY = "metrics.csv", "checkpoints", "policy"

_ELEMENT = re.compile(r"(.*?)((?:\[\d+\])*)", re.DOTALL)  # as in advantage_histogram[3]
_AXIS = "grid."  # a swept field, such as actor_lr, can be a metric too


@dataclasses.dataclass(frozen=True)
class History:
    """What the folder of a run or a sweep says of it.

    Attributes:
        config: The contents of config.json.
        metrics: For each name, float64 `[*axes, iteration, ...]`.
        axes: A sweep's settings and seeds; empty for a run.
    """

    config: Document
    metrics: Rows
    axes: dict[str, list[Any]]


def read_history(path: object) -> History:
    """Read the folder of a run or a sweep, whether it is finished, running, killed or diverged.

    Rows and columns may be in any order. A sweep's runs that have not finished are all NaN.

    Args:
        path: The folder.

    Returns:
        Its `config`, its `metrics` as `[*axes, iteration, ...]`, and a sweep's `axes`.
    """
    folder = as_path("path", path)
    config = read_config(folder, "run", "sweep")
    try:
        metrics = _metrics(folder, config)
    except (ValueError, csv.Error) as error:
        advice = "Restore it from a copy, or have `jaxrl resume` write it anew."
        raise DamagedError(f"{folder / METRICS} cannot be read: {error}. {advice}") from error
    except OSError as error:
        raise StorageError(f"Could not read {folder / METRICS}: {error.strerror}.") from error
    return History(config, metrics, config.get("axes", {}))


def header(rows: Rows, axes: Iterable[str] = ()) -> str:
    """The first line of a table of `rows`, after a column for each of a sweep's `axes`."""
    names = [_AXIS + axis for axis in axes]
    for name, column in rows.items():
        names += [_title(name, at) for at in np.ndindex(column.shape[1:])]
    return _line(names)


def lines(rows: Rows, member: Mapping[str, object] | None = None) -> str:
    """A line for each of `rows`, with the digits that read back to the same bits."""
    columns = [x.reshape(len(x), math.prod(x.shape[1:])) for x in rows.values()]
    forms = ["%d" if x.dtype.kind in "iub" else "%r" if x.itemsize > 4 else "%.9g" for x in columns]
    form = ",".join(f for f, x in zip(forms, columns, strict=True) for _ in range(x.shape[1]))
    labels = _line(member.values())[:-1] + "," if member else ""
    table = np.concatenate([x.astype(np.float64) for x in columns], axis=1)
    return "".join(f"{labels}{form % tuple(row.tolist())}\n" for row in table)


def _line(cells: Iterable[object]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(map(str, cells))
    return text.getvalue()


def _metrics(folder: Path, config: Document) -> Rows:
    axes, path = config.get("axes", {}), folder / METRICS
    names, rows, unended = _cells(path.read_text("utf-8-sig") if path.exists() else "")
    labels = [_AXIS + axis for axis in axes]
    if not names:
        names = [*labels, "iteration", "steps"]
    if missing := [name for name in (*labels, "iteration", "steps") if name not in names]:
        raise ValueError(
            f"its first line must name the columns, with commas between, but has no {missing[0]!r}"
        )
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"it has two columns named {twice[0]!r}")
    for line, row in rows.items():
        if len(row) != len(names):
            raise ValueError(f"line {line} has {len(row)} cells, not {len(names)}")
    columns = {name: [row[i] for row in rows.values()] for i, name in enumerate(names)}
    if unended and _may_be_cut(folder, config, columns["iteration"]):
        columns[names[-1]][-1] = "nan"
    numbers = {
        name: _numbers(name, cells, rows)
        for name, cells in columns.items()
        if not name.startswith(_AXIS)
    }
    places = [_positions(axis, values, columns[_AXIS + axis]) for axis, values in axes.items()]
    order = _order(axes, places, numbers["iteration"], config.get("finished", True))
    # Where `order` is -1 it takes the NaN.
    return _stacked({name: np.append(x, np.nan)[order] for name, x in numbers.items()})


def _cells(text: str) -> tuple[list[str], dict[int, list[str]], bool]:
    """The header, each row by its line's number, and whether the last row lacks its newline."""
    reader = csv.reader(io.StringIO(text if "\n" in text else ""))
    numbered = ((reader.line_num, row) for row in reader)
    rows = {line: row for line, row in numbered if any(map(str.strip, row))}
    names = [name.strip() for name in rows.pop(min(rows))] if rows else []
    while names and not names[-1]:  # a spreadsheet's spare columns
        names.pop()
    rows = {n: row if any(row[len(names) :]) else row[: len(names)] for n, row in rows.items()}
    unended = reader.line_num in rows and not text.endswith("\n")
    if unended and len(rows[reader.line_num]) < len(names):  # cut short by a kill
        del rows[reader.line_num]
        unended = False
    return names, rows, unended


def _may_be_cut(folder: Path, config: Document, iterations: list[str]) -> bool:
    """Whether a kill could have come inside the last row's last number."""
    if config["kind"] == "sweep":
        return not config.get("finished", True)
    # A checkpoint and its policy are only written once their rows are.
    written = len(iterations)
    if (folder / CHECKPOINTS).exists():
        saved = (folder / CHECKPOINTS / str(written)).exists()
    else:
        saved = (folder / POLICY).exists()
    return "steps" in config and iterations[-1] == str(written - 1) and not saved


def _numbers(name: str, cells: list[str], lines: Iterable[int]) -> np.ndarray:
    numbers = []
    for line, cell in zip(lines, cells, strict=True):
        try:
            numbers.append(float(cell.strip() or "nan"))  # pandas writes NaN as nothing
        except ValueError:
            raise ValueError(f"{name} on line {line} must be a number; got {cell!r}") from None
    return np.array(numbers)


def _positions(axis: str, values: list[object], cells: list[str]) -> list[int]:
    """The place of each of `cells` among an axis's `values`."""

    def meaning(text: str) -> object:
        """A spreadsheet saves 1e-05 as 1.00E-05, and True as TRUE."""
        try:
            return f"{float(text):.14g}"
        except ValueError:
            return text.strip().casefold()

    exact = {str(value): i for i, value in enumerate(values)}
    alike = {meaning(text): i for text, i in exact.items()} | {"": exact.get("None")}
    found = {cell: exact.get(cell, alike.get(meaning(cell))) for cell in set(cells)}
    places = {cell: place for cell, place in found.items() if place is not None}
    if unknown := sorted(found.keys() - places.keys()):
        raise ValueError(f"{_AXIS}{axis} must be one of {', '.join(exact)}; got {unknown[0]!r}")
    return [places[cell] for cell in cells]


def _order(
    axes: dict[str, list[object]], places: list[list[int]], iterations: np.ndarray, finished: bool
) -> np.ndarray:
    """The row for each run and iteration, `[*axes, iteration]`, or -1 for one that is to come."""

    def refuse(problem: str, where: np.ndarray) -> None:
        if len(found := np.argwhere(where)):
            *place, iteration = found[0]
            run = [f"{axis}={axes[axis][i]}" for axis, i in zip(axes, place, strict=True)]
            more = f", and likewise for {len(found) - 1:,} more" if len(found) > 1 else ""
            raise ValueError(f"{problem} {', '.join([*run, f'iteration={iteration}'])}{more}")

    odd = ~((iterations >= 0) & (iterations < 2**31) & (iterations == iterations.round()))
    if odd.any():
        raise ValueError(f"iteration must be a whole number from 0; got {iterations[odd][0]:g}")
    # With an iteration beyond this one, an earlier row is missing too.
    numbers = iterations.clip(max=len(iterations)).astype(int)
    index = *places, numbers
    least = int(bool(axes) and finished)
    shape = *map(len, axes.values()), numbers.max(initial=least - 1) + 1
    counts, order = np.zeros(shape, int), np.full(shape, -1)
    if len(iterations):
        np.add.at(counts, index, 1)
        order[index] = np.arange(len(iterations))
    if finished:
        refuse("it has no row for", counts == 0)
    refuse("it has several rows for", counts > 1)
    return order


def _stacked(columns: Rows) -> Rows:
    """The columns of each vector or matrix, as one array."""
    found: dict[str, dict[tuple[int, ...], np.ndarray]] = {}
    for title, column in columns.items():
        name, index = _ELEMENT.fullmatch(title).groups()  # type: ignore[union-attr]
        found.setdefault(name, {})[tuple(map(int, re.findall(r"\d+", index)))] = column
    metrics = {}
    for name, parts in found.items():
        shape = tuple(i + 1 for i in max(parts))
        for at in itertools.filterfalse(parts.__contains__, np.ndindex(shape)):
            raise ValueError(f"it has no column {_title(name, at)!r}")
        stack = np.stack([parts[at] for at in np.ndindex(shape)], -1)
        metrics[name] = stack.reshape(*stack.shape[:-1], *shape)
    return metrics


def _title(name: str, at: tuple[int, ...]) -> str:
    return name + "".join(f"[{i}]" for i in at)
