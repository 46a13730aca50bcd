"""The loop of `fit`: a chunk of iterations, then its side effects."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.core.errors import InputError, JaxrlError, check_choice
from jaxrl.experiments import rescue
from jaxrl.experiments.job import Job
from jaxrl.experiments.processes import is_first, largest, raised_in_all, together
from jaxrl.experiments.progress import Progress
from jaxrl.experiments.recorder import Recorder
from jaxrl.experiments.table import Table, without_clocks
from jaxrl.storage.checkpoints import Checkpoint
from jaxrl.storage.history import Rows
from jaxrl.training.driver import MAX_CHUNK, result
from jaxrl.training.state import QUANTITIES, Run, TrainState

_CHUNK_SECONDS = 0.5


class DivergenceError(JaxrlError):
    """Training met a NaN or an infinity. `run` is the run as it ended, with its metrics."""

    run: Run


@dataclasses.dataclass(frozen=True)
class Watchers:
    """Who follows a run: the arguments of `fit` that do not change its result."""

    on_metrics: Callable[[dict[str, Any]], object] | None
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


def run(job: Job, folder: Path | None, earlier: Checkpoint | None, watchers: Watchers) -> Run:
    """Train from the start, or from `earlier`, to the job's end or until told to stop."""
    table = Table(job.iterations, job.batch, earlier.rows if earlier else {})
    with contextlib.ExitStack() as stack:
        driver = stack.enter_context(job.driver)
        recorder = stack.enter_context(Recorder(folder, job, table.done)) if folder else None
        progress = None
        if watchers.progress and is_first():
            span = table.done * job.batch, job.iterations * job.batch
            progress = stack.enter_context(Progress(*span, team=bool(job.config["agents"])))
        clock, length, stopping = time.perf_counter(), 1, 0
        if earlier is None:
            state = job.start()
        else:
            state = driver.resume(restored(job, earlier))
            del earlier  # its replay can be large
        if recorder and table.done == job.iterations:  # only its policy can be missing
            recorder.save(state, table.rows())
        spare = None
        try:
            while table.done < job.iterations and not stopping:
                spare = rescue.spare(state) if recorder else None
                began = time.perf_counter()
                state, metrics = driver.advance(state, min(length, job.iterations - table.done))
                clock, before = time.perf_counter(), clock
                rows = table.add(metrics, clock - before)
                if recorder:
                    recorder.add(rows)
                if progress:
                    progress.add(rows)
                asked = together(partial(watchers.tell, rows))
                if state.divergence.iteration >= 0:
                    raise _divergence(job, state, table, recorder)
                target = min(_CHUNK_SECONDS, recorder.interval) if recorder else _CHUNK_SECONDS
                length, due, stopping = largest(
                    _next_length(len(rows["steps"]), clock - began, target),
                    bool(recorder and recorder.due()),
                    asked,
                )
                if recorder and (due or stopping or table.done == job.iterations):
                    recorder.save(state, table.rows())
        except BaseException as error:
            if recorder and not stopping and raised_in_all(error):
                rescue.save(driver, spare, table, recorder, time.perf_counter() - clock)
            raise
    return result(driver.agent, driver.env, state, without_clocks(table.rows()), table.done)


def _next_length(last: int, seconds: float, target: float) -> int:
    """The iterations that fill `target` seconds. It grows by steps: one timing can mislead."""
    return int(max(min(last * target / max(seconds, 1e-6), 8 * last, MAX_CHUNK), 1))


def _divergence(
    job: Job, state: TrainState, table: Table, recorder: Recorder | None
) -> DivergenceError:
    divergence = jax.device_get(state.divergence)
    message = f"Training diverged. {divergence.describe()}"
    if recorder:
        quantity, iteration = QUANTITIES[int(divergence.quantity)], int(divergence.iteration)
        recorder.diverged({"quantity": quantity, "iteration": iteration, "message": message})
        kept = f"The checkpoint at {recorder.saved * job.batch:,} steps is kept."
        message += f" {kept if recorder.saved else 'No checkpoint had been made yet.'}"
    error = DivergenceError(message)
    error.run = result(
        job.driver.agent, job.driver.env, state, without_clocks(table.rows()), table.done
    )
    return error
