"""Train the tasks of docs/results.md, and write that page. Stop it at any time; rerun to go on."""

import argparse
import collections
import functools
import json
import os
import sys
from pathlib import Path
from typing import Any

import harness
import jax
import numpy as np
from tasks import SECTIONS, TASKS, Task

import jaxrl

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
INTRODUCTION = """# Scores

Written by `python benchmarks/results.py`, which can be stopped and continued. Each seed's last
policy plays fresh episodes with greedy actions. A score is the mean over seeds, followed by the
lowest and highest seed. The seeds were not used for tuning. A team's return is per agent: the
episode's sum, averaged over agents. Minutes are the mean for a seed; seeds share one compilation.
Settings are those that differ from the defaults; the command line supplies those of `jaxrl.tuned`.
Findings are those of `diagnose_run`, with the number of seeds. A dagger marks a row that was
measured at commit 35020ed. A seed gives other numbers since.
"""


def trained(task: Task, seed: int, folder: Path) -> tuple[jaxrl.Run, float]:
    """Train one seed, or finish training it. Also its seconds."""
    if (folder / "config.json").exists():
        run = jaxrl.resume(folder, progress=False)
    else:
        run = jaxrl.fit(*task.work(), seed, steps=task.steps, out=folder, progress=False)
    return run, run.origin.seconds[-1]


def trained_together(task: Task) -> list[tuple[jaxrl.Run, float]]:
    runs = jaxrl.sweep(*task.work(), 0, steps=task.steps, seeds=task.seeds)
    return [(runs.select(seed=seed), runs.seconds[seed]) for seed in range(task.seeds)]


def score(task: Task, seed: int, run: jaxrl.Run, seconds: float) -> dict[str, Any]:
    env = jaxrl.make(task.scored_on or task.env, **task.options)
    first, *others = env.spec.sides or [None]
    players = {first: run.policy} | dict.fromkeys(others, "random") if others else run.policy
    played = jaxrl.evaluate(players, env, 10_000 + seed, episodes=task.episodes)
    device = harness.machine()["device"]
    if device == "cpu":
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        device = f"{cores} CPU core{'s' * (cores != 1)}"
    measured = {
        "score": float(np.asarray(task.measure(played), float).mean()),
        "minutes": float(seconds / 60),
        "device": device,
        "findings": [finding.name for finding in jaxrl.diagnose_run(run)],
    }
    return measured | ({"lost": float((played.agent_returns[:, 0] < 0).mean())} if others else {})


def row(task: Task, seeds: list[dict[str, Any]]) -> str:
    scores = [seed["score"] for seed in seeds]
    digits = 2 if max(map(abs, scores)) < 30 else 1 if max(map(abs, scores)) < 1000 else 0
    mean, low, high = (f"{f(scores):.{digits}f}" for f in (np.mean, min, max))
    minutes = np.mean([seed["minutes"] for seed in seeds])
    devices = ", ".join(sorted({seed["device"] for seed in seeds}))
    cells = [task.title, f"{task.steps:,}", f"**{mean}** ({low} to {high})", task.published]
    if "lost" in seeds[0]:
        cells[2] += f", and {100 * np.mean([seed['lost'] for seed in seeds]):.1f} lost"
    cells += [f"{len(seeds)} x {task.episodes}", f"{minutes:.1f} on {devices}"]
    found = collections.Counter(name for seed in seeds for name in seed["findings"])
    cells.append(", ".join(f"{name} ({count})" for name, count in found.items()) or "none")
    return f"| {' | '.join(cells)} | {settings(task)} |"


def settings(task: Task) -> str:
    chosen = ", ".join(f"{k}={v!r}" for k, v in (task.options | task.settings).items())
    return f"`{chosen}`" if chosen else "defaults"


def page(out: Path, before: str) -> str:
    """A task that has no scores in `out` keeps its row of the page `before`, if it still fits."""
    lines = [INTRODUCTION]
    for title, (notes, tasks) in SECTIONS.items():
        lines += [f"## {title}\n", f"{notes}\n"]
        lines += [
            "| Task | Steps | Score | Compare | Seeds x episodes | Minutes | Findings | Settings |"
        ]
        lines += ["|---" * 8 + "|"]
        for task in tasks:
            files = sorted(out.glob(f"{task.folder}/*.json"))
            seeds = [json.loads(file.read_text()) for file in files]
            start, end = f"| {task.title} | {task.steps:,} |", f"| {settings(task)} |"
            kept = [x for x in before.splitlines() if x.startswith(start) and x.endswith(end)]
            absent = f"| {task.title} | | not run |{' |' * 5}"
            lines.append(row(task, seeds) if seeds else next(iter(kept), absent))
        lines.append("")
    return "\n".join(lines)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS), metavar="TASK")
    flags.add_argument("--seeds", nargs="+", type=int, help="default: each task's own")
    flags.add_argument("--out", type=Path, default=Path("runs/results"), help="runs and scores")
    flags.add_argument("--page", type=Path, default=PAGE)
    flags.add_argument("--together", action="store_true", help="a task's seeds at once, for a GPU")
    args = flags.parse_args()
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # as the command line does for hosts
    for task in map(TASKS.__getitem__, args.tasks):
        (args.out / task.folder).mkdir(parents=True, exist_ok=True)
        together = functools.cache(functools.partial(trained_together, task))
        for seed in args.seeds or range(task.seeds):
            folder = args.out / task.folder / str(seed)
            if not (file := folder.with_suffix(".json")).exists():
                ended = together()[seed] if args.together else trained(task, seed, folder)
                result = json.dumps(score(task, seed, *ended))
                folder.with_suffix(".part").write_text(result)
                folder.with_suffix(".part").replace(file)
            print(task.name, "seed", seed, file.read_text(), flush=True)
    args.page.write_text(page(args.out, PAGE.read_text()))


if __name__ == "__main__":
    main()
