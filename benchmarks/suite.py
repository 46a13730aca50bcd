"""Run every speed benchmark on the device that is present, and draw the ratios."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import harness
from matplotlib.figure import Figure

# script: its quick flags, or None where it is too slow for the quick mode
QUICK = {
    "gae": "--rounds 3",
    "ppo": "--rounds 3 --work small mid wide",
    "agents": "--rounds 2",
    "maddpg": "--rounds 3",
    "spread": "--rounds 3 --iterations 16",
    "host": "--rounds 2 --work collect",
    "interfaces": "--rounds 2 --work estimators policies replay",
    "adapters": None,
    "search": None,
    "startup": None,
    "overhead": None,
    "statistics_cost": None,
    "ablations": None,
}
PANELS = {"gae": "GAE, over RLax", "ppo": "PPO, over Rejax"}


def draw(folder: Path) -> None:
    found = {name: title for name, title in PANELS.items() if (folder / f"{name}.json").exists()}
    if not found:
        return
    figure = Figure(figsize=(5 * len(found), 3.2), layout="constrained")
    for axes, (name, title) in zip(
        figure.subplots(1, len(found), squeeze=False)[0], found.items(), strict=True
    ):
        result = json.loads((folder / f"{name}.json").read_text())
        rows = result["table"][::-1]
        bars = axes.barh([next(iter(row.values())) for row in rows], [row["ratio"] for row in rows])
        axes.bar_label(bars, fmt=" %.1fx")
        axes.axvline(1, color="black", linewidth=1)
        axes.set(title=title, xlabel="speed-up on {device}, jax {jax}".format(**result["machine"]))
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(folder / "speed.png", dpi=110)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--quick", action="store_true", help="less work, and no peer is installed")
    flags.add_argument(
        "--out", type=Path, default=Path("runs/benchmarks"), help="for JSON and plot"
    )
    flags.add_argument("--only", nargs="+", choices=QUICK, default=list(QUICK))
    harness.add_torch_flag(flags)
    args = flags.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    env, failed = os.environ | ({harness.NO_INSTALL: "1"} if args.quick else {}), []
    for name in args.only:
        if args.quick and QUICK[name] is None:
            continue
        print(f"\n## {name}", flush=True)
        script, more = Path(__file__).with_name(f"{name}.py"), QUICK[name] if args.quick else ""
        command = [sys.executable, script, "--json", args.out / f"{name}.json", *more.split()]
        if name in ("maddpg", "host"):
            command += ["--torch-python", args.torch_python]
        if subprocess.run(command, env=env).returncode:
            failed.append(name)
    draw(args.out)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
