"""Findings about a whole run. Each must last: any run has bad iterations, most of all at first."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from jaxrl.core.checks import as_array
from jaxrl.core.errors import InputError
from jaxrl.reports.findings import Finding
from jaxrl.reports.series import binned
from jaxrl.training.state import Run

LEAST_ITERATIONS = 16  # a shorter run is checked only for divergence
Array: TypeAlias = np.ndarray


def diagnose_run(run: Any) -> list[Finding]:
    """What went wrong over a `Run`, or over its metrics: `{name: one row for each iteration}`.

    The list is empty for a healthy run. A check whose metrics were not logged is left out.
    """
    metrics = run.metrics if isinstance(run, Run) else run
    if not isinstance(metrics, Mapping):
        raise InputError(
            f"run must be a Run or a dict of its metrics; got {type(run).__name__}. "
            "For a sweep, `select` one run or write a `report`."
        )
    columns = {name: as_array(name, x) for name, x in metrics.items() if name in _READ}
    if not columns:
        raise InputError(f"The metrics must include some of: {', '.join(sorted(_READ))}.")
    shapes = {x.shape for x in columns.values()}
    if len(shapes) > 1 or len(next(iter(shapes))) != 1:
        raise InputError(
            f"Each metric must be [iteration], all of one length; got shapes {sorted(shapes)}. "
            "Give one seed at a time."
        )
    divergence = run.state.divergence.describe() if isinstance(run, Run) else None
    return examine({name: np.asarray(x, float) for name, x in columns.items()}, divergence)


def examine(metrics: dict[str, Array], divergence: str | None) -> list[Finding]:
    """`diagnose_run` of checked metrics, given what was recorded of a divergence."""
    columns = {name: x for name, x in metrics.items() if name in _READ}
    rows, seen = max(map(len, columns.values()), default=0), None
    for name, x in columns.items():
        # A NaN return only says that no episode ended.
        if name != "episode_return" and (bad := ~np.isfinite(x[:rows])).any():
            rows = int(bad.argmax())
            seen = f"{name} is not finite at iteration {rows}."
    findings = []
    if evidence := " ".join(filter(None, [divergence, seen])):
        advice = "Check the environment's observations and rewards, then lower the learning rates."
        findings.append(Finding("diverged", evidence, advice))
    # Iterations that only filled a replay say nothing of learning.
    warm = columns["updates"][:rows] > 0 if "q_mean" in columns and "updates" in columns else ...
    columns = {name: x[:rows][warm] for name, x in columns.items()}
    for check, names in _CHECKS.items():
        if columns.keys() >= set(names) and len(columns[names[0]]) >= LEAST_ITERATIONS:
            findings += check(*(columns[name] for name in names))
    return findings


def _last(x: Array, share: float) -> Array:
    return x[-round(len(x) * share) :]


def _drift(
    advantage_mean: Array,
    advantage_std: Array,
    observed_return_mean: Array,
    observed_return_std: Array,
) -> Iterator[Finding]:
    means, spread = _last(advantage_mean, 1 / 3), np.median(_last(advantage_std, 1 / 3))
    returns = np.median(_last(np.hypot(observed_return_mean, observed_return_std), 1 / 3))
    # On a solved task all advantages are tiny, so the mean must also be large beside the returns.
    mean = np.median(means)
    if abs(mean) > max(0.5 * spread, 0.15 * returns) and np.mean(means * mean > 0) >= 0.9:
        yield Finding(
            "advantage_drift",
            f"In the last third of the run the advantages' mean stayed near {mean:.3g} and not 0, "
            f"against a spread of {spread:.3g}: values are too {'low' if mean > 0 else 'high'}.",
            "Raise critic_lr, normalise rewards, or train for longer.",
        )


def _td_errors(td_error_rms: Array, reward_rms: Array) -> Iterator[Finding]:
    errors = _last(td_error_rms, 0.8)
    # Pooled, since one rollout may hold only the part of an episode that has no reward.
    reward = np.sqrt(np.mean(np.square(_last(reward_rms, 0.8))))
    if not reward:
        return
    ratios = np.sqrt(binned(np.square(errors), 40)) / reward
    high, low = ratios > 5, ratios < np.quantile(ratios, 0.9) / 4
    sides = high[high != low]
    if np.median(ratios) > 5:
        yield Finding(
            "high_td_error",
            f"The TD errors' RMS stayed near {np.median(ratios):.3g} times the rewards'.",
            "The critic's noise drowns the rewards: lower critic_lr or gamma, and normalise "
            "observations.",
        )
    elif (swings := np.count_nonzero(sides[1:] != sides[:-1])) >= 5:
        yield Finding(
            "unstable_td_error",
            f"The TD errors' RMS swung {swings} times between under {ratios[low].max():.3g} and "
            f"over 5 times the rewards', and reached {ratios.max():.3g} times.",
            "The critic keeps losing what it learnt: lower both learning rates, or collect larger "
            "batches.",
        )


def _clipping(clip_fraction: Array) -> Iterator[Finding]:
    if (share := np.mean(clip_fraction > 0.3)) >= 0.25:
        yield Finding(
            "high_clip_fraction",
            f"In {share:.0%} of iterations over 30% of ratios were clipped, and at worst "
            f"{clip_fraction.max():.0%}: updates overshoot the data that they come from.",
            "Lower actor_lr or epochs, or set target_kl.",
        )


def _lag(
    value_correlation: Array,
    value_std: Array,
    observed_return_mean: Array,
    observed_return_std: Array,
    advantage_mean: Array,
    advantage_std: Array,
) -> Iterator[Finding]:
    varied = observed_return_std > 0.2 * abs(observed_return_mean)
    # Where returns are luck a perfect critic correlates weakly too, but it is unbiased and its
    # correlation is the ratio of the two spreads.
    wrong = value_std > (value_correlation + 0.2) * observed_return_std
    wrong |= abs(advantage_mean) > 0.5 * advantage_std
    if np.mean(_last(varied & wrong & (value_correlation < 0.5), 0.5)) >= 0.75:
        yield Finding(
            "critic_lags",
            "In the second half of the run, values correlated with observed returns at "
            f"{np.median(_last(value_correlation, 0.5)):.2f}; 0.8 is healthy. The actor is "
            "learning from a critic that has not caught up with it.",
            "Raise critic_lr against actor_lr, or widen the critic.",
        )


def _stalled(episode_return: Array) -> bool:
    """Whether the run gained next to nothing, or lost half of what it had gained."""
    returns = episode_return[np.isfinite(episode_return)]
    if not returns.size:
        return True
    stretches = binned(returns, 10)
    gain, best = stretches[-1] - returns[0], stretches.max() - returns[0]
    return bool(gain <= max(0.1 * abs(returns[0]), 0.5 * best))


def _collapse(episode_return: Array) -> Iterator[Finding]:
    returns = episode_return[np.isfinite(episode_return)]
    if len(returns) < LEAST_ITERATIONS:
        return
    # Not a median, which is 0 where most episodes score alike and a few are lucky.
    stretches, noise = binned(returns, 10), np.sqrt(np.mean(np.square(np.diff(returns))))
    gain, loss = stretches.max() - returns[0], stretches.max() - stretches[-1]
    if loss > gain / 2 and min(gain, loss) > 4 * noise:
        yield Finding(
            "return_collapse",
            f"The return rose from {returns[0]:.3g} to {stretches.max():.3g}, and fell back to "
            f"{stretches[-1]:.3g} in the run's last tenth: the policy lost what it had learnt.",
            "Lower actor_lr, or collect larger batches. For PPO, also try a higher "
            "min_advantage_std.",
        )


def _entropy(entropy: Array, episode_return: Array) -> Iterator[Finding]:
    peak, late = entropy.max(), _last(entropy, 0.25)
    if entropy.min() >= 0:
        collapsed = np.quantile(late, 0.9) < max(0.05 * peak, 0.01)
    else:  # a Box's entropy has no floor; it falls by 2.3 for each spread that shrinks tenfold
        collapsed = peak - np.median(late) > max(2.3, 2.5 * abs(peak))
    # A policy that has found its answer is right to be sure of it.
    if collapsed and _stalled(episode_return):
        yield Finding(
            "entropy_collapse",
            f"Entropy fell from {peak:.3g} to {np.median(late):.3g} with no lasting gain in "
            "return: the policy stopped exploring before it had learnt.",
            "Lower actor_lr, or raise entropy_coef.",
        )


def _saturation(saturation: Array, episode_return: Array) -> Iterator[Finding]:
    if (share := np.median(_last(saturation, 0.25))) > 0.9 and _stalled(episode_return):
        yield Finding(
            "saturated_actions",
            f"{share:.0%} of actions ended at their bounds, where the actor has almost no "
            "gradient, with no lasting gain in return.",
            "Lower actor_lr, or raise output_penalty.",
        )


# Each check's parameters name the metrics that it reads.
_CHECKS: dict[Any, list[str]] = {
    check: list(inspect.signature(check).parameters)
    for check in (_drift, _td_errors, _clipping, _lag, _collapse, _entropy, _saturation)
}
_READ = {"actor_loss", "critic_loss", "q_mean", "updates"}.union(*_CHECKS.values())
