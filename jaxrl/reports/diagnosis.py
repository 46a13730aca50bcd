"""Findings about one batch. Each needs an effect that is both large and beyond chance."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxrl.core.types import ArrayLike
from jaxrl.ops.normalize import normalize_advantages
from jaxrl.ops.statistics import advantage_statistics
from jaxrl.reports.batch import Batch
from jaxrl.reports.findings import Diagnosis, Finding, place
from jaxrl.reports.mistakes import explain

_LEAST_STEPS = 32  # below this, only exact checks are made
_SAMPLE = 2**16
_LARGEST = float(np.finfo(np.float32).max)
_statistics = jax.jit(advantage_statistics)


def diagnose(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: ArrayLike = 0.99,
    lam: ArrayLike = 0.95,
    advantages: ArrayLike | None = None,
) -> Diagnosis:
    """Statistics and findings for a `[time, env, ...]` batch from any training code.

    The arguments are `gae`'s, as JAX or NumPy arrays, PyTorch tensors or lists. Give your own
    `advantages`, raw or normalised, to have them examined and any mistake in them named.

    Returns:
        The findings, with the statistics behind them. It prints as a table.
    """
    arrays = {"rewards": rewards, "values": values, "next_values": next_values}
    arrays |= {} if advantages is None else {"advantages": advantages}
    batch = Batch.of(**arrays, terminated=terminated, truncated=truncated, gamma=gamma, lam=lam)
    if findings := [found for name in arrays for found in _non_finite(name, getattr(batch, name))]:
        return Diagnosis(findings)

    used = batch.estimates if batch.advantages is None else batch.advantages
    with jax.enable_x64(True):
        measured = _statistics(
            *(batch.rewards, batch.values, batch.next_values, batch.terminated, batch.truncated),
            *(used, normalize_advantages(used)),
            gamma=batch.gamma,
        )
        histogram = np.asarray(measured.pop("advantage_histogram"))
        statistics = {name: float(x) for name, x in measured.items()}
    if batch.advantages is not None:
        findings += explain(batch, used)
    if np.prod(used.shape[:2]) >= _LEAST_STEPS:
        findings += _scale(batch, used)
        findings += _tails(batch, used)
        # With no reward in the batch, there is nothing to hold the critic to.
        if batch.rewards.any():
            findings += _bias(batch)
            findings += _td_errors(batch)
            findings += _correlation(batch, statistics["value_correlation"])
            findings += _sensitivity(batch)
    return Diagnosis(findings, statistics, histogram, _lambdas(batch))


def _rms(x: np.ndarray) -> float:
    return float(np.linalg.norm(x) / np.sqrt(x.size))


def _quantile(x: np.ndarray, shares: float | list[float]) -> np.ndarray:
    """Of a large array, those of a fixed random sample: they only set thresholds."""
    if x.size > _SAMPLE:
        x = x.ravel()[np.random.default_rng(0).integers(x.size, size=_SAMPLE)]
    return np.quantile(x, shares)


def _non_finite(name: str, x: np.ndarray) -> Iterator[Finding]:
    if (bad := ~(np.abs(x) <= _LARGEST)).any():
        first = np.unravel_index(bad.argmax(), bad.shape)
        causes = {
            "rewards": "Look at the environment's state and action there.",
            "advantages": "Look for a division by zero, or a NaN multiplied by a mask.",
        }
        yield Finding(
            "non_finite",
            f"{name} holds {x[first]:g} at {place(first)}, its first NaN or float32 infinity "
            f"of {bad.sum()}.",
            causes.get(name, "Check the observation there, then lower the critic's learning rate."),
        )


def _scale(batch: Batch, advantages: np.ndarray) -> Iterator[Finding]:
    std, largest, reward = advantages.std(), abs(advantages).max(), abs(batch.rewards).max()
    if std <= 1e-6 * max(_rms(batch.values), 1):
        yield Finding(
            "collapsed_advantages",
            f"The advantages' standard deviation is {std:.3g}, with rewards up to {reward:.3g} "
            f"and values up to {abs(batch.values).max():.3g}: they favour no action over another.",
            "Unless the task is solved, check that rewards arrive and are not tiny, and explore "
            "more. Normalising these only magnifies rounding error.",
        )
    # No return can exceed reward / (1 - gamma).
    elif std > 1e4 or largest * (1 - batch.gamma.max()) > 10 * reward > 0:
        yield Finding(
            "exploding_advantages",
            f"Advantages reach {largest:.3g} with a standard deviation of {std:.3g}, from "
            f"rewards of at most {reward:.3g}.",
            "Scale large rewards down. If they are small, the critic has diverged: lower its "
            "learning rate, and clip its gradient if you do not.",
        )


def _tails(batch: Batch, advantages: np.ndarray) -> Iterator[Finding]:
    distance = abs(advantages - _quantile(advantages, 0.5))
    # A surprise within the values' own range is ordinary, as is losing one's value at a terminal.
    low, high = _quantile(batch.values, [0.01, 0.99])
    doomed = batch.trace(batch.terminated, batch.gamma * batch.lam) > 0.01
    ordinary = high - low + np.where(doomed, 2, 0.1) * max(-low, high)
    bulk = _quantile(distance, 0.9)
    extreme = distance > np.maximum(ordinary, max(15 * bulk, 6 * advantages.std(), 1e-6))
    if extreme.any():
        worst = np.unravel_index((distance * extreme).argmax(), distance.shape)
        yield Finding(
            "heavy_tails",
            f"The advantage at {place(worst)} is {advantages[worst]:.3g}, while nine in ten lie "
            f"within {bulk:.3g} of the median. A few steps will decide the update.",
            "Look at the reward and value there. If nothing bounds such steps yet, clip rewards "
            "or normalise with mode='safe'.",
        )


def _bias(batch: Batch) -> Iterator[Finding]:
    # A true critic's TD errors are uncorrelated over time, so their mean has a plain t-test.
    errors = batch.td_errors.reshape(*batch.td_errors.shape[:2], -1).mean(-1)
    certain = abs(errors.mean()) * np.sqrt(errors.size) > 5 * errors.std()
    returns, bias = batch.values + batch.errors, -batch.errors.mean()
    if certain and abs(bias) > max(0.5 * returns.std(), 0.1 * _rms(returns)):
        yield Finding(
            "biased_critic",
            f"Values are {abs(bias):.3g} too {'high' if bias > 0 else 'low'} on average: "
            f"{batch.values.mean():.3g} against observed returns of {returns.mean():.3g}.",
            "That is normal at the start. If it lasts, raise the critic's learning rate, and "
            "check that values and rewards are in the same units, and near 1 in size.",
        )


def _td_errors(batch: Batch) -> Iterator[Finding]:
    # The median, since the error at an unforeseen terminal is rightly a whole value.
    typical, reward = _quantile(abs(batch.td_errors), 0.5), _rms(batch.rewards)
    if typical > 5 * reward * (1 + 2 / np.sqrt(batch.independent_returns)):
        yield Finding(
            "large_td_errors",
            f"The median TD error is {typical:.3g} in size, {typical / reward:.3g} times the "
            f"rewards' RMS of {reward:.3g}: the critic's noise drowns the rewards.",
            "Lower the critic's learning rate. Check that observations are normalised, and that "
            "next_values[t] belongs to the successor of step t.",
        )


def _returns_vary(batch: Batch) -> bool:
    """Whether there is anything to predict. Quantiles ignore a solved task's rare failure."""
    low, middle, high = _quantile(batch.values + batch.errors, [0.2, 0.5, 0.8])
    return bool(high - low > 0.1 * abs(middle))


