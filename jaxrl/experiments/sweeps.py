"""A sweep with a folder."""

import contextlib
import dataclasses
import logging
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.core.checks import as_count
from jaxrl.core.errors import InputError
from jaxrl.core.protocols import AgentLike, Env
from jaxrl.core.types import PathLike, Rows, Seed
from jaxrl.experiments import chunks
from jaxrl.experiments.job import (
    Job,
    check_same,
    describe_interval,
    describe_work,
    passed_again,
    recover_evaluator,
    recover_work,
)
from jaxrl.experiments.processes import is_first, largest, on_first, together
from jaxrl.experiments.progress import Progress, following
from jaxrl.experiments.recorder import Checkpointer
from jaxrl.experiments.table import without_clocks
from jaxrl.models.policy import Policy
from jaxrl.storage import checkpoints, files, history, run_folder
from jaxrl.storage.config_file import CONFIG, require, using
from jaxrl.storage.description import describe, in_words, rebuild
from jaxrl.storage.files import Document
from jaxrl.storage.policies import BEST, POLICIES, save_policy
from jaxrl.training.evaluator import Evaluator
from jaxrl.training.grid import LISTED, Axes, Grid, Settings, sweep_axes
from jaxrl.training.metrics import counted_by
from jaxrl.training.sharding import fetch
from jaxrl.training.state import TrainState
from jaxrl.training.summary import Score
from jaxrl.training.sweep import Batch, Ended, SweepPlan
from jaxrl.training.sweep_result import Member, Sweep
from jaxrl.training.warm_start import Start

_log = logging.getLogger("jaxrl")
_RUNNING = "running"  # what the folder of an unfinished batch's checkpoints begins with


def fit_sweep(
    agent: AgentLike,
    env: Env,
    key: Seed,
    *,
    steps: int,
    out: PathLike,
    seeds: int = 1,
    grid: Grid | None = None,
    settings: Settings | None = None,
    max_parallel: int | None = None,
    checkpoint_every: float | None = None,
    progress: bool = True,
    stop: Callable[[], bool] | None = None,
    eval_every: int | None = None,
    eval_env: Env | None = None,
    eval_episodes: int | None = None,
    start: Start | None = None,
    rescore: int = 0,
    metric: str = "episode_return",
) -> Sweep:
    """`sweep` with a folder, progress and checkpoints, as `fit` is to `train`.

    Args:
        agent: As in `sweep`, like the arguments that are not listed here.
        out: A new folder for config.json, metrics.csv, checkpoints/ and policies/. A policy's
            folder has a name such as `lam=0.9,seed=3`, and a diverged run has none.
        checkpoint_every: As in `fit`, like `progress` and `stop`.
        rescore: On how many fresh seeds to train the best setting at the end, for `winner`.
        metric: By which that one is chosen, as in `Sweep.summary`.

    Returns:
        The sweep. If it was stopped it is not `finished`, and `resume` goes on with it.
    """
    watchers = chunks.Watchers(None, progress, stop)
    folder = files.as_path("out", out)
    if not isinstance(metric, str) or (counted_by(metric) == "eval_episodes" and not eval_every):
        raise InputError(f"metric must name one that the runs log; got {metric!r}.")
    evaluator, axes = (
        Evaluator.of(env, eval_every, eval_env, eval_episodes),
        sweep_axes(grid, seeds, settings),
    )
    plan = SweepPlan.checked(agent, env, key, steps, axes, max_parallel, False, evaluator, start)
    if metric != "episode_return":
        plan.check_metric(metric)
    config = describe_work(agent, env, plan.key, steps, evaluator, start) | {
        **_describe_axes(plan.axes),
        "max_parallel": plan.max_parallel,
        "checkpoint_every": describe_interval(checkpoint_every),
        "axis_order": list(plan.axes),
        "rescore": as_count("rescore", rescore, 0),
        "metric": metric,
        "finished": False,
    }
    with contextlib.ExitStack() as stack:
        created = run_folder.created(folder, "sweep", config, plan.carried)
        on_first(lambda: stack.enter_context(created))
        return _SweepFolder(folder, config, plan).finish(watchers)


