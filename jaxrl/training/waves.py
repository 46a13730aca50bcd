"""Episodes that play side by side, and where to cut those that would never end."""

import contextlib
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import jax
import numpy as np

from jaxrl.training.metrics import joined

LONGEST = 100_000  # an episode that outlasts this is taken to be endless
_LEAST_CUT, _MARGIN = 1_000, 4

OnProgress = Callable[[int, int], object]


class Tally(NamedTuple):
    """One row for each episode. A team's `returns` are `[episode, agent]`."""

    returns: jax.Array | np.ndarray
    lengths: jax.Array | np.ndarray
    finished: jax.Array | np.ndarray
    info: dict


class Wave(Protocol):
    """Episodes that started together."""

    stride: int  # the steps between two reports of progress

    def advance(self, until: int) -> Tally:
        """Play on until all episodes have ended or have `until` steps."""

    def alone(self, row: int) -> contextlib.AbstractContextManager["Wave"]:
        """A copy of one episode, to play without the others."""


def play(waves: Iterable[Wave], max_steps: int | None, on_progress: OnProgress | None) -> Tally:
    """The episodes of all `waves`, cut at `max_steps`.

    Without `max_steps`, whenever episodes last far longer than any that has ended, one of them
    plays on alone. Only if that one outlasts `LONGEST` are they cut, so an endless task costs one
    long episode, and a task whose episodes all end loses none.
    """
    tallies: list[Tally] = []
    done = steps = 0
    limit, endless = max_steps or _LEAST_CUT, False

    def run(wave: Wave, start: int, until: int, counted: bool) -> Tally:
        nonlocal steps
        for time in range(start, until, wave.stride):
            tally = wave.advance(end := min(time + wave.stride, until))
            steps += int((tally.lengths.clip(time, end) - time).sum())
            if tally.finished.all():
                break
            if on_progress:
                on_progress(done + int(tally.finished.sum()) if counted else done, steps)
        return tally

    for wave in waves:
        time = 0
        while True:
            tally, time = run(wave, time, limit, counted=True), limit
            if max_steps:
                break
            longest = int(tally.lengths[tally.finished].max(initial=0))
            limit = min(max(limit, _MARGIN * longest), LONGEST)
            if tally.finished.all() or time == LONGEST or (endless and time == limit):
                break
            if time == limit:
                with wave.alone(int(tally.finished.argmin())) as single:
                    trial = run(single, 0, LONGEST, counted=False)
                if endless := not trial.finished[0]:
                    break
                limit = min(max(2 * limit, _MARGIN * int(trial.lengths[0])), LONGEST)
        tallies.append(tally)
        done += len(tally.finished)
        if on_progress:
            on_progress(done, steps)
    returns, lengths, finished, infos = zip(*tallies, strict=True)
    info = joined(infos, [len(x) for x in lengths])
    return Tally(np.concatenate(returns), np.concatenate(lengths), np.concatenate(finished), info)
