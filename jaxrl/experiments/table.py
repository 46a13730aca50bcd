"""A run's metrics in memory."""

import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.types import Rows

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
        self._store(rows)
        self._seconds += seconds
        return rows

    def rows(self) -> Rows:
        """All so far."""
        return {name: column[: self.done] for name, column in self._columns.items()}

    def _store(self, rows: Rows) -> None:
        if not self._columns:
            self._columns = {
                name: np.empty((self._iterations, *x.shape[1:]), x.dtype)
                for name, x in rows.items()
            }
        if changed := sorted(rows.keys() ^ self._columns.keys()):
            raise InputError(f"The agent's metrics have changed since the run began: {changed}.")
        for name, x in rows.items():
            self._columns[name][self.done : self.done + len(x)] = x
        self.done += len(rows["steps"])


def without_clocks(rows: Rows) -> Rows:
    """The metrics that `train` returns."""
    return {name: column for name, column in rows.items() if name not in CLOCKS}
