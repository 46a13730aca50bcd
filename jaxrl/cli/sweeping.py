"""`jaxrl sweep`."""

import argparse
import time

import jax
import numpy as np

import jaxrl
from jaxrl.cli import flags, runtime, work
from jaxrl.core.errors import InputError, JaxrlError


def sweep(parser: argparse.ArgumentParser, words: list[str]) -> None:
    """Train seeds times a grid, and print each setting's score."""
    for own in work.agent_parsers(parser):
        add = own.add_argument
        add("--seeds", type=flags.count, default=8, metavar="N", help="Per setting. Default: 8.")
        add(
            "--grid",
            type=flags.assignment,
            action="extend",
            nargs="+",
            default=[],
            metavar="NAME=A,B",
            help="A setting and its values, such as lam=0,0.95 or actor_hidden=64x64,256x256.",
        )
        most = "The most runs in memory at once. Default: all."
        add("--max-parallel", type=flags.count, metavar="N", help=most)
    args = parser.parse_args(words)
    grid = flags.grid(work.AGENTS[args.agent], args.grid)
    for name in grid.keys() & vars(args).keys():
        raise InputError(f"{flags.flag(name)} would do nothing, since --grid sets {name} too.")
    runtime.start(args, args.env)
    agent, env, steps = work.chosen(args, grid)
    out, began = work.folder(args), time.perf_counter()
    work.say(f"Sweeping {type(agent).__name__} on {args.env}, {_devices()}, in {out}")
    size = {"steps": steps, "seeds": args.seeds, "max_parallel": args.max_parallel}
    runs = jaxrl.fit_sweep(agent, env, args.seed, grid=grid, out=out, **size)
    total, seconds = np.nanmax(runs.metrics["steps"], -1).sum(), time.perf_counter() - began
    work.say(str(runs.summary()))
    work.say(
        f"Trained {runs.diverged.size:,} runs, {total:,.0f} steps in all, in {seconds:.1f} s with "
        "compiling and saving."
    )
    if runs.diverged.all():
        raise JaxrlError("Every run diverged.")


def _devices() -> str:
    return f"up to {jax.device_count()} {jax.default_backend()} devices"