def resume_sweep(
    folder: Path,
    config: Document,
    agent: AgentLike | type | None,
    env: Env | None,
    eval_env: Env | None,
    grid: Grid | None,
    settings: Settings | None,
    watchers: chunks.Watchers,
) -> Sweep:
    """Finish the sweep in `folder`, which the caller holds. The next five supply code."""
    if config["format"] == 1:
        raise InputError(
            f"The sweep in {folder} is from jaxrl 0.1, which stored neither its grid nor "
            "checkpoints, so it cannot be resumed. Sweep again in a new folder."
        )
    names = files.contents(folder)
    if history.CHECKPOINTS not in names and (history.METRICS in names or POLICIES in names):
        raise InputError(
            f"The sweep in {folder} has no checkpoints, so it cannot be resumed, and starting "
            "again would overwrite its results. Sweep again in a new folder."
        )
    require(folder, config, "grid", "max_parallel", "axes", "finished")

    def planned() -> SweepPlan:
        own, own_env, key = recover_work(folder, config, agent, env)
        with passed_again("grid"), using(folder, "grid"):
            values = rebuild(config["grid"]) if grid is None else grid
        with passed_again("settings"), using(folder, "settings"):
            listed = rebuild(config.get("settings")) if settings is None else settings
        axes = sweep_axes(values, len(config["axes"].get("seed", ())), listed)
        for name, described in _describe_axes(axes).items():  # runs are found by their place
            check_same(name.replace("axes", "grid"), config.get(name), described)
        evaluator = recover_evaluator(folder, config, own_env, eval_env)
        how = config["max_parallel"], False, evaluator, run_folder.read_start(folder, config)
        return SweepPlan.checked(own, own_env, key, config["steps"], axes, *how)

    return _SweepFolder(folder, config, together(planned)).finish(watchers)


class _SweepFolder:
    """Brings the folder of a sweep to its end. All processes make each call."""

    def __init__(self, folder: Path, config: Document, plan: SweepPlan) -> None:
        self._folder, self._plan = folder, plan
        self._config = {name: x for name, x in config.items() if name not in ("kind", "format")}
        self._batches: list[Ended] = []
        self._header: str | None = None  # of metrics.csv, while it lists `_batches`
        self._templates: dict[object, TrainState] = {}

    def finish(self, watchers: chunks.Watchers) -> Sweep:
        """Load or train each batch of runs, until the last or a `stop`."""
        total = sum(member.steps for group in self._plan.groups for member in group)
        with following(watchers.progress, 0, total, bool(self._config["agents"])) as progress:
            done = 0
            for batch in self._plan.batches():
                stored, steps = self._load(batch.members), sum(x.steps for x in batch.members)
                if largest(stored is None)[0] or stored is None:  # all processes train, or none
                    ended, stopped = self._train(batch, watchers, progress, done)
                    self._batches.append(ended)
                    if not stopped:
                        on_first(self._save_last)
                    if stopped or largest(watchers.tell({}))[0]:
                        break
                else:
                    self._batches += stored
                    on_first(partial(self._save_policies, stored))
                    self._header = None
                    if progress:
                        progress.skip(steps)
                done += steps
        runs = self._plan.results(self._batches)
        if not runs.finished:
            return runs
        on_first(lambda: self._write_summary(runs, finished=True))
        return self._with_winner(runs) if self._config.get("rescore") else runs

    def _with_winner(self, runs: Sweep) -> Sweep:
        """The best setting's scores on fresh seeds are kept in config.json."""
        if runs.diverged.all():
            return runs
        seeds, metric = self._config["rescore"], self._config["metric"]
        if (stored := self._config.get("winner")) is None:
            winner = runs.rescore(seeds, metric)
            self._config["winner"] = describe(vars(winner) | {"scores": tuple(winner.scores)})
            on_first(lambda: self._write_summary(runs, finished=True))
        else:
            fields = rebuild({name: x for name, x in stored.items() if name != "setting"})
            fields["scores"] = np.array(fields["scores"])
            winner = Score(runs.summary(metric).best.setting, **fields)
        return dataclasses.replace(runs, winner=winner)

    def _train(
        self, batch: Batch, watchers: chunks.Watchers, progress: Progress | None, done: int
    ) -> tuple[Ended, bool]:
        """Train from the batch's last checkpoint, if it has one. Also: whether it was stopped."""
        driver, runs = batch.driver, len(batch.members)
        template = driver.placed(jax.eval_shape(lambda: driver.start(batch.key, batch.iterations)))
        job = Job(driver, batch.key, batch.iterations, template, self._config, self._plan.carried)
        # On other devices the runs may fall into other batches, which these do not fit.
        first, size = f"{_RUNNING}-{batch.members[0].index}", template.divergence.iteration.size
        folder = self._folder / history.CHECKPOINTS / f"{first}-{runs}-{size}"
        if is_first() and not folder.exists() and any(folder.parent.glob(f"{first}-*")):
            _log.warning("The unfinished runs were batched for other devices, so they start again.")
        earlier = together(lambda: checkpoints.latest(folder, template))
        saved = earlier.iterations if earlier else 0
        on_first(lambda: checkpoints.set_aside(folder, saved))
        show = None
        if progress:
            progress.skip(runs * saved * job.batch)
            show = partial(progress.add, before=done, runs=runs)
        state, rows = chunks.run(job, Checkpointer(folder, job, saved), earlier, watchers, show)
        stopped = int(state.iteration) < batch.iterations and not driver.has_failed(state)
        return batch.ended(state, without_clocks(rows), float(rows["seconds"][-1])), stopped

    def _load(self, members: list[Member]) -> list[Ended] | None:
        """None unless all are intact: the size of a batch affects its rounding."""
        places = [self._place(history.CHECKPOINTS, member) for member in members]
        if not all(map(checkpoints.exists, places)):
            return None
        program = jax.tree.structure((members[0].agent, members[0].env))
        if program not in self._templates:
            self._templates[program] = self._plan.template(members[0])
        try:
            ends = [checkpoints.read(place, self._templates[program]) for place in places]
        except files.DamagedError:
            return None
        seconds = dict(enumerate(np.array(self._config.get("seconds", []), float).flat))
        return [
            Ended.alone(member, fetch(end.state), end.rows, seconds.get(member.index, np.nan))
            for member, end in zip(members, ends, strict=True)
        ]

    def _save_last(self) -> None:
        batch = self._batches[-1]
        for row, member in enumerate(batch.members):
            end = jax.tree.map(itemgetter((row, ...)), (batch.states, batch.metrics))
            checkpoints.write(
                self._place(history.CHECKPOINTS, member), checkpoints.Checkpoint(*end)
            )
        self._save_policies([batch])
        for folder in (self._folder / history.CHECKPOINTS).glob(
            f"{_RUNNING}-{batch.members[0].index}-*"
        ):
            shutil.rmtree(folder, ignore_errors=True)
        if not self._config["finished"]:  # else the table lists every run already
            self._write_summary(self._plan.results(self._batches), finished=False)

    def _save_policies(self, batches: list[Ended]) -> None:
        for batch in batches:
            for row, member in enumerate(batch.members):
                state = jax.tree.map(itemgetter((row, ...)), batch.states)
                policy = member.agent.policy(jax.device_put(state.agent))
                if type(policy) is Policy and state.divergence.iteration < 0:
                    save_policy(self._place(POLICIES, member), policy)
                if type(policy) is Policy and state.best and state.best.score > -np.inf:
                    save_policy(self._place(BEST, member), state.best.policy)

    def _write_summary(self, runs: Sweep, *, finished: bool) -> None:
        """Write metrics.csv, or add the last batch to it, and then config.json."""
        axes, shape = self._config["axes"], runs.diverged.shape

        def rows(place: tuple[int, ...]) -> Rows:
            iterations = {"iteration": np.arange(runs.metrics["steps"].shape[-1])}
            return iterations | {name: x[place] for name, x in runs.metrics.items()}

        def lines(batches: list[Ended]) -> str:
            indices = sorted(member.index for batch in batches for member in batch.members)
            places = zip(*np.unravel_index(indices, shape), strict=True)
            return "".join(history.lines(rows(place), _at(axes, place)) for place in places)

        path, header = self._folder / history.METRICS, history.header(rows((0,) * len(shape)), axes)
        if header == self._header and not finished:
            files.append(path, lines(self._batches[-1:]).encode())
        else:
            files.write_file(path, (header + lines(self._batches)).encode())
        self._header = header
        outcome = {"finished": finished, "diverged": runs.diverged.tolist()}
        outcome["seconds"] = np.where(np.isnan(runs.seconds), None, runs.seconds.round(3)).tolist()
        files.write_document(self._folder / CONFIG, "sweep", self._config | outcome)

    def _place(self, within: str, member: Member) -> Path:
        axes = self._config["axes"]
        place = np.unravel_index(member.index, tuple(map(len, axes.values())))
        return self._folder / within / run_name(_at(axes, place))


