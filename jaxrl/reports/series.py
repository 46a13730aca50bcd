"""Averaging a metric over stretches of a run."""

import numpy as np


def binned(x: np.ndarray, bins: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Means of the finite rows in up to `bins` equal stretches; NaN where there is none."""
    if not len(x):
        return x
    starts = np.unique(np.linspace(0, len(x), bins, endpoint=False).astype(int))
    counted = np.where(np.isfinite(x), 1.0 if weights is None else np.nan_to_num(weights), 0)
    totals = np.add.reduceat(np.where(np.isfinite(x), x, 0) * counted, starts)
    counts = np.add.reduceat(counted, starts)
    return totals / np.where(counts > 0, counts, np.nan)
