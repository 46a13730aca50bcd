"""The numbers in an environment's `info`, by flat names. No JAX is imported."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_NOT_IN_NAMES = str.maketrans("[]\r\n", "()  ")  # metrics.csv keeps brackets for vectors
# Gymnasium's own count of an episode, and its vector environments' last step.
_OF_WRAPPERS = ("episode", "final_obs", "final_info", "action_mask")


def entries(info: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value in nested dicts, with a name such as "reward/forward"."""
    for key, value in info.items() if isinstance(info, Mapping) else ():
        name = prefix + str(key).translate(_NOT_IN_NAMES)
        yield from entries(value, f"{name}/") if isinstance(value, Mapping) else [(name, value)]


def numbers(info: object) -> dict[str, float]:
    """The single numbers that a host environment reported."""
    return {
        name: float(x)
        for name, x in entries(info)
        if isinstance(x, (int, float, np.generic, np.ndarray))
        and np.shape(x) == ()
        and np.result_type(type(x) if isinstance(x, int) else x).kind in "biuf"
        and name.partition("/")[0] not in _OF_WRAPPERS
    }


def arrays(info: object, team: tuple[int, ...] = ()) -> dict[str, Any]:
    """What a device suite reported that `TimeStep.info` takes: numbers, or one for each agent."""
    return {name: x for name, x in entries(info) if getattr(x, "shape", None) in ((), team)}


def means(reports: list[dict[str, float]]) -> dict[str, float]:
    """Each number's mean over the reports that have it."""
    names = sorted({name for report in reports for name in report})
    return {name: float(np.mean([x[name] for x in reports if name in x])) for name in names}
