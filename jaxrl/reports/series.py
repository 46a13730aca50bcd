"""Averaging a metric over stretches of a run."""

import numpy as np

from jaxrl.core.types import Rows
from jaxrl.training.metrics import counted_by


def binned(x: np.ndarray, bins: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Means of the finite rows in up to `bins` equal stretches; NaN where there is none."""
    if not len(x):
        return x
    starts = np.unique(np.linspace(0, len(x), bins, endpoint=False).astype(int))
    counted = np.where(np.isfinite(x), 1.0 if weights is None else np.nan_to_num(weights), 0)
    totals = np.add.reduceat(np.where(np.isfinite(x), x, 0) * counted, starts)
    counts = np.add.reduceat(counted, starts)
    return totals / np.where(counts > 0, counts, np.nan)


def curve(metrics: Rows, name: str, x: str, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `bins` points of a metric against `x`. Each is where its values were logged."""
    known = np.isfinite(metrics[name]) & np.isfinite(metrics[x])
    weights = metrics.get(counted_by(name) or "")
    at, y = (binned(np.where(known, metrics[n], np.nan), bins, weights) for n in (x, name))
    return at[~np.isnan(y)], y[~np.isnan(y)]
