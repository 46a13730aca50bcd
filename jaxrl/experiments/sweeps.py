"""A sweep with a folder."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.core.checks import as_key
from jaxrl.core.protocols import Agent, Env
from jaxrl.experiments.job import describe_work
from jaxrl.experiments.processes import on_first
from jaxrl.models.policy import Policy
from jaxrl.storage import files, history, run_folder
from jaxrl.storage.description import describe, in_words
from jaxrl.storage.policies import POLICIES, save_policy
from jaxrl.training.plan import traceable
from jaxrl.training.sweep import Sweep, sweep


def fit_sweep(
    agent: Agent,
    env: Env,
    key: Any,
    *,
    steps: int,
    seeds: int,
    out: Any,
    grid: Mapping[str, Sequence[Any]] | None = None,
    max_parallel: int | None = None,
) -> Sweep:
    """`sweep`, with config.json, metrics.csv and each run's policy written to the new folder `out`.

    The policies are in folders such as `policies/lam=0.9,seed=3`. A diverged run has none.
    """
    folder = files.as_path("out", out)
    traceable(agent, env)
    config = describe_work(agent, env, as_key(key), steps)
    with contextlib.ExitStack() as stack:
        on_first(lambda: stack.enter_context(run_folder.created(folder, "sweep", config)))
        runs = sweep(
            agent, env, key, steps=steps, seeds=seeds, grid=grid, max_parallel=max_parallel
        )
        on_first(lambda: _save(folder, config, runs))
    return runs


def _save(folder: Path, config: dict[str, Any], runs: Sweep) -> None:
    axes = {name: _labels(values) for name, values in runs.axes.items()}
    config = config | {"axes": axes, "diverged": runs.diverged.tolist()}
    files.write_document(folder / history.CONFIG, "sweep", config)
    places, text = list(np.ndindex(runs.diverged.shape)), []
    for place in places:
        rows = {"iteration": np.arange(runs.metrics["steps"].shape[-1])}
        rows |= {name: x[place] for name, x in runs.metrics.items()}
        text.append(history.lines(rows, _at(axes, place)))
    table = history.header(rows, axes) + "".join(text)
    files.write_file(folder / history.METRICS, table.encode())
    for place in places:
        policy = runs.select(**_at(runs.axes, place)).policy
        if type(policy) is Policy and not runs.diverged[place]:
            name = ",".join(f"{axis}={_safe(value)}" for axis, value in _at(axes, place).items())
            save_policy(folder / POLICIES / name, policy)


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
