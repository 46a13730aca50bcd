"""The loop of `fit` and `fit_sweep`: a chunk of iterations, then its side effects."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jaxrl.core.errors import InputError, check_choice
from jaxrl.core.types import Rows
from jaxrl.experiments import rescue
from jaxrl.experiments.job import Job
from jaxrl.experiments.processes import is_first, largest, raised_in_all, together
from jaxrl.experiments.recorder import Checkpointer
from jaxrl.experiments.table import Table
from jaxrl.storage.checkpoints import Checkpoint
from jaxrl.training.driver import MAX_CHUNK
from jaxrl.training.state import TrainState

_CHUNK_SECONDS = 0.5
type OnMetrics = Callable[[dict[str, Any]], object]


@dataclasses.dataclass(frozen=True)
class Watchers:
    """Who follows a run: the arguments of `fit` that do not change its result."""

    on_metrics: OnMetrics | None
    progress: bool
    stop: Callable[[], bool] | None

    def __post_init__(self) -> None:
        check_choice("progress", self.progress, (True, False))
        for name in ("on_metrics", "stop"):
            if (value := getattr(self, name)) is not None and not callable(value):
                raise InputError(f"{name} must be a function; got {value!r}.")

    def tell(self, rows: Rows) -> bool:
        """Pass each of `rows` to `on_metrics`, and return whether `stop` asks to stop."""
        if self.on_metrics is not None and is_first():
            columns = (x.tolist() if x.ndim == 1 else x for x in rows.values())
            for row in zip(*columns, strict=True):
                self.on_metrics(dict(zip(rows, row, strict=True)))
        return bool(self.stop and self.stop())


def restored(job: Job, checkpoint: Checkpoint) -> TrainState:
    """The stored state, with its schedules set to the job's total."""
    return checkpoint.state.replace(iterations=np.array(job.iterations, np.int32))


def run(
    job: Job,
    saver: Checkpointer | None,
    earlier: Checkpoint | None,
    watchers: Watchers,
    show: Callable[[Rows], None] | None,
) -> tuple[TrainState, Rows]:
    """Train from the start, or from `earlier`, until the job's end, its failure or a `stop`.

    `saver` and `show` get each chunk's rows. It returns the last state and all rows, with
    their clocks.
    """
    table = Table(job.iterations, job.batch, earlier.rows if earlier else {})
    with job.driver as driver, saver or contextlib.nullcontext():
        clock, length, stopping = time.perf_counter(), 1, 0
        if earlier is None:
            state = job.start()
        else:
            state = driver.resume(restored(job, earlier))
            earlier.release()
        spare = None
        try:
            while table.done < job.iterations and not stopping:
                spare = rescue.spare(state) if saver else None
                began = time.perf_counter()
                state, metrics = driver.advance(state, min(length, job.iterations - table.done))
                clock, before = time.perf_counter(), clock
                first, columns = table.done, len(table.rows())
                rows = table.add(metrics, clock - before)
                if saver and first and len(rows) > columns:
                    saver.rewrite(table.rows(stop=first))
                if saver:
                    saver.add(rows)
                if show:
                    show(rows)
                asked = together(partial(watchers.tell, rows))
                if driver.has_failed(state):
                    return state, table.rows()
                target = min(_CHUNK_SECONDS, saver.interval) if saver else _CHUNK_SECONDS
                length, due, stopping = largest(
                    _next_length(len(rows["steps"]), clock - began, target),
                    bool(saver and saver.due()),
                    asked,
                )
                if saver and (due or stopping) and table.done < job.iterations:
                    saver.save(state, table.rows())
            if saver:
                saver.finish(state, table.rows())
        except BaseException as error:
            if saver and not stopping and raised_in_all(error):
                rescue.save(driver, spare, table, saver, time.perf_counter() - clock)
            raise
    return state, table.rows()


def _next_length(last: int, seconds: float, target: float) -> int:
    """The iterations that fill `target` seconds. It grows by steps: one timing can mislead."""
    return int(max(min(last * target / max(seconds, 1e-6), 8 * last, MAX_CHUNK), 1))
