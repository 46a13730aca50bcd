"""Several runs and sweeps side by side, by environment and method (Agarwal et al., 2021)."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl.core.checks import as_array
from jaxrl.core.errors import InputError, check_choice, nearest
from jaxrl.reports import tables
from jaxrl.reports.curves import Curves, Member, Source
from jaxrl.reports.series import curve
from jaxrl.storage.description import Json, describe, in_words
from jaxrl.training.grid import ENV
from jaxrl.training.metrics import counted_by
from jaxrl.training.summary import final_score, label, stratified

type Sources = Sequence[Source] | Mapping[str, Source | Sequence[Source]]

ALL = "All, normalised"
_POINTS = 60


class Row(NamedTuple):
    """One method's final score on one environment, or on `ALL`.

    Attributes:
        iqm: The interquartile mean, within `low` and `high` at 95%.
        runs: How many runs it is of. Those that `diverged`, or have no score, are not among them.
    """

    method: str
    env: str
    iqm: float
    low: float
    high: float
    runs: int
    diverged: int


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns. It prints as a Markdown table.

    Attributes:
        runs: By environment and then by method, each seed's metrics.
        scales: By environment, the scores that count as 0 and 1 over all environments.
    """

    metric: str
    runs: dict[str, dict[str, list[Member]]]
    scales: dict[str, tuple[float, float]]

    def __repr__(self) -> str:
        return self.table()

    @property
    def methods(self) -> list[str]:
        """Their names, in the order of the sources."""
        return list({method: None for methods in self.runs.values() for method in methods})

    @property
    def envs(self) -> list[str]:
        """Their names, and then `ALL` if there are several and some method has run on each."""
        everywhere = set(self.methods).intersection(*self.runs.values())
        return [*self.runs, ALL] if len(self.runs) > 1 and everywhere else list(self.runs)

    @property
    def rows(self) -> list[Row]:
        """Scores in the last tenth of training, for each method on each of `envs` that it has."""
        rows = []
        for method, env in itertools.product(self.methods, self.envs):
            if strata := self._strata(method, env):
                finals = [
                    (np.array([final(x, self.metric) for x in own]) - a) / (b - a)
                    for own, a, b in strata
                ]
                known = [scores[~np.isnan(scores)] for scores in finals]
                estimate = stratified(known) if all(map(len, known)) else [np.nan] * 3
                diverged = sum(x.divergence is not None for own, *_ in strata for x in own)
                iqm, low, high = map(float, estimate)
                rows.append(Row(method, env, iqm, low, high, sum(map(len, known)), diverged))
        return rows

    def table(self, form: str = "markdown") -> str:
        """The final scores, as "markdown", "latex" or "csv"."""
        check_choice("form", form, tables.FORMS)
        return tables.FORMS[form](self.rows, self.envs)

    def band(self, method: str, env: str, x: str) -> tuple[np.ndarray, ...]:
        """Values of `x`, and the `stratified` estimate at each. It ends with the shortest run."""
        strata = [
            [(at, (y - a) / (b - a)) for at, y in _curves(own, self.metric, x)]
            for own, a, b in self._strata(method, env)
        ]
        if not strata or not all(strata):
            return (np.zeros(0),) * 4
        every = [at for curves in strata for at, _ in curves]
        first, last = max(at[0] for at in every), min(at[-1] for at in every)
        grid = np.unique(np.linspace(first, last, _POINTS * (first <= last)))
        scores = [np.stack([np.interp(grid, *one) for one in curves], -1) for curves in strata]
        return grid, *stratified(scores)

    def _strata(self, method: str, env: str) -> list[tuple[list[Member], float, float]]:
        """A method's runs on each environment that `env` stands for, with their scale."""
        names = list(self.runs) if env == ALL else [env]
        if not all(method in self.runs[name] for name in names):
            return []
        scales = self.scales if env == ALL else {env: (0.0, 1.0)}
        return [(self.runs[name][method], *scales[name]) for name in names]


def compare(
    sources: Sources,
    *,
    metric: str = "episode_return",
    scales: Mapping[str, tuple[float, float]] | None = None,
) -> Comparison:
    """Group runs by environment and method. Those with the same settings count as seeds.

    Args:
        sources: A list of `Run`s, `Sweep`s and their folders. A method is then named by its agent,
            and by the settings that tell it from others. Or a dict from names to either.
        metric: What is compared, such as "eval_return" or "info/is_success".
        scales: For some environments, the scores that count as 0 and 1 over all of them. By
            default these are the lowest point of any run's curve, and the highest.

    Returns:
        The comparison, for `table`, `report` and `plot_metric`.
    """
    entries = list(_entries(sources, metric))
    tasks = [entry.env for entry in entries]
    envs = _names(tasks, [tasks])
    # Settings that differ only between environments, as tuned ones do, make no other method.
    beside = [
        [x.method for x, own in zip(entries, envs, strict=True) if own == env] for env in set(envs)
    ]
    methods = _names([entry.method for entry in entries], beside)
    runs: dict[str, dict[str, list[Member]]] = {}
    for entry, env, method in zip(entries, envs, methods, strict=True):
        runs.setdefault(env, {}).setdefault(method, []).append(entry.member)
    known = {name for x in entries for name, y in x.member.metrics.items() if y.ndim == 1}
    if metric not in known:
        raise InputError(
            f"There is no scalar metric {metric!r}. {nearest(str(metric), sorted(known))}"
        )
    ranges = {
        env: _range([x for xs in own.values() for x in xs], metric) for env, own in runs.items()
    }
    for env, given in (scales or {}).items():
        if env not in runs:
            raise InputError(
                f"scales names no environment here: {env!r}. {nearest(str(env), runs)}"
            )
        if (ends := as_array("scales", given)).shape != (2,) or not ends[0] < ends[1]:
            raise InputError(f"scales[{env!r}] must be (low, high); got {given!r}.")
        ranges[env] = float(ends[0]), float(ends[1])
    return Comparison(metric, runs, ranges)


