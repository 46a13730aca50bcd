"""`jaxrl sweep`."""

import argparse
import time
from collections.abc import Callable
from functools import partial

import jax
import numpy as np

import jaxrl
from jaxrl.cli import flags, runtime, work
from jaxrl.core.errors import InputError, JaxrlError
from jaxrl.training.sweep_result import Sweep


def sweep(parser: argparse.ArgumentParser, words: list[str]) -> int:
    """Train seeds times a grid, and print each setting's score."""
    for own in work.agent_parsers(parser, words):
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
        every = "Default: 60, or more if checkpoints are slow."
        add("--checkpoint-every", type=float, metavar="SECONDS", help=every)
    args = parser.parse_args(words)
    grid = flags.grid(work.agent_class(args.agent), args.grid)
    for name in grid.keys() & flags.typed_fields(args).keys():
        raise InputError(f"{flags.flag(name)} would do nothing, since --grid sets {name} too.")
    runtime.start(args, args.env)
    agent, env, steps = work.chosen(args, grid)
    out = work.folder(args)
    work.say(f"Sweeping {type(agent).__name__} on {args.env}, {_devices()}, in {out}")
    size = {"steps": steps, "seeds": args.seeds, "max_parallel": args.max_parallel}
    go = partial(jaxrl.fit_sweep, agent, env, args.seed, grid=grid, out=out, **size)
    return follow(
        partial(go, checkpoint_every=args.checkpoint_every), work.resume_command(args, out)
    )


def follow(go: Callable[..., Sweep], resume: str) -> int:
    """Train a sweep's runs until the end or a signal, and print each setting's score."""
    began = time.perf_counter()
    with runtime.signals() as received:
        runs = go(stop=lambda: bool(received))
    if not runs.finished:
        work.say(f"Stopped. Go on with: {resume}")
        return runtime.exit_status(received)
    total, seconds = np.nanmax(runs.metrics["steps"], -1).sum(), time.perf_counter() - began
    work.say(str(runs.summary()))
    work.say(
        f"The sweep has {runs.diverged.size:,} runs, {total:,.0f} steps in all. This command took "
        f"{seconds:.1f} s, with compiling and saving."
    )
    if runs.diverged.all():
        raise JaxrlError("Every run diverged.")
    return 0


def _devices() -> str:
    return f"up to {jax.device_count()} {jax.default_backend()} devices"
