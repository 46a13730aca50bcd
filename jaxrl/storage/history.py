"""metrics.csv: a row for each iteration, and a column for each number of each metric."""

import csv
import dataclasses
import io
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.storage.files import DamagedError, as_path, read_document

CONFIG, METRICS, CHECKPOINTS = "config.json", "metrics.csv", "checkpoints"
Rows = dict[str, np.ndarray]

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

    config: dict[str, Any]
    metrics: Rows
    axes: dict[str, list[Any]]


def read_history(path: Any) -> History:
    """Read the folder of a run or a sweep, whether it is finished, running, killed or diverged."""
    folder = as_path("path", path)
    config = read_document(folder / CONFIG, "run", "sweep")
    axes = config.get("axes", {})
    members = tuple(map(len, axes.values()))
    try:
        metrics = _parse(folder / METRICS)
        rows = len(metrics["steps"]) // math.prod(members)
        metrics = {name: x.reshape(*members, rows, *x.shape[1:]) for name, x in metrics.items()}
    except (ValueError, KeyError, IndexError) as error:
        raise DamagedError(
            f"{folder / METRICS} is not as jaxrl wrote it, with commas between numbers and a "
            f"header first: {error!r}. For a run, `jaxrl resume` writes it anew."
        ) from error
    return History(config, metrics, axes)


def header(rows: Rows, axes: Iterable[str] = ()) -> str:
    """The first line of a table of `rows`, after a column for each of a sweep's `axes`."""
    names = [_AXIS + axis for axis in axes]
    for name, column in rows.items():
        names += [name + "".join(f"[{i}]" for i in at) for at in np.ndindex(column.shape[1:])]
    return _line(names)


def lines(rows: Rows, member: Mapping[str, Any] | None = None) -> str:
    """A line for each of `rows`, with the digits that read back to the same bits."""
    columns = [x.reshape(len(x), math.prod(x.shape[1:])) for x in rows.values()]
    forms = ["%d" if x.dtype.kind in "iub" else "%r" if x.itemsize > 4 else "%.9g" for x in columns]
    form = ",".join(f for f, x in zip(forms, columns, strict=True) for _ in range(x.shape[1]))
    labels = _line(member.values())[:-1] + "," if member else ""
    table = np.concatenate([x.astype(np.float64) for x in columns], axis=1)
    return "".join(f"{labels}{form % tuple(row.tolist())}\n" for row in table)


def _line(cells: Iterable[Any]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(map(str, cells))
    return text.getvalue()


def _parse(path: Path) -> Rows:
    # A kill can leave a last line without its end, and perhaps without all of its last number.
    whole = path.read_text("utf-8-sig").split("\n")[:-1] if path.exists() else []
    names = next(csv.reader(whole[:1] or ["iteration,steps"]))
    used = [i for i, name in enumerate(names) if not name.startswith(_AXIS)]
    table = np.zeros((0, len(used)))
    if body := [line for line in whole[1:] if line.strip(", ")]:
        table = np.loadtxt(body, delimiter=",", quotechar='"', comments=None, usecols=used, ndmin=2)
    found: dict[str, dict[tuple[int, ...], int]] = {}
    for column, i in enumerate(used):
        name, index = _ELEMENT.fullmatch(names[i]).groups()  # type: ignore[union-attr]
        found.setdefault(name, {})[tuple(map(int, re.findall(r"\d+", index)))] = column
    return {
        name: table[:, [at[i] for i in sorted(at)]].reshape(len(table), *(i + 1 for i in max(at)))
        for name, at in found.items()
    }
