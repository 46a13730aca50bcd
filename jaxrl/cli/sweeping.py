"""`jaxrl sweep`."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxrl
from jaxrl.cli import flags, runtime, work
from jaxrl.core.errors import JaxrlError
from jaxrl.experiments.choices import FRESH_SEEDS, OF_RUN, TRIALS
from jaxrl.training.summary import Summary
from jaxrl.training.sweep_result import Sweep


def sweep(parser: argparse.ArgumentParser, words: list[str]) -> int:
    """Train seeds times a grid or a search, and print each setting's score."""
    command = work.Command(parser, words)
    count: dict[str, Any] = {"type": flags.count, "metavar": "N"}
    several: dict[str, Any] = {"type": flags.assignment, "action": "extend", "nargs": "+"}
    for own in command.parsers():
        add = own.add_argument
        add("--seeds", **count, help="Per setting. Default: 8, or 1 in a search.")
        values = "A setting and its values: lam=0,0.95, actor_hidden=64x64,256x256, or env.g=5,10."
        add("--grid", **several, metavar="NAME=A,B", help=values)
        ranges = "A setting to draw at random: lam=0.8:1, actor_lr=log:1e-4:1e-2, or epochs=2,4."
        add("--search", **several, metavar="NAME=LOW:HIGH", help=ranges)
        add("--trials", **count, help=f"The settings that a search draws. Default: {TRIALS}.")
        fresh = (
            f"Fresh seeds for the best setting. Default: 0, or at least {FRESH_SEEDS} in a search."
        )
        add("--rescore", **count, help=fresh)
        add(
            "--metric", metavar="NAME", help="What settings are ranked by. Default: episode_return."
        )
        most = "The most runs in memory at once. Default: all, or a few in a search on a CPU."
        add("--max-parallel", **count, help=most)
    args, chosen = command.parse(OF_RUN, "train")
    runtime.start(args, chosen.env_name)
    how: dict[str, Any] = {"seeds": 1 if "search" in chosen.arguments else 8} | work.arguments(
        chosen
    )
    work.say(
        f"Sweeping {chosen.agent.__name__} on {chosen.env_name}, {_devices()}, in {how['out']}"
    )
    again = work.resume_command(chosen.agent, chosen.env_name, chosen.env_options, how["out"])
    return follow(partial(jaxrl.fit_sweep, **how), again, how.get("metric", "episode_return"))


def follow(go: Callable[..., Sweep], resume: str, metric: str) -> int:
    """Train a sweep's runs until the end or a signal, and print each setting's score."""
    began = time.perf_counter()
    with runtime.signals() as received:
        runs = go(stop=lambda: bool(received))
    if not runs.finished:
        work.say(f"Stopped. Go on with: {resume}")
        return runtime.exit_status(received)
    total, seconds = np.nanmax(runs.metrics["steps"], -1).sum(), time.perf_counter() - began
    work.say(str(runs.summary(metric)))
    if runs.winner is not None:
        work.say(f"\n{Summary('The best of those, on fresh seeds', (runs.winner,))}")
    work.say(
        f"The sweep has {runs.diverged.size:,} runs, {total:,.0f} steps in all. This command took "
        f"{seconds:.1f} s, with compiling and saving."
    )
    if runs.diverged.all():
        raise JaxrlError("Every run diverged.")
    return 0


def _devices() -> str:
    return f"up to {jax.device_count()} {jax.default_backend()} devices"
