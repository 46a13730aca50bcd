"""Advice that fits a run's settings."""

import dataclasses
import math
from collections.abc import Mapping

from jaxrl.core.static import Static

_LOWEST = {"epochs": 1}  # and 0 for the rest
_HIGHEST = {"action_noise": 1, "exploration_fraction": 1}  # where actions are already all noise


@dataclasses.dataclass(frozen=True)
class Settings:
    """An agent's settings, and what can still be done to them. `values` is None if unknown.

    Each remedy is a phrase, or None if the agent has no such setting or it is already so.
    """

    values: Mapping[str, object] | None = None

    def number(self, name: str) -> float | None:
        """The value of a setting that is known and numeric."""
        value = (self.values or {}).get(name)
        return value if isinstance(value, (int, float)) else None

    def among(self, name: str, *choices: str) -> bool:
        """Whether a setting is known to be one of `choices`."""
        return (self.values or {}).get(name) in choices

    def _own(self, name: str) -> str:
        """An agent with a single network has one `lr` for an actor's and a critic's."""
        return "lr" if name.endswith("_lr") and not self._has(name) else name

    def _has(self, name: str) -> bool:
        return self.values is None or name in self.values

    def increase(self, name: str) -> str | None:
        """Raise a number."""
        name = self._own(name)
        room = self._has(name) and (self.number(name) or 0) < _HIGHEST.get(name, math.inf)
        return f"raise {name}" if room else None

    def decrease(self, name: str) -> str | None:
        """Lower a number."""
        name = self._own(name)
        room = self._has(name) and self.number(name) != _LOWEST.get(name, 0)
        return f"lower {name}" if room else None

    def enable(self, name: str) -> str | None:
        """Turn a switch on, only if it is known to be off."""
        return f"turn on {name}" if self.number(name) is False else None

    def tighten(self, name: str) -> str | None:
        """Set a limit that is None, or else lower it."""
        if self.values is None:
            return f"use a tighter {name}"
        return f"set {name}" if self.values.get(name, 0) is None else self.decrease(name)


def settings_of(agent: object) -> dict[str, object] | None:
    """An agent's settings as Python values, or None if it has no fields."""
    agent = agent.wrapped if isinstance(agent, Static) else agent
    if not dataclasses.is_dataclass(agent):
        return None
    values = {field.name: getattr(agent, field.name) for field in dataclasses.fields(agent)}
    return {name: x.item() if getattr(x, "ndim", None) == 0 else x for name, x in values.items()}


def either(*remedies: str | None) -> str:
    """Those of `remedies` that apply, as "a, b, or c"."""
    *others, last = filter(None, remedies)
    return f"{', '.join(others)}, or {last}" if others else last


def sentence(*remedies: str | None) -> str:
    """`either`, as a sentence."""
    text = either(*remedies)
    return f"{text[0].upper()}{text[1:]}."
