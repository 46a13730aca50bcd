"""`jaxrl train` and `jaxrl resume`."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

import jaxrl
from jaxrl.agents.registry import AGENTS
from jaxrl.cli import flags, runtime, scoring, sweeping, work
from jaxrl.core.checks import as_count
from jaxrl.core.errors import InputError
from jaxrl.experiments.job import passed_again
from jaxrl.experiments.processes import is_first
from jaxrl.storage.config_file import read_config, using
from jaxrl.storage.description import rebuild
from jaxrl.storage.files import as_path
from jaxrl.training.evaluation import MOST_EPISODES, as_limited_count
from jaxrl.training.sharding import auto_shards
from jaxrl.training.state import Run


def train(parser: argparse.ArgumentParser, words: list[str]) -> int:
    """Start a run."""
    for own in work.agent_parsers(parser, words):
        add = own.add_argument
        split = (
            "Devices to split the run over. Default: auto, as many as make a built-in agent faster."
        )
        add("--shards", type=flags.count, default="auto", metavar="N", help=split)
        every = "Default: 60, or more if checkpoints are slow."
        add("--checkpoint-every", type=float, metavar="SECONDS", help=every)
        add("--tensorboard", action="store_true", help="Write TensorBoard events too.")
        _add_episodes(own)
    args = parser.parse_args(words)
    episodes = as_limited_count("--episodes", args.episodes, MOST_EPISODES, 0)
    asked = 0 if args.shards == "auto" else as_count("--shards", args.shards)
    runtime.start(args, args.env, asked)
    agent, env, steps = work.chosen(args)
    if jax.process_count() > 1:
        shards = asked or jax.device_count()
    elif args.agent in AGENTS:
        shards = asked or auto_shards(agent, env, jax.device_count())
    else:  # only its author knows that all it learns is averaged
        shards = asked or 1
    out = work.folder(args)
    work.say(f"{type(agent).__name__} on {args.env}, {_devices(shards)}, in {out}")
    recording = {"checkpoint_every": args.checkpoint_every, "tensorboard": args.tensorboard}
    go = partial(jaxrl.fit, agent, env, args.seed, steps=steps, out=out, mesh=shards, **recording)
    return _follow(go, work.resume_command(args, out), episodes)


def resume(parser: argparse.ArgumentParser, words: list[str]) -> int:
    """Go on with a run or a sweep."""
    parser.add_argument("run", help="The folder of a run or a sweep.")
    work.add_own_code(parser)
    total = "A new total; schedules are recomputed against it. Default: the run's own."
    parser.add_argument("--steps", type=flags.count, metavar="N", help=total)
    _add_episodes(parser)
    runtime.add_cluster_flags(parser)
    args = parser.parse_args(words)
    episodes = as_limited_count("--episodes", args.episodes, MOST_EPISODES, 0)
    folder = as_path("run", args.run)
    config = read_config(folder, "run", "sweep")
    shards, saved = int(config.get("shards", 1)), config.get("env", {})
    runtime.start(args, args.env or saved.get("name", ""), shards)
    env = None
    if args.env is not None:
        with passed_again("env"), using(folder, "env"):
            env = work.make_env(
                args.env, rebuild(saved.get("options", {})) | flags.env_options(args)
            )
    elif args.env_option:
        raise InputError("--env-option needs --env, and both must be the run's own.")
    go: Callable[..., Any] = partial(
        jaxrl.resume, args.run, steps=args.steps, agent=args.agent, env=env
    )
    if config["kind"] == "sweep":
        work.say(f"Resuming the sweep in {args.run}")
        return sweeping.follow(go, work.resume_command(args, args.run))
    work.say(f"Resuming {args.run}, {_devices(shards)}")
    return _follow(go, work.resume_command(args, args.run), episodes)


def _add_episodes(parser: argparse.ArgumentParser) -> None:
    about = "Episodes of the closing evaluation; 0 for none. Default: 100."
    parser.add_argument("--episodes", type=flags.count, default=100, metavar="N", help=about)


def _devices(shards: int) -> str:
    return f"{shards} {jax.default_backend()} device{'s' * (shards > 1)}"


def _follow(go: Callable[..., Run], resume: str, episodes: int) -> int:
    """Train until the end or a signal, and say how it went."""
    with runtime.signals() as received:
        try:
            run = go(stop=lambda: bool(received))
        except jaxrl.DivergenceError as error:
            _advise(error.run)
            raise
    if run.state.iteration < run.state.iterations:
        work.say(f"Stopped at {run.steps:,} steps. Go on with: {resume}")
        return runtime.exit_status(received)
    if episodes and is_first() and run.origin.env is not None:
        print(scoring.score(run.policy, run.origin.env, 0, episodes), flush=True)
    _advise(run)
    return 0


def _advise(run: Run) -> None:
    for finding in jaxrl.diagnose_run(run) if is_first() else []:
        work.say(f"Finding ({finding.name}): {finding.message}")
