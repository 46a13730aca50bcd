"""A sweep with a folder."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.protocols import Agent, Env
from jaxrl.experiments.job import check_same, describe_work, passed_again, recover_work
from jaxrl.experiments.processes import largest, on_first, together
from jaxrl.models.policy import Policy
from jaxrl.storage import checkpoints, files, history, run_folder
from jaxrl.storage.config_file import CONFIG, require, using
from jaxrl.storage.description import describe, in_words, rebuild
from jaxrl.storage.files import Document
from jaxrl.storage.policies import POLICIES, save_policy
from jaxrl.training.grid import Grid
from jaxrl.training.sharding import fetch
from jaxrl.training.state import TrainState
from jaxrl.training.sweep import Batch, Member, Sweep, SweepPlan


def fit_sweep(
    agent: Agent,
    env: Env,
    key: Any,
    *,
    steps: int,
    seeds: int,
    out: Any,
    grid: Grid | None = None,
    max_parallel: int | None = None,
) -> Sweep:
    """`sweep`, with config.json, metrics.csv and each run's policy written to the new folder `out`.

    The policies are in folders such as `policies/lam=0.9,seed=3`. A diverged run has none.
    Runs are saved as they finish, and `resume` trains those that are left.
    """
    folder = files.as_path("out", out)
    plan = SweepPlan.checked(agent, env, key, steps, seeds, grid, max_parallel)
    config = describe_work(agent, env, plan.key, steps) | {
        "grid": _describe_grid(plan),
        "max_parallel": plan.max_parallel,
        "axes": {name: _labels(values) for name, values in plan.axes.items()},
        "axis_order": list(plan.axes),
        "finished": False,
    }
    with contextlib.ExitStack() as stack:
        on_first(lambda: stack.enter_context(run_folder.created(folder, "sweep", config)))
        return _SweepFolder(folder, config, plan).finish()


def resume_sweep(
    folder: Path, config: Document, agent: Agent | None, env: Env | None, grid: Grid | None
) -> Sweep:
    """Train the runs that `folder`, which the caller holds, lacks. The rest supply code."""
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
        work = recover_work(folder, config, agent, env)
        with passed_again("grid"), using(folder, "grid"):
            values = rebuild(config["grid"]) if grid is None else grid
        seeds = len(config["axes"].get("seed", ()))
        plan = SweepPlan.checked(*work, config["steps"], seeds, values, config["max_parallel"])
        check_same("grid", config["grid"], _describe_grid(plan))
        # The saved runs are found by their place on the axes.
        check_same("grid", config["axes"], {name: _labels(x) for name, x in plan.axes.items()})
        return plan

    return _SweepFolder(folder, config, together(planned)).finish()


class _SweepFolder:
    """Brings the folder of a sweep to its end. All processes make each call."""

    def __init__(self, folder: Path, config: Document, plan: SweepPlan) -> None:
        self._folder, self._plan = folder, plan
        self._config = {name: x for name, x in config.items() if name not in ("kind", "format")}
        self._batches: list[Batch] = []
        self._header: str | None = None  # of metrics.csv, while it lists `_batches`
        self._templates: dict[object, TrainState] = {}

    def finish(self) -> Sweep:
        """Load or train each batch of runs."""
        for members, train in self._plan.batches():
            stored = self._load(members)
            if largest(stored is None)[0] or stored is None:  # all processes train, or none
                self._batches.append(train())
                on_first(self._save_last)
            else:
                self._batches += stored
                on_first(partial(self._save_policies, stored))
                self._header = None
        runs = self._plan.results(self._batches)
        on_first(lambda: self._write_summary(runs, finished=True))
        return runs

    def _load(self, members: list[Member]) -> list[Batch] | None:
        """None unless all are intact: the size of a batch affects its rounding."""
        places = [self._place(history.CHECKPOINTS, member) for member in members]
        if not all(map(checkpoints.exists, places)):
            return None
        program = jax.tree.structure(members[0].agent)
        if program not in self._templates:
            self._templates[program] = self._plan.template(members[0])
        try:
            ends = [checkpoints.read(place, self._templates[program]) for place in places]
        except files.DamagedError:
            return None
        return [
            Batch([member], *jax.tree.map(itemgetter(None), fetch((end.state, end.rows))))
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
        if not self._config["finished"]:  # else the table lists every run already
            self._write_summary(self._plan.results(self._batches), finished=False)

    def _save_policies(self, batches: list[Batch]) -> None:
        for batch in batches:
            for row, member in enumerate(batch.members):
                state = jax.tree.map(itemgetter((row, ...)), batch.states)
                policy = member.agent.policy(jax.device_put(state.agent))
                if type(policy) is Policy and state.divergence.iteration < 0:
                    save_policy(self._place(POLICIES, member), policy)

    def _write_summary(self, runs: Sweep, *, finished: bool) -> None:
        """Write metrics.csv, or add the last batch to it, and then config.json."""
        axes, shape = self._config["axes"], runs.diverged.shape

        def rows(place: tuple[int, ...]) -> history.Rows:
            iterations = {"iteration": np.arange(runs.metrics["steps"].shape[-1])}
            return iterations | {name: x[place] for name, x in runs.metrics.items()}

        def lines(batches: list[Batch]) -> str:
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
        files.write_document(self._folder / CONFIG, "sweep", self._config | outcome)

    def _place(self, within: str, member: Member) -> Path:
        axes = self._config["axes"]
        place = np.unravel_index(member.index, tuple(map(len, axes.values())))
        return self._folder / within / run_name(_at(axes, place))


def run_name(place: Mapping[str, object]) -> str:
    """The name of one run's folders, given its label on each axis."""
    return ",".join(f"{axis}={_safe(value)}" for axis, value in place.items())


def _describe_grid(plan: SweepPlan) -> Document:
    return {name: describe(values) for name, values in plan.axes.items() if name != "seed"}


def _at(axes: Mapping[str, Sequence[Any]], place: tuple[int, ...]) -> dict[str, Any]:
    return {name: values[i] for (name, values), i in zip(axes.items(), place, strict=True)}


def _labels(values: Sequence[Any]) -> list[Any]:
    """An axis as JSON. Code goes by its name, and by its place too where names are alike."""
    labels = [in_words(x) if isinstance(x, dict) else x for x in map(describe, values)]
    if len(set(map(_safe, labels))) < len(labels):
        return [f"{i}-{label}" for i, label in enumerate(labels)]
    return labels


def _safe(label: Any) -> str:
    """Part of a file name: [64, 64] becomes 64x64."""
    text = "x".join(map(str, label)) if isinstance(label, list) else str(label)
    return re.sub(r"[^\w.+-]+", "_", text)[:40]
