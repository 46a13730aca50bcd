"""Other libraries' time limits, as `EnvSpec.time_limit`."""

import math

import numpy as np

from jaxrl.core.checks import is_traced


def as_time_limit(limit: object) -> int | None:
    """`limit` in whole steps. None if it is traced or batched, or means "no limit", as -1 does."""
    if is_traced(limit):
        return None
    steps = np.asarray(limit)
    known = steps.shape == () and steps.dtype.kind in "iuf" and 1 <= steps < math.inf
    return math.ceil(steps) if known else None
