"""The metrics that are means over episodes, and so have gaps where none ended."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.checks import is_traced
from jaxrl.core.types import Metrics, Rows

INFO, SIDE = "info/", "episode_return/"  # what comes before a number's name, and a side's
_COUNTED_BY = {
    "episodes": ("episode_return", "episode_length", INFO, SIDE),
    "eval_episodes": ("eval_return", "eval_length", "eval_info/", "eval_return/"),
}


def counted_by(name: str) -> str | None:
    """The metric that counts the episodes which `name` is a mean over; None if it is no such."""
    family = "".join(name.partition("/")[:2])
    return next((count for count, of in _COUNTED_BY.items() if family in of), None)


def sides(metrics: Mapping[str, np.ndarray]) -> list[str]:
    """The rivals that have a return of their own. There are none if all were paid alike."""
    own = {name.removeprefix(SIDE): x for name, x in metrics.items() if name.startswith(SIDE)}
    first = next(iter(own.values()), 0)
    return [] if all(np.allclose(x, first, equal_nan=True) for x in own.values()) else list(own)


def with_gaps(metrics: Metrics) -> Metrics:
    """`metrics` with NaN for the mean of no episodes, where compiled code has 0.

    `jax_debug_nans` takes any NaN that leaves a program for a fault, so under it 0 stays there.
    """
    if jax.debug_nans.value and is_traced(metrics):
        return metrics
    counts = {name: metrics[count] for name in metrics if (count := counted_by(name)) in metrics}
    if not isinstance(metrics["episodes"], jax.Array):
        return metrics | {name: np.where(n, metrics[name], np.nan) for name, n in counts.items()}
    with jax.debug_nans(False):
        return metrics | _nan_unless(counts, {name: metrics[name] for name in counts})


@jax.jit
def _nan_unless(counts: Metrics, means: Metrics) -> Metrics:
    return {name: jnp.where(counts[name], x, jnp.nan) for name, x in means.items()}


def joined(parts: Sequence[Rows], lengths: Sequence[int] | None = None) -> Rows:
    """Tables end to end. A host environment may report a number in some only: the rest get NaN."""
    lengths = lengths or [len(part["episodes"]) for part in parts]
    gaps = [np.full(length, np.nan, np.float32) for length in lengths]
    return {
        name: np.concatenate([part.get(name, gap) for part, gap in zip(parts, gaps, strict=True)])
        for name in dict.fromkeys(name for part in parts for name in part)
    }
