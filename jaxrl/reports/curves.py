"""The metrics of a folder, a run or a sweep, in one form: settings, then seeds, then iterations."""

import dataclasses
import os
from typing import Any, Self

import jax
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.storage.files import as_path
from jaxrl.storage.history import read_history
from jaxrl.training.state import Divergence, Run
from jaxrl.training.summary import label
from jaxrl.training.sweep import Sweep

Columns = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Member:
    """One run's metrics, "steps" among them, and what was recorded of any divergence."""

    metrics: Columns
    divergence: str | None


@dataclasses.dataclass(frozen=True)
class Curves:
    """What plots and reports show.

    Attributes:
        settings: The seeds of each setting, by a label such as "lam=0.9". A run's label is "".
        team: Whether returns are means over a team's agents.
        config: As in a folder's config.json, as far as it is known.
    """

    title: str
    settings: dict[str, list[Member]]
    team: bool
    config: dict[str, Any]

    @classmethod
    def of(cls, source: Any) -> Self:
        """From a folder, a `Run` or a `Sweep`. The runs of a `vmap` count as seeds."""
        if isinstance(source, cls):
            return source
        if isinstance(source, (str, os.PathLike)):
            history = read_history(source)
            config = history.config
            recorded = config["divergence"]["message"] if config.get("divergence") else None
            diverged = config.get("diverged", False) if history.axes else recorded
            settings = _settings(history.metrics, history.axes, diverged)
            return cls(as_path("source", source).name, settings, bool(config.get("agents")), config)
        if isinstance(source, Sweep):
            agent = source.agent
            fields = vars(agent) if dataclasses.is_dataclass(agent) else {}
            config = {"agent": {"class": type(agent).__name__, **fields}, "axes": source.axes}
            settings = _settings(source.metrics, source.axes, source.diverged)
            return cls("Sweep", settings, bool(source.env.spec.agents), config)
        if isinstance(source, Run):
            spec = getattr(source.policy, "spec", None)
            return cls("Run", {"": _members(source)}, bool(spec and spec.agents), {})
        raise InputError(
            "source must be a Run, a Sweep, or the path of a run's or a sweep's folder; "
            f"got {type(source).__name__}."
        )

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one iteration's entry, for each metric."""
        first = next(iter(self.settings.values()))[0]
        return {name: column.shape[1:] for name, column in first.metrics.items()}


def _members(run: Run) -> list[Member]:
    metrics, divergence = jax.device_get((run.metrics, run.state.divergence))
    members = []
    for at in np.ndindex(np.shape(divergence.iteration)):
        columns = {name: np.asarray(x[at], float) for name, x in metrics.items()}
        rows = len(columns["episodes"])
        columns.setdefault("steps", np.linspace(0, run.steps, rows + 1)[1:])
        own = Divergence(divergence.iteration[at], divergence.quantity[at])
        members.append(Member(columns, own.describe()))
    return members


def _settings(metrics: Columns, axes: dict[str, Any], diverged: Any) -> dict[str, list[Member]]:
    shape = tuple(map(len, axes.values()))
    if axes:
        flags = np.broadcast_to(diverged, shape)
        diverged = np.where(
            flags, np.array("The run met a NaN or an infinity.", object), np.array(None)
        )
    settings: dict[str, list[Member]] = {}
    for at in np.ndindex(shape):
        values = zip(axes.items(), at[:-1], strict=False)  # the last axis is the seed
        name = ", ".join(f"{axis}={label(options[i])}" for (axis, options), i in values)
        ran = ~np.isnan(metrics["steps"][at])  # shorter runs are padded
        columns = {metric: np.asarray(x[at][ran], float) for metric, x in metrics.items()}
        members = settings.setdefault(name, [])
        while len(members) > (at[-1] if at else 0):  # two settings may print alike
            members = settings.setdefault(name := name + "'", [])
        members.append(Member(columns, diverged[at] if axes else diverged))
    return settings