def _correlation(batch: Batch, correlation: float) -> Iterator[Finding]:
    if correlation >= 0.5 or batch.independent_returns <= 3 or not _returns_vary(batch):
        return
    # Fisher's z: the true correlation must be three standard errors short of healthy.
    shortfall = np.arctanh(0.8) - np.arctanh(max(correlation, -0.99))
    if shortfall * np.sqrt(batch.independent_returns - 3) > 3:
        yield Finding(
            "weak_correlation",
            f"Values correlate with observed returns at {correlation:.2f}; 0.8 is healthy.",
            "Train the critic more or widen it, and check that it sees what decides the return. "
            "Where returns are mostly luck, no critic does better: lower gamma.",
        )


def _sensitivity(batch: Batch) -> Iterator[Finding]:
    # Any critic's advantages grow with lambda, as a sum of uncorrelated TD errors does.
    short, long = batch.td_errors, batch.errors
    expected = np.sqrt(batch.trace(np.square(short), np.square(batch.gamma)).mean())
    flipped = np.mean(short * long < 0)
    unstable = _rms(long) > 3 * expected or (flipped > 0.75 and batch.independent_returns >= 20)
    returns = batch.values + long
    if unstable and _rms(long) > max(0.5 * returns.std(), 0.1 * _rms(returns)):
        yield Finding(
            "lambda_sensitivity",
            f"From lambda 0 to 1 the advantages' RMS goes from {_rms(short):.3g} to "
            f"{_rms(long):.3g}, where an accurate critic would give about {expected:.3g}, and "
            f"{flipped:.0%} change sign.",
            "The critic's errors are systematic, so a low lambda is biased. Keep lambda high "
            "until the critic is better, and sweep it.",
        )


def _lambdas(batch: Batch) -> dict[float, dict[str, float]]:
    table = {}
    for lam in (0.0, 0.5, 0.9, 0.95, 0.99, 1.0):
        made = batch.trace(batch.td_errors, batch.gamma * lam)
        changes = float(np.count_nonzero(made * batch.estimates < 0) / made.size)
        table[lam] = {"mean": float(made.mean()), "std": float(made.std()), "sign_changes": changes}
    return table
