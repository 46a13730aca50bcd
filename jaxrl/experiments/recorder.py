"""Writing a run's folder as the run goes."""

import logging
import math
import time
from pathlib import Path
from typing import Self

from jaxrl.core.types import Rows
from jaxrl.experiments.job import Job
from jaxrl.experiments.processes import is_first, on_first, together
from jaxrl.models.policy import Policy
from jaxrl.storage import checkpoints, files, run_folder, tensorboard
from jaxrl.storage.config_file import CONFIG
from jaxrl.storage.description import rebuild
from jaxrl.storage.policies import BEST, POLICY, save_policy
from jaxrl.training.sharding import local
from jaxrl.training.state import TrainState

_DEFAULT_SECONDS = 60.0
_DEFAULT_SHARE = 0.02  # of a run's time, at most, goes to checkpoints

_log = logging.getLogger("jaxrl")


class Checkpointer:
    """Saves `job` in `folder`, which holds `saved` iterations. All processes make each call."""

    def __init__(self, folder: Path, job: Job, saved: int) -> None:
        self._folder, self._job, self.saved = folder, job, saved
        self._every = rebuild(job.config.get("checkpoint_every"))
        self.interval = _DEFAULT_SECONDS if self._every is None else self._every
        self._since = time.perf_counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def add(self, rows: Rows) -> None:
        """Log the rows of a chunk."""

    def rewrite(self, rows: Rows) -> None:
        """Make `rows` all that has been logged."""

    def due(self) -> bool:
        """Whether it is time for a checkpoint, by the first process's clock."""
        return is_first() and time.perf_counter() - self._since >= self.interval

    def save(self, state: TrainState, rows: Rows) -> None:
        """Write a checkpoint."""
        began, whole = time.perf_counter(), checkpoints.Checkpoint(state, rows)
        if whole.iterations > self.saved:
            together(lambda: checkpoints.save(self._folder, whole, writes=is_first()))
        self.saved, self._since = whole.iterations, time.perf_counter()
        if self._every is None:
            self.interval = max(_DEFAULT_SECONDS, (self._since - began) / _DEFAULT_SHARE)

    def finish(self, state: TrainState, rows: Rows) -> None:
        """Take note of the state in which training ended or was stopped."""


class Recorder(Checkpointer):
    """Keeps a run's whole folder: metrics.csv, the policy and TensorBoard's events too."""

    _events: tensorboard.Events | None = None
    _warned = False

    def __exit__(self, *_: object) -> None:
        if self._events is not None:
            self._events.close()

    def add(self, rows: Rows) -> None:
        on_first(lambda: self._add(rows))

    def save(self, state: TrainState, rows: Rows) -> None:
        super().save(state, rows)
        policy = local(self._job.driver.agent.policy(state.agent))
        best = local(state.best)
        on_first(lambda: self._save_policy(policy))
        if best is not None and best.score > -math.inf and type(best.policy) is Policy:
            on_first(lambda: save_policy(self._folder / BEST, best.policy))

    finish = save

    def rewrite(self, rows: Rows) -> None:
        on_first(lambda: run_folder.write_metrics(self._folder, rows, append=False))

    def diverged(self, divergence: files.Document) -> None:
        """Note in config.json what ended the run."""
        config = self._job.config | {"divergence": divergence}
        on_first(lambda: files.write_document(self._folder / CONFIG, "run", config))

    def _add(self, rows: Rows) -> None:
        first = rows["iteration"][0] == 0
        if first:
            run_folder.expect_checkpoints(self._folder)
        run_folder.write_metrics(self._folder, rows, append=not first)
        if self._events is None and self._job.config["tensorboard"]:
            self._events = tensorboard.Events(self._folder, self.saved * self._job.batch)
        if self._events is not None:
            self._events.add(rows)

    def _save_policy(self, policy: object) -> None:
        if type(policy) is Policy:
            save_policy(self._folder / POLICY, policy)
        elif not self._warned:
            self._warned = True
            _log.warning(
                "The agent's policy is not a jaxrl.Policy, so %s is not written. "
                "Use jaxrl.load_run(path, agent=...).policy.",
                self._folder / POLICY,
            )
