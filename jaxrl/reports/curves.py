"""The metrics of a folder, a run or a sweep, in one form: settings, then seeds, then iterations."""

import dataclasses
import os
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.protocols import Env
from jaxrl.core.types import PathLike, Rows
from jaxrl.reports.advice import settings_of
from jaxrl.reports.baselines import Baselines
from jaxrl.reports.improvement import Trial
from jaxrl.storage.files import as_path
from jaxrl.storage.history import read_history
from jaxrl.training.acting import Actor
from jaxrl.training.state import Divergence, Run
from jaxrl.training.summary import label
from jaxrl.training.sweep_result import Sweep

type Source = PathLike | Run | Sweep
Place = dict[str, object]


@dataclasses.dataclass(frozen=True)
class Member:
    """One run's metrics, "steps" among them, and what was recorded of any divergence.

    Attributes:
        settings: Its agent's, if they are known.
        place: Its value on each axis of a sweep.
    """

    metrics: Rows
    divergence: str | None
    settings: dict[str, object] | None
    place: Place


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
    _players: tuple[Baselines, Callable[[Place], Actor]] | None = None

    @classmethod
    def of(cls, source: Source | Self) -> Self:
        """From a folder, a `Run` or a `Sweep`. The runs of a `vmap` count as seeds."""
        if isinstance(source, cls):
            return source
        if isinstance(source, (str, os.PathLike)):
            history = read_history(source)
            config = history.config
            recorded = config["divergence"]["message"] if config.get("divergence") else None
            diverged = config.get("diverged", False) if history.axes else recorded
            # An agent of a user's own that is no dataclass is stored as its class alone.
            agent = {name: x for name, x in config.get("agent", {}).items() if name != "class"}
            settings = _settings(history.metrics, history.axes, diverged, agent or None)
            return cls(as_path("source", source).name, settings, bool(config.get("agents")), config)
        if isinstance(source, Sweep):
            own = source.agent
            fields: dict[str, object] = vars(own) if dataclasses.is_dataclass(own) else {}
            config = {"agent": {"class": type(own).__name__, **fields}, "axes": source.axes}
            settings = _settings(source.metrics, source.axes, source.diverged, settings_of(own))
            curves = cls("Sweep", settings, bool(source.env.spec.agents), config)
            return curves.played_with(lambda: source.env, lambda at: source.select(**at).policy)
        if isinstance(source, Run):
            spec = getattr(source.policy, "spec", None)
            curves = cls("Run", {"": _members(source)}, bool(spec and spec.agents), {})
            if (env := source.origin.env) is None:
                return curves
            return curves.played_with(lambda: env, lambda _: source.policy)
        raise InputError(
            "source must be a Run, a Sweep, or the path of a run's or a sweep's folder; "
            f"got {type(source).__name__}."
        )

    def played_with(self, env: Callable[[], Env], policy: Callable[[Place], Actor]) -> Self:
        """These curves, with functions that give the environment and each member's policy."""
        return dataclasses.replace(self, _players=(Baselines(env), policy))

    def trial(self, member: Member) -> Trial | None:
        """The means to play a member's final policy, if there are any."""
        if self._players is None:
            return None
        baselines, policy = self._players
        return Trial(baselines, partial(policy, member.place))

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
        members.append(Member(columns, own.describe(), settings_of(run.origin.agent), {}))
    return members


def _settings(
    metrics: Rows, axes: dict[str, Any], diverged: Any, agent: dict[str, object] | None
) -> dict[str, list[Member]]:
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
        place = {axis: options[i] for (axis, options), i in zip(axes.items(), at, strict=True)}
        own = agent and agent | place
        members.append(Member(columns, diverged[at] if axes else diverged, own, place))
    return settings
