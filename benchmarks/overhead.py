"""What `fit` and ten evaluations cost beside `train`, and peak memory at ten times the length."""

import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import harness
import jax

import jaxrl

# name: agent, environment, its options, and the usual steps
WORK: dict[str, tuple[Any, str, dict[str, Any], int]] = {
    "ppo": (jaxrl.PPO, "CartPole-v1", {}, 500_000),
    "maddpg": (jaxrl.MADDPG, "simple_spread", {"continuous_actions": True}, 200_000),
}


def contenders(name: str, length: float) -> dict[str, Callable[[], Any]]:
    """Both ways to run `length` times the usual steps. `fit` has all of its defaults."""
    kind, env_name, options, usual = WORK[name]
    work, steps = (kind(), jaxrl.make(env_name, **options), 0), round(usual * length)

    def fit() -> None:
        with tempfile.TemporaryDirectory() as out:
            jaxrl.fit(*work, steps=steps, out=out, progress=False)

    def train(**more: int) -> None:
        jax.block_until_ready(jaxrl.train(*work, steps=steps, **more))

    return {"train": train, "fit": fit, "evaluated": lambda: train(eval_every=steps // 10)}


def peak_mib(name: str, length: float) -> float:
    """The most memory that this process holds on the host, if it runs one `fit`."""
    contenders(name, length)["fit"]()
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    flags.add_argument("--length", type=float, default=1, help="times the usual steps")
    flags.add_argument("--no-memory", action="store_true", help="only time")
    args = flags.parse_args()
    rows, details = [{"work": name} for name in args.work], {}
    # Memory comes first: a child inherits its parent's peak, and would share a GPU with it.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        for row in [] if args.no_memory else rows:
            for times in (1, 10):
                peak = fresh.submit(peak_mib, row["work"], times * args.length)
                row[f"peak MiB at {times}x"] = peak.result()
    for row in rows:
        runs = contenders(row["work"], args.length)
        timers = {who: harness.timer(run) for who, run in runs.items()}
        times = details[row["work"]] = harness.race(timers, args.rounds)
        row |= {f"{who} s": time["seconds"] for who, time in times.items()}
        row |= {f"{x} %": 100 * (row[f"{x} s"] / row["train s"] - 1) for x in ("fit", "evaluated")}
        row |= {f"{x} compile s": times[x]["compile"] for x in ("train", "evaluated")}
    harness.report(rows, details, args.json)


if __name__ == "__main__":
    main()
