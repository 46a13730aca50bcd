"""What PPO's main settings and the two recipes do."""

import argparse
import collections
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import harness
import numpy as np

import jaxrl
from jaxrl.reports.series import binned
from jaxrl.training.summary import interquartile_mean, label

SPARSE, ENDLESS = "FourRooms-misc", "Pendulum-v1"


class Job(NamedTuple):
    """One sweep. Those with equally many runs and the same static fields share a program."""

    env: str
    variant: str
    agent: Any
    grid: dict[str, Any]


def settings() -> Iterator[Job]:
    """One setting at a time, with the others at their defaults."""
    agent, factors = jaxrl.PPO(), (0.01, 0.1, 1, 10, 100)
    grids = {
        "gamma": [0.8, 0.9, 0.95, 0.99, 0.999],
        "lam": [0.0, 0.5, 0.8, 0.95, 1.0],
        "actor_lr": [agent.actor_lr * factor for factor in factors],
        "critic_lr": [agent.critic_lr * factor for factor in factors],
    }
    for env in ("Acrobot-v1", "Pendulum-v1"):
        yield from (Job(env, "ppo", agent, {name: values}) for name, values in grids.items())
        for mode in ("safe", "standard", "center", "none"):
            yield Job(env, "ppo", agent, {"advantage_norm": [mode]})


def recipes() -> Iterator[Job]:
    """Each recipe beside plain GAE, on a sparse task and an endless one."""
    agent, lams, gammas = jaxrl.PPO(), {"lam": [0.8, 0.95]}, {"gamma": [0.99, 0.999]}
    raw = agent.replace(normalize_rewards=False)
    for env in (SPARSE, ENDLESS):
        yield Job(env, "gae", agent, lams)
        yield Job(env, "entropy_gae", agent.replace(estimator=jaxrl.entropy_gae), lams)
        yield Job(env, "gae", agent, gammas)
        yield Job(env, "gae, raw rewards", raw, gammas)
        yield Job(env, "normalized_gae", raw.replace(estimator=jaxrl.normalized_gae), gammas)


def rows(job: Job, runs: Any) -> Iterator[dict[str, Any]]:
    """For each setting: the final return, the mean return over the run, and the findings."""
    # On FourRooms nearly every episode returns 1, and the shorter ones are better.
    for score, length in zip(runs.summary().rows, runs.summary("episode_length").rows, strict=True):
        seeds = [runs.select(**score.setting, seed=seed) for seed in runs.axes["seed"]]
        found = [[finding.name for finding in jaxrl.diagnose_run(run)] for run in seeds]
        counts = collections.Counter(name for names in found for name in names)
        curves = [
            binned(run.metrics["episode_return"], 20, run.metrics["episodes"]) for run in seeds
        ]
        overall = interquartile_mean([np.nanmean(curve) for curve in curves])
        yield {
            "env": job.env,
            "variant": job.variant,
            "setting": ", ".join(f"{name}={label(x)}" for name, x in score.setting.items()),
            "final return": f"{score.iqm:.4g}",
            "95% interval": f"{score.low:.4g} to {score.high:.4g}",
            "over the run": f"{overall:.4g}",
            "final length": f"{length.iqm:.0f} ({length.low:.0f} to {length.high:.0f})",
            "without findings": f"{found.count([])} of {len(found)}",
            "findings": ", ".join(f"{name} ({count})" for name, count in counts.items()),
        }


def main() -> None:
    """Run the parts that were asked for."""
    parts = {"settings": settings, "recipes": recipes}
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--json", type=Path, help="also write the figures to this file")
    flags.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    flags.add_argument("--seeds", type=int, default=5)
    flags.add_argument("--steps", type=int, default=100_000)
    flags.add_argument("--jobs", type=int, default=1, help="sweeps that compile and run at once")
    args = flags.parse_args()
    jobs = [job for part in args.parts for job in parts[part]()]
    envs = [jaxrl.make(job.env) for job in jobs]

    def measure(job: Job, env: Any) -> list[dict[str, Any]]:
        runs = jaxrl.sweep(job.agent, env, 0, steps=args.steps, seeds=args.seeds, grid=job.grid)
        return list(rows(job, runs))

    with ThreadPoolExecutor(args.jobs) as pool:
        table = [row for measured in pool.map(measure, jobs, envs) for row in measured]
    harness.report(table, {"seeds": args.seeds, "steps": args.steps}, args.json)


if __name__ == "__main__":
    main()
