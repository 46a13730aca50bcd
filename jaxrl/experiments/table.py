"""A run's metrics in memory."""

import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.types import Rows
from jaxrl.training.metrics import counted_by

CLOCKS = ("iteration", "steps", "seconds")


class Table:
    """The rows of a run of `iterations` of `batch` steps, in columns that are allocated once."""

    def __init__(self, iterations: int, batch: int, earlier: Rows) -> None:
        self._iterations, self._batch = iterations, batch
        self._columns: Rows = {}
        self.done, self._seconds = 0, 0.0
        if earlier:
            self._store(earlier)
            self._seconds = float(earlier["seconds"][-1])

    def add(self, metrics: Rows, seconds: float) -> Rows:
        """Take in the metrics of a chunk that took `seconds`, and return them after `CLOCKS`."""
        for name in metrics.keys() & CLOCKS:
            raise InputError(f"An agent's metric cannot be named {name!r}: fit writes that one.")
        count = np.arange(1, len(metrics["episodes"]) + 1)
        done, elapsed = self.done + count, self._seconds + seconds * count / len(count)
        clocks = done - 1, done * self._batch, elapsed.round(3)
        rows = dict(zip(CLOCKS, clocks, strict=True)) | metrics
        first = self.done
        self._store(rows)
        self._seconds += seconds
        return self.rows(first)

    def rows(self, first: int = 0, stop: int | None = None) -> Rows:
        """Those from `first` up to `stop`, or to the latest."""
        return {
            name: x[first : self.done if stop is None else stop]
            for name, x in self._columns.items()
        }

    def _store(self, rows: Rows) -> None:
        if not self._columns:
            self._columns = {
                name: np.empty((self._iterations, *x.shape[1:]), x.dtype)
                for name, x in rows.items()
            }
        # An environment may report a number in some episodes only.
        changed = sorted(rows.keys() ^ self._columns.keys())
        if changed := [
            name for name in changed if not counted_by(name) and name != "eval_episodes"
        ]:
            raise InputError(f"The agent's metrics have changed since the run began: {changed}.")
        for name, x in rows.items():
            if name not in self._columns:
                self._columns[name] = np.full((self._iterations, *x.shape[1:]), _gap(x), x.dtype)
        for name, column in self._columns.items():
            column[self.done : self.done + len(rows["steps"])] = rows.get(name, _gap(column))
        self.done += len(rows["steps"])


def _gap(column: np.ndarray) -> float:
    return np.nan if column.dtype.kind == "f" else 0


def without_clocks(rows: Rows) -> Rows:
    """The metrics that `train` returns."""
    return {name: column for name, column in rows.items() if name not in CLOCKS}
