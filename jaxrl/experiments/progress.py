"""Progress on standard error: a bar in a terminal, and a line now and then anywhere else."""

import datetime
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Self

import numpy as np
from rich import progress as bars
from rich.console import Console

from jaxrl.core.types import Rows
from jaxrl.experiments.processes import is_first
from jaxrl.training.metrics import SIDE, sides

_LINE_SECONDS, _MOST_SIDES = 10.0, 4


class Progress:
    """Follows a run from `done` steps to `total`. `team` says that returns are per agent."""

    def __init__(self, done: int, total: int, team: bool) -> None:
        self._start, self._done, self._total = done, done, total
        self._label = "return per agent" if team else "return"
        self._return, self._evaluation = "none yet", ""
        self._began = self._printed = self._now = time.perf_counter()
        self._warm: tuple[float, int] | None = None  # time and steps after the first iteration
        console = Console(stderr=True)
        columns = bars.BarColumn(20), bars.TextColumn("{task.description}", markup=False)
        self._bar = None
        if console.is_interactive:
            self._bar = bars.Progress(
                *columns, console=console, transient=True, refresh_per_second=2
            )
            self._task = self._bar.add_task("compiling", total=total, completed=done)

    def skip(self, steps: int) -> None:
        """Count `steps` as done earlier."""
        self._start += steps
        self._warm = self._warm and (self._warm[0], self._warm[1] + steps)

    def __enter__(self) -> Self:
        if self._bar is not None:
            self._bar.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()
        if failure is None and self._warm is not None:
            print(self._summary(*self._warm), flush=True)

    def add(self, rows: Rows, before: int = 0, runs: int = 1) -> None:
        """Take in a chunk's metrics, of so many `runs`, which follow `before` steps of others."""
        self._now, self._done = time.perf_counter(), before + runs * int(rows["steps"][-1])
        self._warm = self._warm or (self._now, self._done)
        if (ended := rows["episodes"] > 0).any():

            def mean(name: str) -> str:
                return f"{np.average(rows[name][ended], weights=rows['episodes'][ended]):,.2f}"

            rivals = [f"{side} {mean(SIDE + side)}" for side in sides(rows)]
            self._return = ", ".join(rivals[:_MOST_SIDES]) or mean("episode_return")
        if "eval_return" in rows and (played := rows["eval_episodes"] > 0).any():
            latest = rows["eval_return"][played.reshape(len(played), -1).any(1)][-1]
            self._evaluation = f", greedy {latest.mean():,.2f}"
        returns = f"{self._label} {self._return}{self._evaluation}"
        text = f"{self._done:,}/{self._total:,} steps, {returns}"
        if rate := self._rate(*self._warm):
            left = datetime.timedelta(seconds=round((self._total - self._done) / rate))
            text += f", {left} left"
        if self._bar is not None:
            self._bar.update(self._task, completed=self._done, description=text)
        elif self._now - self._printed >= _LINE_SECONDS or self._done == self._total:
            self._printed = self._now
            print(text, file=sys.stderr, flush=True)

    def _rate(self, since: float, steps: int) -> float:
        return (self._done - steps) / (self._now - since) if self._done > steps else 0.0

    def _summary(self, warm: float, steps: int) -> str:
        text = f"Trained {self._done - self._start:,} steps in {self._now - self._began:.1f} s"
        if not (rate := self._rate(warm, steps)):
            return f"{text}, compilation included."
        return (
            f"{text}: {warm - self._began:.1f} s to compile and run the first iteration, then "
            f"{rate:,.0f} steps a second."
        )


def following(
    wanted: bool, done: int, total: int, team: bool
) -> AbstractContextManager[Progress | None]:
    """A `Progress`, if one is `wanted` and this is the process that prints."""
    return Progress(done, total, team) if wanted and is_first() else nullcontext()