def is_several(source: object) -> bool:
    """Whether `source` is for `compare`, or has come from it."""
    return isinstance(source, (list, tuple, Mapping, Comparison))


def final(member: Member, metric: str) -> float:
    """A run's mean of `metric` in its last tenth; NaN if it has none, or diverged."""
    if member.divergence is not None or metric not in member.metrics:
        return np.nan
    column = member.metrics[metric]
    return final_score(column, member.metrics.get(counted_by(metric) or "", np.ones(len(column))))


type _Traits = tuple[str, dict[str, Json]]  # a kind, and what may tell two of a kind apart


class _Entry(NamedTuple):
    member: Member
    env: _Traits
    method: _Traits


def _entries(sources: Sources, metric: str) -> Iterator[_Entry]:
    if not (isinstance(sources, (list, tuple, Mapping)) and sources):
        raise InputError(
            f"sources must be a list or a dict of some runs or sweeps; got {sources!r}."
        )
    named: Any = sources.items() if isinstance(sources, Mapping) else [(None, sources)]
    for name, given in named:
        for place, source in enumerate(given if isinstance(given, (list, tuple)) else [given]):
            curves = Curves.of(source).by_side(metric)
            agent, env = (dict(curves.config.get(part, {})) for part in ("agent", "env"))
            kind = agent.pop("class", f"Run {place + 1}").removeprefix("custom:")
            task = env.get("name") or env.pop("class", "environment").removeprefix("custom:")
            options = {x: y for x, y in env.get("options", env).items() if x != "workers"}
            if metric.startswith("eval_") and (other := curves.config.get("eval_env")):
                options |= {"eval_env": _spelt_out(other)}
            for member in itertools.chain(*curves.settings.values()):
                setting = {
                    x: y if isinstance(y, (list, dict)) else describe(y)
                    for x, y in member.setting.items()
                }
                changed = {
                    x.removeprefix(ENV): setting.pop(x) for x in [*setting] if x.startswith(ENV)
                }
                more = {
                    "steps": _planned_steps(curves, member),
                    "start": curves.config.get("start", False),
                }
                short = member.metrics["steps"].max(initial=0) < more["steps"]
                mark = " (unfinished)" if short and member.divergence is None else ""
                method = (kind if name is None else str(name)) + mark, agent | setting | more
                yield _Entry(member, (task, options | changed), method)


def _spelt_out(env: dict[str, Any]) -> str:
    options = env.get("options", {x: y for x, y in env.items() if x != "class"})
    name = env.get("name") or env["class"].removeprefix("custom:")
    return f"{name}({', '.join(_words(*option) for option in options.items())})"


def _words(name: str, x: Json) -> str:
    return f"{name}={in_words(x) if isinstance(x, dict) else label(x)}"


def _planned_steps(curves: Curves, member: Member) -> int:
    """In whole iterations, also for a run that has not got so far."""
    steps, asked = member.metrics["steps"], curves.config.get("steps")
    if asked is None or not len(steps):
        return int(asked or steps.max(initial=0))
    return int(-(-asked // steps[0]) * steps[0])


def _names(traits: list[_Traits], groups: list[list[_Traits]]) -> list[str]:
    """Each one's kind, and those of its traits that vary within that kind in any of `groups`."""
    varying: set[tuple[str, str]] = set()
    for group in groups:
        first = dict(reversed(group))
        for kind, own in group:
            names = own.keys() | first[kind].keys()
            varying |= {(kind, x) for x in names if own.get(x) != first[kind].get(x)}
    return [
        ", ".join([kind, *(_words(x, own[x]) for x in own if (kind, x) in varying)])
        for kind, own in traits
    ]


def _curves(members: list[Member], metric: str, x: str) -> list[tuple[np.ndarray, np.ndarray]]:
    usable = [
        one for one in members if one.divergence is None and {metric, x} <= one.metrics.keys()
    ]
    curves = [curve(one.metrics, metric, x, _POINTS) for one in usable]
    return [one for one in curves if len(one[0])]


def _range(members: list[Member], metric: str) -> tuple[float, float]:
    values = np.concatenate([[], *(y for _, y in _curves(members, metric, "steps"))])
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    return low, high if high > low else low + 1
