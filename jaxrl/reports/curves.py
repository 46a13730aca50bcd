"""The metrics of a folder, a run or a sweep, in one form: settings, then seeds, then iterations."""

import dataclasses
import os
from collections.abc import Callable, Sequence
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
from jaxrl.storage.description import describe, describe_env
from jaxrl.storage.files import as_path
from jaxrl.storage.history import read_history
from jaxrl.training.acting import Actor
from jaxrl.training.grid import ENV, LISTED
from jaxrl.training.metrics import SIDE, sides
from jaxrl.training.state import Divergence, Origin, Run
from jaxrl.training.summary import labels
from jaxrl.training.sweep_result import Sweep

type Source = PathLike | Run | Sweep
Place = dict[str, object]


@dataclasses.dataclass(frozen=True)
class Member:
    """One run's metrics, "steps" among them, and what was recorded of any divergence.

    Attributes:
        settings: Its agent's, if they are known.
        place: Its value on each axis of a sweep.
        setting: What the sweep changed for it.
    """

    metrics: Rows
    divergence: str | None
    settings: dict[str, object] | None
    place: Place
    setting: Place = dataclasses.field(default_factory=dict)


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
            metrics = _with_seconds(history.metrics, config.get("seconds"))
            axes = history.axes, config.get("settings") or ()
            settings = _settings(metrics, *axes, diverged, agent or None)
            return cls(as_path("source", source).name, settings, bool(config.get("agents")), config)
        if isinstance(source, Sweep):
            own, listed = source.agent, source.axes.get(LISTED, ())
            places = source.axes | ({LISTED: tuple(range(len(listed)))} if listed else {})
            config = _described(source.origin) | {"axes": places, "settings": listed}
            config["winner"] = source.winner and vars(source.winner)
            metrics = _with_seconds(source.metrics, source.seconds)
            settings = _settings(metrics, places, listed, source.diverged, settings_of(own))
            curves = cls("Sweep", settings, bool(source.env.spec.agents), config)
            return curves.played_with(lambda: source.env, lambda at: source.select(**at).policy)
        if isinstance(source, Run):
            spec, origin = getattr(source.policy, "spec", None), source.origin
            config = _described(origin)
            curves = cls("Run", {"": _members(source)}, bool(spec and spec.agents), config)
            if (env := origin.env) is None:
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
        # In another environment its returns would not be those of the baselines.
        if self._players is None or any(name.startswith(ENV) for name in member.setting):
            return None
        baselines, policy = self._players
        return Trial(baselines, partial(policy, member.place))

    def by_side(self, name: str = "episode_return") -> Self:
        """These curves, or for rivals' "episode_return" a curve for each side of each setting."""
        members = [member for members in self.settings.values() for member in members]
        rivals = next(filter(None, (sides(member.metrics) for member in members)), [])
        if name != "episode_return" or not rivals:
            return self

        def own(member: Member, side: str) -> Member:
            metrics = member.metrics | {name: member.metrics[SIDE + side]}
            return dataclasses.replace(
                member, metrics=metrics, setting=member.setting | {"side": side}
            )

        settings = {
            ", ".join(filter(None, [setting, side])): [own(member, side) for member in members]
            for setting, members in self.settings.items()
            for side in rivals
        }
        return dataclasses.replace(self, settings=settings)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one iteration's entry, for each metric."""
        first = next(iter(self.settings.values()))[0]
        return {name: column.shape[1:] for name, column in first.metrics.items()}


def _described(origin: Origin) -> dict[str, Any]:
    """As in config.json, as far as it is known."""
    envs = {"env": origin.env, "eval_env": origin.eval_env}
    own: dict[str, Any] = {name: describe_env(x) for name, x in envs.items() if x is not None}
    own |= {"start": True} if origin.had_start else {}
    return own if origin.agent is None else {"agent": describe(origin.agent)} | own


def _with_seconds(metrics: Rows, totals: object) -> Rows:
    """A sweep's metrics, with each run's seconds spread evenly over its steps."""
    if totals is None:
        return metrics
    steps = metrics["steps"]
    shares = steps / np.fmax.reduce(steps, -1, keepdims=True, initial=1)
    return metrics | {"seconds": np.array(totals, float)[..., None] * shares}


def _members(run: Run) -> list[Member]:
    metrics, divergence = jax.device_get((run.metrics, run.state.divergence))
    members = []
    for at in np.ndindex(np.shape(divergence.iteration)):
        columns = {name: np.asarray(x[at], float) for name, x in metrics.items()}
        rows = len(columns["episodes"])
        columns.setdefault("steps", np.linspace(0, run.steps, rows + 1)[1:])
        if run.origin.seconds is not None:
            columns["seconds"] = run.origin.seconds
        own = Divergence(divergence.iteration[at], divergence.quantity[at])
        members.append(Member(columns, own.describe(), settings_of(run.origin.agent), {}))
    return members


def _settings(
    metrics: Rows,
    axes: dict[str, Any],
    listed: Sequence[Place],
    diverged: Any,
    agent: dict[str, object] | None,
) -> dict[str, list[Member]]:
    shape = tuple(map(len, axes.values()))
    if axes:
        flags = np.broadcast_to(diverged, shape)
        diverged = np.where(
            flags, np.array("The run met a NaN or an infinity.", object), np.array(None)
        )
    settings: dict[str, list[Member]] = {}
    for at in np.ndindex(shape):
        place = {axis: options[i] for (axis, options), i in zip(axes.items(), at, strict=True)}
        setting = dict(listed[place[LISTED]]) if listed else {}
        setting |= {axis: x for axis, x in place.items() if axis not in (LISTED, "seed")}
        name = labels(setting) or ("unchanged" if listed else "")
        ran = ~np.isnan(metrics["steps"][at])  # shorter runs are padded
        columns = {metric: np.asarray(x[at][ran], float) for metric, x in metrics.items()}
        members = settings.setdefault(name, [])
        while len(members) > (at[-1] if at else 0):  # two settings may print alike
            members = settings.setdefault(name := name + "'", [])
        own = agent and agent | setting
        members.append(Member(columns, diverged[at] if axes else diverged, own, place, setting))
    return settings
