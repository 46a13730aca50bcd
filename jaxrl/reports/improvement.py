"""Whether a run's return improved.

The training curve alone can mislead: it rises as exploration's costs fade, it counts what
exploration found by luck, and an endless task has none. So unless it shows a clear gain, the
final policy is played against blind ones, where the environment is known.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np

from jaxrl.core.errors import JaxrlError
from jaxrl.reports.baselines import Baselines
from jaxrl.reports.series import binned
from jaxrl.training.acting import Actor

_HORIZON = 1000  # the fewest steps that an episode is given
_SHORT = 10  # in episodes of so few steps, random actions find what there is to find
_SLIGHT = 0.01  # a smaller cost for each step is taken to break ties, and not to be the task
_OPENING = "The return did not improve"


@dataclasses.dataclass(frozen=True)
class Trial:
    """The means to play a run's final policy. Either may raise a `JaxrlError`.

    Attributes:
        rivals: Whether each of its sides is to play against random opponents.
    """

    baselines: Baselines
    policy: Callable[[], Actor]
    rivals: bool = False


@dataclasses.dataclass(frozen=True)
class Stall:
    """A return that did not improve. It is `starved` if nothing good was there to learn from."""

    evidence: str
    starved: bool


@dataclasses.dataclass(frozen=True)
class _Curve:
    """The training return: its first and last tenths, and its noise from row to row."""

    returns: np.ndarray
    early: float
    late: float
    noise: float
    length: float  # of the longest episodes, or NaN

    @classmethod
    def of(cls, metrics: Mapping[str, np.ndarray]) -> Self | None:
        """None if no episode ended in the second half."""
        ended = np.isfinite(column := metrics.get("episode_return", np.zeros(0)))
        if not ended[len(ended) // 2 :].any():
            return None
        returns, weights = column[ended], metrics.get("episodes", ended * 1.0)[ended]
        tenths = binned(returns, 10, weights)
        steps = np.diff(returns[len(returns) // 2 :])
        noise = np.sqrt(np.mean(np.square(steps)) / 2) if steps.size else 0.0
        length = metrics.get("episode_length", np.full(len(ended), np.nan))[ended].max()
        return cls(returns, tenths[0], tenths[-1], noise, length)

    @property
    def rose(self) -> bool:
        """Beyond chance, from the first row or from the first tenth."""
        error = self.noise * np.sqrt(20 / len(self.returns))
        least = 1e-6 * abs(self.late)
        first, early = self.late - self.returns[0] - least, self.late - self.early - least
        return bool(first > 3 * self.noise or early > 3 * error)

    @property
    def soared(self) -> bool:
        """Too far for fading exploration or luck to explain."""
        return self.rose and self.late - self.returns[0] > abs(self.returns[0]) / 2

    @property
    def slight(self) -> bool:
        """Whether long episodes paid nothing, and cost too little for that to be the whole task."""
        least, most = self.returns.min(), self.returns.max()
        return bool(self.length > _SHORT and most <= 0 < -least < _SLIGHT * self.length)

    def only_saves(self, final: float) -> bool:
        """Whether a `final` return is what avoiding slight costs gives."""
        return self.slight and abs(final) <= 0.05 * abs(self.returns.min())

    @property
    def flat(self) -> bool:
        """Whether most rows hold one same return."""
        return bool(np.isclose(self.returns, np.median(self.returns)).mean() > 0.5)


def find_stall(metrics: Mapping[str, np.ndarray], trial: Trial | None) -> Stall | None:
    """How the return failed to improve; None if it did improve, could not, or nothing shows it."""
    curve = _Curve.of(metrics)
    silent = "reward_rms" in metrics and not metrics["reward_rms"].any()
    silent = silent and (curve is None or not curve.returns.any())
    stall = _by_curve(curve, silent)
    if trial is not None:
        with contextlib.suppress(JaxrlError):  # as for a folder whose environment is a user's code
            stall = _by_play(curve, silent, trial)
    if stall and silent:
        return Stall(f"{stall.evidence} Training never saw a reward.", starved=True)
    return stall


def _by_curve(curve: _Curve | None, silent: bool) -> Stall | None:
    if curve is None:
        return Stall(f"{_OPENING}.", True) if silent else None
    scores = (
        f"it ended at {curve.late:.4g}, and the untrained, random policy of the first episodes "
        f"scored {curve.returns[0]:.4g}"
    )
    if curve.only_saves(curve.late):
        return Stall(f"{_OPENING}, except by avoiding costs: {scores}.", starved=True)
    if not silent and (curve.rose or _solved(curve.late, curve.returns.max(), curve.length)):
        return None
    return Stall(f"{_OPENING}: {scores}.", curve.flat)


def _by_play(curve: _Curve | None, silent: bool, trial: Trial) -> Stall | None:
    baselines, length = trial.baselines, curve.length if curve else np.nan
    # Room for episodes longer than training's, in few sizes so that seeds share their baselines.
    steps = _HORIZON * 2 ** int(np.ceil(np.log2(np.fmax(2 * length / _HORIZON, 1))))
    # A policy that only learns to avoid costs ends where doing nothing starts: at zero.
    zero = -1e-4 * curve.returns.min() if curve else 0.0
    costs_only = curve is not None and zero > 0 and curve.late <= zero and not length <= _SHORT
    idle_is_free = costs_only and abs(baselines.constant(steps)).min() <= zero
    if curve and curve.soared and not (idle_is_free or curve.slight):
        return None

    final, random = (
        baselines.returns(trial.policy(), steps, trial.rivals),
        baselines.random(steps, trial.rivals),
    )
    scores = f"the final policy scores {final.mean():.4g}, and a random policy {random.mean():.4g}"
    if (idle_is_free and final.mean() <= zero) or (curve and curve.only_saves(final.mean())):
        return Stall(f"{_OPENING}, except by avoiding costs: {scores}.", starved=True)
    # Where returns are mostly luck, training's many episodes show a gain that these few cannot.
    kept = curve and curve.rose and final.mean() >= curve.late - 2 * _error(final)
    beats = final.mean() - random.mean() > 2 * np.hypot(_error(final), _error(random))
    if beats or (not silent and (kept or _solved(final.mean(), random.max(), length))):
        return None
    over = "" if curve else f" over {steps:,} steps"
    starved = np.isclose(random, final.mean()).mean() > 0.5
    return Stall(f"{_OPENING}:{over} {scores}.", bool(starved))


def _solved(final: float, best: float, length: float) -> bool:
    """Whether nothing better was seen, and no sign says that anything better exists.

    Long episodes that only cost, or pay nothing, are what a goal that is never reached looks like.
    """
    return bool(best <= final + 0.02 * abs(final) and (final > 0 or length <= _SHORT))


def _error(returns: np.ndarray) -> float:
    """The mean's standard error, and no less than float32's rounding."""
    return float(returns.std() / np.sqrt(len(returns)) + 1e-6 * abs(returns.mean()))
