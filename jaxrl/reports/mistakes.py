"""Naming the mistake behind wrong advantages, by making each known one and comparing."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxrl.reports.batch import Batch
from jaxrl.reports.findings import Finding, place

_MISTAKES = {
    "value_leak": (
        "a value is bootstrapped after a terminal step",
        "Multiply the next value by 1 - terminated.",
    ),
    "trace_not_cut": (
        "the trace runs on from one episode into the next",
        "Multiply the next advantage by (1 - terminated) * (1 - truncated).",
    ),
    "truncation_as_termination": (
        "a time limit is taken for a termination",
        "At a truncation, bootstrap from the final observation's value and cut only the trace.",
    ),
    "reset_bootstrap": (
        "a truncated step bootstraps from the next episode's first value",
        "Keep the final observation from before the reset, and use its value.",
    ),
    "shifted_flags": (
        "the episode-end flags are shifted by one step",
        "The flag used at step t must say whether the action at step t ended the episode.",
    ),
}


class _Attempt(NamedTuple):
    """One way to compute GAE: what it bootstraps from, where it does not, and where it cuts."""

    mistakes: list[str]
    next_values: np.ndarray
    stop: np.ndarray
    cut: np.ndarray


def explain(batch: Batch, given: np.ndarray) -> list[Finding]:
    """Nothing if `given` is right, raw or normalised; otherwise what reproduces it."""
    wrong = _mismatches(batch, given, batch.estimates)
    if not wrong.any():
        return []

    def misses(attempt: _Attempt) -> int:
        errors = batch.rewards + batch.gamma * ~attempt.stop * attempt.next_values - batch.values
        made = batch.trace(errors, batch.gamma * batch.lam, attempt.cut)
        return int(_mismatches(batch, given, made).sum())

    scored = ((misses(attempt), attempt.mistakes) for attempt in _attempts(batch))
    # Of equal fits take the simplest. In a tiny batch a shift can mimic any other mistake.
    missed, mistakes = min(scored, key=lambda x: (x[0], len(x[1]), "shifted_flags" in x[1]))
    seen = (
        f"{wrong.sum()} of your {wrong.size} advantages differ from GAE's, "
        f"the last at {place(np.argwhere(wrong)[-1])}."
    )
    # A few may be left over, since a shift brings in flags from outside the batch.
    if not mistakes or missed > 0.2 * wrong.sum():
        advice = (
            "Check gamma and lam, that time is the first axis, that these are advantages and "
            "not returns, and that they were computed in float32 or better."
        )
        return [Finding("advantages_differ", f"{seen} No known mistake reproduces them.", advice)]
    share = f"all but {missed}" if missed else "all"
    return [
        Finding(name, f"{seen} We reproduce {share} of yours if {_MISTAKES[name][0]}.", advice)
        for name in mistakes
        for advice in _MISTAKES[name][1:]
    ]


def _attempts(batch: Batch) -> Iterator[_Attempt]:
    terminated, ended, never = batch.terminated, batch.ended, np.zeros_like(batch.ended)
    # Code that keeps T+1 values reads the reset observation's at an episode's end.
    following = np.concatenate([batch.values[1:], batch.next_values[-1:]])
    stops = [([], terminated), (["truncation_as_termination"], ended), (["value_leak"], never)]
    cuts: list[tuple[list[str], np.ndarray]] = [([], ended)]
    cuts += [(["trace_not_cut"], x) for x in (terminated, batch.truncated, never)]
    for next_values, (at_stop, stop) in itertools.product((batch.next_values, following), stops):
        if (next_values != batch.next_values)[~terminated & ~stop].any():
            at_stop = [*at_stop, "reset_bootstrap"]
        for at_cut, cut in cuts:
            yield _Attempt(at_stop + at_cut, next_values, stop, cut)
        for by, wrap in itertools.product((1, -1), (False, True)):
            moved = _shifted(stop, by, wrap)
            for cut in (_shifted(ended, by, wrap), moved | batch.truncated):
                yield _Attempt(["shifted_flags", *at_stop], next_values, moved, cut)


def _shifted(flags: np.ndarray, by: int, wrap: bool) -> np.ndarray:
    moved = np.roll(flags, by, axis=0)
    moved[0 if by > 0 else -1] &= wrap
    return moved


def _mismatches(batch: Batch, given: np.ndarray, made: np.ndarray) -> np.ndarray:
    """Where `given` differs from `made` by more than float32's rounding."""
    tolerance = 1e-4 * max(np.abs(batch.values).max(), np.abs(made).max())
    forms = [np.abs(given - made) > tolerance]
    if abs(given.mean()) < 0.05 * given.std() and made.std() > 0:  # they may be normalised
        scores = (made - made.mean()) / made.std()
        for expected, actual in (scores, given / given.std()), (scores.clip(-10, 10), given):
            forms.append(np.abs(actual - expected) > min(tolerance / made.std(), 0.1))
    return min(forms, key=np.sum)
