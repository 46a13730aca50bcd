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
from jaxrl.experiments.choices import OF_SWEEP, make_env
from jaxrl.experiments.job import passed_again
from jaxrl.experiments.processes import is_first
from jaxrl.storage.config_file import read_config, using
from jaxrl.storage.description import rebuild
from jaxrl.storage.files import as_path
from jaxrl.training.evaluation import MOST_EPISODES, as_limited_count
from jaxrl.training.sharding import auto_shards, local
from jaxrl.training.state import Run


def train(parser: argparse.ArgumentParser, words: list[str]) -> int:
    """Start a run."""
    command = work.Command(parser, words)
    for own in command.parsers():
        add = own.add_argument
        split = (
            "Devices to split the run over. Default: auto, as many as make a built-in agent faster."
        )
        add("--shards", type=flags.count, metavar="N", help=split)
        add("--tensorboard", action="store_const", const=True, help="Write TensorBoard events too.")
        _add_episodes(own)
    args, chosen = command.parse(OF_SWEEP, "sweep")
    episodes, asked = (
        _episodes(chosen.arguments.get("episodes")),
        chosen.arguments.get("shards", "auto"),
    )
    runtime.start(args, chosen.env_name, 0 if asked == "auto" else as_count("--shards", asked))
    how = work.arguments(chosen)
    if jax.process_count() > 1:
        how.setdefault("mesh", jax.device_count())
    elif chosen.agent_name in AGENTS:  # of another, only its author knows that it can be sharded
        how.setdefault("mesh", auto_shards(how["agent"], how["env"], jax.device_count()))
    place = f"{chosen.env_name}, {_devices(how.get('mesh', 1))}, in {how['out']}"
    work.say(f"{chosen.agent.__name__} on {place}")
    again = work.resume_command(chosen.agent, chosen.env_name, chosen.env_options, how["out"])
    return _follow(partial(jaxrl.fit, **how), again, episodes)


def resume(parser: argparse.ArgumentParser, words: list[str]) -> int:
    """Go on with a run or a sweep."""
    parser.add_argument("run", help="The folder of a run or a sweep.")
    work.add_own_code(parser)
    total = "A new total; schedules are recomputed against it. Default: the run's own."
    parser.add_argument("--steps", type=flags.count, metavar="N", help=total)
    _add_episodes(parser)
    runtime.add_cluster_flags(parser)
    args = parser.parse_args(words)
    episodes = _episodes(args.episodes)
    folder = as_path("run", args.run)
    config = read_config(folder, "run", "sweep")
    shards, saved = int(config.get("shards", 1)), config.get("env", {})
    runtime.start(args, args.env or saved.get("name", ""), shards)
    env = None
    if args.env is not None:
        with passed_again("env"), using(folder, "env"):
            env = make_env(args.env, rebuild(saved.get("options", {})) | flags.env_options(args))
    elif args.env_option:
        raise InputError("--env-option needs --env, and both must be the run's own.")
    go: Callable[..., Any] = partial(
        jaxrl.resume, args.run, steps=args.steps, agent=args.agent, env=env
    )
    again = work.resume_command(args.agent, args.env, flags.env_options(args), args.run)
    if config["kind"] == "sweep":
        work.say(f"Resuming the sweep in {args.run}")
        return sweeping.follow(go, again, config.get("metric", "episode_return"))
    work.say(f"Resuming {args.run}, {_devices(shards)}")
    return _follow(go, again, episodes)


def _add_episodes(parser: argparse.ArgumentParser) -> None:
    about = "Episodes of the closing evaluation; 0 for none. Default: 100."
    parser.add_argument("--episodes", type=flags.count, metavar="N", help=about)


def _episodes(given: object) -> int:
    return as_limited_count("--episodes", 100 if given is None else given, MOST_EPISODES, 0)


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
    if run.state.best is not None:
        best = f"{float(local(run.state.best.score)):,.2f}"
        work.say(
            f"The best evaluation in training scored {best}. Its policy is in the run's best/."
        )
    _advise(run)
    return 0


def _advise(run: Run) -> None:
    for finding in jaxrl.diagnose_run(run) if is_first() else []:
        work.say(f"Finding ({finding.name}): {finding.message}")
