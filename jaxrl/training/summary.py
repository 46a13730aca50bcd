"""Scores over seeds, as Agarwal et al. (2021) advise: interquartile means, with intervals."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl.core.types import Array

_RESAMPLES = 2000


def interquartile_mean(scores: Array) -> Any:
    """The mean along the last axis, without its lowest and highest quarters."""
    ordered = np.sort(np.asarray(scores, np.float64), axis=-1)
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(-1)


def stratified(tasks: Sequence[np.ndarray]) -> tuple[Any, Any, Any]:
    """The interquartile mean over the runs of all tasks, and the ends of its 95% interval.

    That is a percentile bootstrap, in which each task's runs are resampled among themselves. It is
    NaN if a task has a single run. Each task weighs the same, however many runs it has.

    Args:
        tasks: For each, scores as `[..., run]`.
    """
    counts, rng = [task.shape[-1] for task in tasks], np.random.default_rng(0)
    weights = np.repeat([1 / (len(tasks) * count) for count in counts], counts)
    quarter = len(weights) // 4 / len(weights)

    def middle(scores: np.ndarray) -> Any:
        order = scores.argsort(-1)
        ends = weights[order].cumsum(-1).clip(quarter, 1 - quarter)
        shares = np.diff(ends, prepend=quarter, axis=-1)
        return np.average(np.take_along_axis(scores, order, -1), -1, shares)

    estimate = middle(np.concatenate(tasks, -1, dtype=float))
    if min(counts) < 2:
        return estimate, estimate * np.nan, estimate * np.nan
    drawn = [x[..., rng.integers(x.shape[-1], size=(_RESAMPLES, x.shape[-1]))] for x in tasks]
    low, high = np.percentile(middle(np.concatenate(drawn, -1, dtype=float)), [2.5, 97.5], axis=-1)
    return estimate, low, high


def bootstrap_interval(scores: Array) -> tuple[float, float]:
    """A 95% percentile interval for the interquartile mean; NaN for a single score."""
    _, low, high = stratified([np.asarray(scores)]) if len(scores) else [np.nan] * 3
    return float(low), float(high)


def final_score(curve: np.ndarray, weights: np.ndarray) -> float:
    """The weighted mean of a curve's last tenth, or else its last value that is not NaN."""
    known = np.flatnonzero(~np.isnan(curve))
    if not known.size:
        return np.nan
    late = known[known >= min(len(curve) * 9 // 10, int(known[-1]))]
    return float(np.average(curve[late], weights=weights[late]))


@dataclasses.dataclass(frozen=True)
class Score:
    """One setting's result.

    Attributes:
        iqm: The interquartile mean of `scores`, within `low` and `high` at 95%.
        scores: One for each seed; NaN, and left out, if it diverged or finished no episode.
        diverged: How many seeds diverged.
    """

    setting: dict[str, Any]
    iqm: float
    low: float
    high: float
    scores: np.ndarray
    diverged: int

    @classmethod
    def of(cls, setting: dict[str, Any], scores: np.ndarray, diverged: np.ndarray) -> "Score":
        """From each seed's score, and whether it diverged."""
        scores = np.where(diverged, np.nan, scores)
        known = scores[~np.isnan(scores)]
        iqm = float(interquartile_mean(known)) if known.size else np.nan
        return cls(setting, iqm, *bootstrap_interval(known), scores, int(diverged.sum()))


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """A `Score` for each setting of a sweep. It prints as a table."""

    title: str
    rows: tuple[Score, ...]

    @property
    def best(self) -> Score:
        """The highest score among the settings with the fewest diverged seeds."""
        return min(self.rows, key=lambda row: (np.isnan(row.iqm), row.diverged, -row.iqm))

    def __repr__(self) -> str:
        names = list({name: None for row in self.rows for name in row.setting})
        lines = [[*names, "IQM", "95% interval", "seeds", "diverged"]]
        for row in self.rows:
            interval = "-" if np.isnan(row.low) else f"[{row.low:.5g}, {row.high:.5g}]"
            iqm = "-" if np.isnan(row.iqm) else f"{row.iqm:.5g}"
            counts = len(row.scores), row.diverged
            lines.append(
                [*(label(row.setting.get(x, "-")) for x in names), iqm, interval, *map(str, counts)]
            )
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join([self.title, *("  ".join(map(str.rjust, x, widths)) for x in lines)])


def label(value: object) -> str:
    """A setting's value in a few characters, on one line."""
    if isinstance(value, float):
        return f"{value:g}"
    return " ".join(str(getattr(value, "__name__", value)).split())


def labels(setting: dict[str, Any]) -> str:
    """A setting as "lam=0.9, clip=0.2"."""
    return ", ".join(f"{name}={label(value)}" for name, value in setting.items())