def run_name(place: Mapping[str, object]) -> str:
    """The name of one run's folders, given its label on each axis."""
    return ",".join(f"{axis}={_safe(value)}" for axis, value in place.items())


def _describe_axes(axes: Axes) -> Document:
    """The values of the axes, and their labels. A listed setting's label is its index."""
    return {
        "settings": describe(axes.get(LISTED)),
        "grid": {name: describe(x) for name, x in axes.items() if name not in (LISTED, "seed")},
        "axes": {name: _labels(range(len(x)) if name == LISTED else x) for name, x in axes.items()},
    }


def _at(axes: Mapping[str, Sequence[object]], place: tuple[int, ...]) -> dict[str, Any]:
    return {name: values[i] for (name, values), i in zip(axes.items(), place, strict=True)}


def _labels(values: Sequence[object]) -> list[Any]:
    """An axis as JSON. Code goes by its name, and by its place too where names are alike."""
    labels = [in_words(x) if isinstance(x, dict) else x for x in map(describe, values)]
    if len(set(map(_safe, labels))) < len(labels):
        return [f"{i}-{label}" for i, label in enumerate(labels)]
    return labels


def _safe(label: object) -> str:
    """Part of a file name: [64, 64] becomes 64x64."""
    text = "x".join(map(str, label)) if isinstance(label, list) else str(label)
    return re.sub(r"[^\w.+-]+", "_", text)[:40]
