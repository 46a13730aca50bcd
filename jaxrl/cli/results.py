"""The commands that train nothing: `evaluate`, `export`, `report`, `render` and `bench`."""

import argparse
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

import jaxrl
from jaxrl.cli import flags, runtime, work
from jaxrl.cli.scoring import score
from jaxrl.core.errors import InputError
from jaxrl.experiments.choices import make_env

_SAVED = "A run's folder, or a saved policy's."


def evaluate(parser: argparse.ArgumentParser, words: list[str]) -> None:
    """Print a saved policy's score."""
    _add_play(parser, episodes=100, max_steps=None)
    parser.add_argument("--sample", action="store_true", help="Sample actions, as in training.")
    parser.add_argument(
        "--player",
        type=lambda text: (text.partition("=")[0], flags.assignment(text)[1]),
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="Another policy, or the word random, for an agent or a side. Repeat it for several.",
    )
    args = parser.parse_args(words)
    policy, env = _players(args)
    if args.player:
        given = {name: x if x == "random" else jaxrl.load_policy(x) for name, x in args.player}
        policy = dict.fromkeys(env.spec.sides or env.spec.agents, policy) | given
    print(score(policy, env, args.seed, args.episodes, args.max_steps, greedy=not args.sample))


def render(parser: argparse.ArgumentParser, words: list[str]) -> None:
    """Animate a saved policy."""
    _add_play(parser, episodes=3, max_steps=500)
    parser.add_argument("--out", metavar="FILE", help="Default: episodes.gif, in that folder.")
    follow = "In simple_spread, zoom to keep everything in view."
    parser.add_argument("--dynamic-rescaling", action="store_true", help=follow)
    args = parser.parse_args(words)
    out = args.out or Path(args.path) / "episodes.gif"
    how = {"key": args.seed, "episodes": args.episodes, "max_steps": args.max_steps}
    how["dynamic_rescaling"] = args.dynamic_rescaling
    print(f"Wrote {jaxrl.render(*_players(args), out, **how)}")


def export(parser: argparse.ArgumentParser, words: list[str]) -> None:
    """Write a saved policy through `jax.export`."""
    parser.add_argument("path", help=_SAVED)
    parser.add_argument("--out", metavar="FILE", help="Default: policy.jaxexport, in that folder.")
    parser.add_argument("--sample", action="store_true", help="Take keys, and sample actions.")
    parser.add_argument("--masked", action="store_true", help="Take a mask of allowed actions.")
    work.add_own_code(parser)
    args = parser.parse_args(words)
    out = args.out or Path(args.path) / "policy.jaxexport"
    if args.agent is None and (args.env or args.env_option):
        raise InputError(
            "An export needs --env only beside --agent, to open a run of your own code."
        )
    policy = _players(args)[0] if args.agent else jaxrl.load_policy(args.path)
    exported = jaxrl.export_policy(out, policy, greedy=not args.sample, masked=args.masked)
    print(f"Wrote {out}, for {', '.join(exported.platforms)} and any batch size")


def report(parser: argparse.ArgumentParser, words: list[str]) -> None:
    """Write a run's or a sweep's page, or a comparison of several."""
    parser.add_argument("path", nargs="+", help="The folder of a run or a sweep, or several.")
    out = "An .html page, or a .csv, .md or .tex table. Default: report.html, or comparison.html."
    parser.add_argument("--out", metavar="FILE", help=out)
    parser.add_argument("--metric", metavar="NAME", help="Compare by this, such as eval_return.")
    args = parser.parse_args(words)
    runtime.use_cache()
    if len(args.path) == 1 and args.metric is None:
        written = jaxrl.report(args.path[0], out=args.out)
    else:
        comparison = jaxrl.compare(args.path, metric=args.metric or "episode_return")
        written = jaxrl.report(comparison, out=args.out or "comparison.html")
        print(comparison)
    print(f"Wrote {written}")


def bench(parser: argparse.ArgumentParser, words: list[str]) -> None:
    """Print timings of GAE."""
    from jaxrl.experiments.bench import bench_gae

    parser.add_argument("what", choices=["gae"], help="What to time.")
    add = parser.add_argument
    add("--steps", type=flags.count, default=128, metavar="T", help="Time steps. Default: 128.")
    add("--envs", type=flags.count, default=1024, metavar="B", help="Batch size. Default: 1024.")
    args = parser.parse_args(words)
    rows = bench_gae(args.steps, args.envs)
    table = Table(*rows[0], box=None)
    for row in rows:
        table.add_row(
            *(Text(f"{x:,.2f}" if isinstance(x, float) else str(x)) for x in row.values())
        )
    Console().print(table)


def _add_play(parser: argparse.ArgumentParser, episodes: int, max_steps: int | None) -> None:
    add = parser.add_argument
    add("path", help=_SAVED)
    work.add_own_code(parser)
    add("--episodes", type=flags.count, default=episodes, metavar="N", help=f"Default: {episodes}.")
    limit = f"Where to cut an episode short. Default: {max_steps or 'only if it is endless'}."
    add("--max-steps", type=flags.count, default=max_steps, metavar="N", help=limit)
    add("--seed", type=int, default=0, metavar="N", help="Default: 0.")


def _players(args: argparse.Namespace) -> tuple[Any, Any]:
    runtime.use_cache()
    policy, options = None if args.agent else jaxrl.load_policy(args.path), flags.env_options(args)
    if args.env is not None:
        env = make_env(args.env, options)
    else:
        try:
            env = jaxrl.load_env(args.path, **options)
        except InputError as error:
            raise InputError(f"{error} The flag for an environment is --env.") from None
    if args.agent:  # its torso or its head may be code that only the agent has
        policy = jaxrl.load_run(args.path, agent=args.agent, env=env).policy
    return policy, env
