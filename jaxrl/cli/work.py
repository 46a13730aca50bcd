"""What `train` and `sweep` share: an agent, an environment, a length and a folder."""

import argparse
import datetime
import re
import secrets
from collections.abc import Collection, Iterator
from typing import Any

import jaxrl
from jaxrl.cli import flags, runtime
from jaxrl.experiments.processes import is_first
from jaxrl.experiments.tuned import Tuned

AGENTS: dict[str, Any] = {"ppo": jaxrl.PPO, "maddpg": jaxrl.MADDPG}


def agent_parsers(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    """A parser for each agent, for the caller to add its own flags to."""
    agents = parser.add_subparsers(dest="agent", required=True)
    for name, agent in AGENTS.items():
        own = agents.add_parser(name, help=agent.__doc__.splitlines()[0], allow_abbrev=False)
        add = own.add_argument
        add("--env", required=True, metavar="NAME", help="As in jaxrl.make, such as CartPole-v1.")
        flags.add_env_options(own)
        length = f"Steps, over all copies of the environment. Default: tuned, or {Tuned().steps:,}."
        add("--steps", type=flags.count, metavar="N", help=length)
        add("--seed", type=int, default=0, metavar="N", help="Default: 0.")
        add("--out", metavar="FOLDER", help="A new folder. Default: a fresh one under runs/.")
        add("--no-tuned", action="store_true", help="Leave out this environment's tuned settings.")
        add("--wide", action="store_true", help="Use many copies and large batches, as for a GPU.")
        yield own
        runtime.add_cluster_flags(own)
        flags.add_fields(own, agent)


def chosen(args: argparse.Namespace, swept: Collection[str] = ()) -> tuple[Any, Any, Any]:
    """The agent, environment and steps: flags over tuned settings over defaults."""
    tuned = jaxrl.tuned(args.agent, None if args.no_tuned else args.env, wide=args.wide)
    fields = flags.plain_fields(AGENTS[args.agent])
    typed = {name: value for name, value in vars(args).items() if name in fields}
    options = flags.env_options(args)
    agent = AGENTS[args.agent](**tuned.settings | typed)
    env = jaxrl.make(args.env, **tuned.env_options | options)
    kept = [name for name in tuned.settings if name not in {*typed, *swept}]
    used = [flags.as_typed(fields[name], tuned.settings[name]) for name in kept]
    used += [
        f"--env-option {name}={flags.spelling(x)}"
        for name, x in tuned.env_options.items()
        if name not in options
    ]
    if args.steps is None and tuned.steps != Tuned().steps:
        used.append(f"--steps {tuned.steps}")
    if used:
        origin = "with --wide's sizes" if args.wide else "--no-tuned leaves them out"
        say(f"Tuned settings ({origin}): {' '.join(used)}")
    return agent, env, tuned.steps if args.steps is None else args.steps


def folder(args: argparse.Namespace) -> str:
    """`--out`, or a name that no other run has."""
    if args.out is not None:
        return str(args.out)
    env = re.sub(r"[^\w.-]+", "-", args.env)
    return f"runs/{args.agent}-{env}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def say(text: str) -> None:
    """Print once, however many processes there are."""
    if is_first():
        print(text, flush=True)
