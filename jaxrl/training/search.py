"""Settings drawn at random from ranges, for a sweep."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.core.checks import as_array, as_count
from jaxrl.core.errors import InputError, check_choice
from jaxrl.training.evaluation import as_limited_count

_MOST_TRIALS = 10**6


@dataclasses.dataclass(frozen=True)
class Interval:
    """The values from `low` to `high`.

    Attributes:
        log: Whether they are drawn evenly on a logarithmic scale, as suits a learning rate.
        whole: Whether they are whole numbers, as a size must be.
    """

    low: float
    high: float
    log: bool = False
    whole: bool = False

    def __post_init__(self) -> None:
        check_choice("log", self.log, (True, False))
        check_choice("whole", self.whole, (True, False))
        ends, least = as_array("An interval", (self.low, self.high)), 0 if self.log else -math.inf
        if ends.shape != (2,) or not least < ends[0] < ends[1] < math.inf:
            raise InputError(
                f"An interval needs finite ends, low < high{', above 0' * self.log}; "
                f"got {self.low} and {self.high}."
            )
        if self.whole and (ends % 1).any():
            raise InputError(f"An interval of whole numbers needs whole ends; got {ends.tolist()}.")

    def at(self, share: float) -> float:
        """The value that `share` of its values lie below, in few enough digits to type."""
        low, high = self.low, self.high + self.whole
        x = low * (high / low) ** share if self.log else low + share * (high - low)
        if self.whole:
            return min(math.floor(x), int(self.high))
        step = x * math.log(high / low) if self.log else high - low
        return min(max(round(x, 3 - math.floor(math.log10(step))), low), high)


def sample_settings(
    space: Mapping[str, Interval | Sequence[object]], trials: int, seed: int = 0
) -> list[dict[str, Any]]:
    """Settings for `sweep`, as a Latin hypercube: each range is covered evenly.

    Args:
        space: For each setting, an `Interval`, or a list of values to choose from.
        trials: How many settings to draw.
        seed: Of the draws.

    Returns:
        A dict for each trial. Where two come out the same, there is one.
    """
    if not (isinstance(space, Mapping) and space):
        raise InputError(
            f"space must be a dict such as {{'lam': jaxrl.Interval(0.8, 1)}}; got {space!r}."
        )
    trials = as_limited_count("trials", trials, _MOST_TRIALS)
    rng, columns = np.random.default_rng(as_count("seed", seed, 0)), {}
    for name, values in space.items():
        shares = ((rng.permutation(trials) + rng.random(trials)) / trials).tolist()
        if isinstance(values, Interval):
            columns[name] = [values.at(share) for share in shares]
        elif isinstance(values, list) and values:
            columns[name] = [values[int(share * len(values))] for share in shares]
        else:  # a pair could mean either
            raise InputError(
                f"space[{name!r}] must be a jaxrl.Interval, or a list of values; got {values!r}."
            )
    rows = {repr(row): row for row in zip(*columns.values(), strict=True)}
    return [dict(zip(columns, row, strict=True)) for row in rows.values()]
