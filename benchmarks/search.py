"""A search of PPO's settings on Pendulum, beside the same runs as commands of their own.

Both sides start with an empty compilation cache, which the separate runs then share.
"""

import os
import subprocess
import sys
import tempfile
import time

import harness

import jaxrl

WORK = ["ppo", "--env", "Pendulum-v1"]
SEARCH = ["--search", "actor_lr=log:1e-4:1e-2", "lam=0.8:1"]


def command(folder: str, cache: str, *words: str) -> tuple[float, str]:
    """Its seconds, and what it logged."""
    env = os.environ | {"JAX_LOG_COMPILES": "1", "XDG_CACHE_HOME": f"{folder}/{cache}"}
    began, line = time.perf_counter(), [sys.executable, "-m", "jaxrl", *words]
    done = subprocess.run(line, cwd=folder, env=env, check=True, capture_output=True, text=True)
    return time.perf_counter() - began, done.stderr


def main() -> None:
    flags = harness.parser(__doc__, rounds=False)
    flags.add_argument("--trials", type=int, default=64)
    flags.add_argument("--runs", type=int, default=64, help="time so many, and scale the rest")
    args = flags.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trials = "--trials", str(args.trials), "--out", "search"
        together, log = command(folder, "a", "sweep", *WORK, *SEARCH, *trials)
        seconds = []
        for setting in jaxrl.read_history(f"{folder}/search").config["settings"][: args.runs]:
            own = [f"--{name.replace('_', '-')}={x}" for name, x in setting.items()]
            seconds.append(command(folder, "b", "train", *WORK, *own)[0])
    apart = seconds[0] + (args.trials - 1) * sum(seconds[1:]) / len(seconds[1:])
    compiled = log.count("Finished XLA compilation of jit(_sweep_chunk)")
    row = {"search s": together, "separate runs s": apart, "share": together / apart}
    harness.report([row | {"compilations of the loop": compiled}], seconds, args.json)


if __name__ == "__main__":
    main()
