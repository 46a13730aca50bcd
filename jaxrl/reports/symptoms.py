"""What a run's metrics show of its critic, its updates, its return and its exploration."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from jaxrl.reports.advice import Settings, either, sentence
from jaxrl.reports.findings import Finding
from jaxrl.reports.series import binned

_LEAST_RETURNS = 16


@dataclasses.dataclass(frozen=True)
class Check:
    """A function of the settings, and then of the metrics that it `reads`."""

    find: Callable[..., Iterator[Finding]]
    reads: tuple[str, ...]


def look(
    checks: tuple[Check, ...], metrics: Mapping[str, np.ndarray], settings: Settings
) -> list[Finding]:
    """The findings of those `checks` whose metrics are there."""
    findings: list[Finding] = []
    for check in checks:
        if metrics.keys() >= set(check.reads):
            findings += check.find(settings, **{name: metrics[name] for name in check.reads})
    return findings


def _last(x: np.ndarray, share: float) -> np.ndarray:
    return x[-round(len(x) * share) :]


def _drift(
    settings: Settings,
    advantage_mean: np.ndarray,
    advantage_std: np.ndarray,
    observed_return_mean: np.ndarray,
    observed_return_std: np.ndarray,
) -> Iterator[Finding]:
    means, std = _last(advantage_mean, 1 / 3), np.median(_last(advantage_std, 1 / 3))
    returns = np.median(_last(np.hypot(observed_return_mean, observed_return_std), 1 / 3))
    # On a solved task all advantages are tiny, so the mean must also be large beside the returns.
    mean = np.median(means)
    if abs(mean) > max(0.5 * std, 0.15 * returns) and np.mean(means * mean > 0) >= 0.9:
        yield Finding(
            "advantage_drift",
            f"In the last third of the run the advantages' mean stayed near {mean:.3g} and not 0, "
            f"against a standard deviation of {std:.3g}: "
            f"values are too {'low' if mean > 0 else 'high'}.",
            sentence(
                settings.increase("critic_lr"),
                settings.enable("normalize_rewards"),
                "train for longer",
            ),
        )


def _td_errors(
    settings: Settings, td_error_rms: np.ndarray, reward_rms: np.ndarray
) -> Iterator[Finding]:
    errors = _last(td_error_rms, 0.8)
    # Pooled, since one rollout may hold only the part of an episode that has no reward.
    reward = np.sqrt(np.mean(np.square(_last(reward_rms, 0.8))))
    if not reward:
        return
    ratios = np.sqrt(binned(np.square(errors), 40)) / reward
    high, low = ratios > 5, ratios < np.quantile(ratios, 0.9) / 4
    sides = high[high != low]
    if np.median(ratios) > 5:
        remedies = either(
            *map(settings.decrease, ["critic_lr", "gamma"]),
            settings.enable("normalize_observations"),
            "collect larger batches",
        )
        yield Finding(
            "high_td_error",
            f"The TD errors' RMS stayed near {np.median(ratios):.3g} times the rewards'.",
            f"The critic's noise drowns the rewards: {remedies}.",
        )
    elif (swings := np.count_nonzero(sides[1:] != sides[:-1])) >= 5:
        yield Finding(
            "unstable_td_error",
            f"The TD errors' RMS swung {swings} times between under {ratios[low].max():.3g} and "
            f"over 5 times the rewards', and reached {ratios.max():.3g} times.",
            "The critic keeps losing what it learnt: lower the learning rates, or collect larger "
            "batches.",
        )


def _clipping(settings: Settings, clip_fraction: np.ndarray) -> Iterator[Finding]:
    if (share := np.mean(clip_fraction > 0.3)) >= 0.25:
        yield Finding(
            "high_clip_fraction",
            f"In {share:.0%} of iterations over 30% of ratios were clipped, and at worst "
            f"{clip_fraction.max():.0%}: updates overshoot the data that they come from.",
            sentence(
                *map(settings.decrease, ["actor_lr", "epochs"]),
                settings.tighten("target_kl"),
                "collect larger batches",
            ),
        )


def _lag(
    settings: Settings,
    value_correlation: np.ndarray,
    value_std: np.ndarray,
    observed_return_mean: np.ndarray,
    observed_return_std: np.ndarray,
    advantage_mean: np.ndarray,
    advantage_std: np.ndarray,
) -> Iterator[Finding]:
    varied = observed_return_std > 0.2 * abs(observed_return_mean)
    # Where returns are luck a perfect critic correlates weakly too, but it is unbiased and its
    # correlation is the ratio of the two standard deviations.
    wrong = value_std > (value_correlation + 0.2) * observed_return_std
    wrong |= abs(advantage_mean) > 0.5 * advantage_std
    if np.mean(_last(varied & wrong & (value_correlation < 0.5), 0.5)) >= 0.75:
        yield Finding(
            "critic_lags",
            "In the second half of the run, values correlated with observed returns at "
            f"{np.median(_last(value_correlation, 0.5)):.2f}; 0.8 is healthy. The actor is "
            "learning from a critic that has not caught up with it.",
            sentence(
                settings.increase("critic_lr"), settings.decrease("actor_lr"), "widen the critic"
            ),
        )


def _collapse(settings: Settings, episode_return: np.ndarray) -> Iterator[Finding]:
    returns = episode_return[np.isfinite(episode_return)]
    if len(returns) < _LEAST_RETURNS:
        return
    # Not a median, which is 0 where most episodes score alike and a few are lucky.
    stretches, noise = binned(returns, 10), np.sqrt(np.mean(np.square(np.diff(returns))))
    gain, loss = stretches.max() - returns[0], stretches.max() - stretches[-1]
    if loss > gain / 2 and min(gain, loss) > 4 * noise:
        floored = settings.number("normalize_rewards") and settings.among(
            "advantage_norm", "safe", "standard"
        )
        floor = settings.increase("min_advantage_std") if floored else None
        yield Finding(
            "return_collapse",
            f"The return rose from {returns[0]:.3g} to {stretches.max():.3g}, and fell back to "
            f"{stretches[-1]:.3g} in the run's last tenth: the policy lost what it had learnt.",
            sentence(settings.decrease("actor_lr"), floor, "collect larger batches"),
        )


def _entropy(settings: Settings, entropy: np.ndarray) -> Iterator[Finding]:
    peak, late = entropy.max(), _last(entropy, 0.25)
    if entropy.min() >= 0:
        collapsed = np.quantile(late, 0.9) < max(0.05 * peak, 0.01)
    else:  # a Box's entropy has no floor; a tenfold smaller standard deviation takes 2.3 off
        collapsed = peak - np.median(late) > max(2.3, 2.5 * abs(peak))
    if collapsed:
        yield Finding(
            "entropy_collapse",
            f"Entropy fell from {peak:.3g} to {np.median(late):.3g} with no lasting gain in "
            "return: the policy stopped exploring before it had learnt.",
            sentence(
                settings.decrease("actor_lr"),
                settings.increase("entropy_coef"),
                "collect larger batches",
            ),
        )


def _saturation(settings: Settings, saturation: np.ndarray) -> Iterator[Finding]:
    if (share := np.median(_last(saturation, 0.25))) > 0.9:
        yield Finding(
            "saturated_actions",
            f"{share:.0%} of actions ended at their bounds, where the actor has almost no "
            "gradient, with no lasting gain in return.",
            sentence(
                settings.decrease("actor_lr"),
                settings.increase("output_penalty"),
                "collect larger batches",
            ),
        )


_MOMENTS = "advantage_mean", "advantage_std", "observed_return_mean", "observed_return_std"
OF_CRITIC = (
    Check(_drift, _MOMENTS),
    Check(_td_errors, ("td_error_rms", "reward_rms")),
    Check(_lag, ("value_correlation", "value_std", *_MOMENTS)),
)
OF_UPDATES = (Check(_clipping, ("clip_fraction",)),)
OF_RETURN = (Check(_collapse, ("episode_return",)),)
OF_CERTAINTY = Check(_entropy, ("entropy",)), Check(_saturation, ("saturation",))
READ = {name for check in OF_CRITIC + OF_UPDATES + OF_RETURN + OF_CERTAINTY for name in check.reads}
