"""What `train` and `sweep` share: an agent, an environment, a length and a folder."""

import argparse
import datetime
import os
import re
import secrets
import shlex
import sys
from collections.abc import Collection, Iterator

import jaxrl
from jaxrl.agents.registry import AGENTS
from jaxrl.cli import flags, runtime
from jaxrl.core.errors import InputError, check_choice
from jaxrl.core.importing import import_callable
from jaxrl.core.protocols import AgentLike
from jaxrl.envs.registry import PREFIXES
from jaxrl.experiments.processes import is_first
from jaxrl.experiments.tuned import Tuned


def agent_class(name: str) -> type:
    """A built-in agent's class by its name, or a user's own by "my_module:MyAgent"."""
    if ":" not in name:
        check_choice("agent", name, AGENTS)
        return AGENTS[name]
    _search_current_folder()
    if not isinstance(found := import_callable(name), type):
        raise InputError(f"{name} must be an agent's class; got {found!r}.")
    return found


def make_env(name: str, options: dict[str, object]) -> jaxrl.Env:
    """`jaxrl.make`, which may find a module that `name` asks for in the current folder."""
    if ":" in name and not name.startswith(PREFIXES):
        _search_current_folder()
    return jaxrl.make(name, **options)


def _search_current_folder() -> None:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # last, so that it hides no installed package


def add_own_code(parser: argparse.ArgumentParser) -> None:
    """The flags that name a saved run's agent and environment."""
    again = "The run's agent again, if it is your own, as in my_module:MyAgent."
    parser.add_argument("--agent", type=agent_class, metavar="MODULE:CLASS", help=again)
    other = "The environment, if it is your own or is to be another with the same spaces."
    parser.add_argument("--env", metavar="NAME", help=other)
    flags.add_env_options(parser)


def resume_command(args: argparse.Namespace, out: str) -> str:
    """What to type to go on in the folder `out`."""
    words = ["jaxrl", "resume", out]
    if (agent := args.agent) not in (None, *AGENTS, *AGENTS.values()):
        words += [
            "--agent",
            agent if isinstance(agent, str) else f"{agent.__module__}:{agent.__qualname__}",
        ]
    if ":" in (args.env or "") and not args.env.startswith(PREFIXES):
        words += ["--env", args.env, *(f"--env-option={name}={x}" for name, x in args.env_option)]
    return shlex.join(words)


def agent_parsers(
    parser: argparse.ArgumentParser, words: list[str]
) -> Iterator[argparse.ArgumentParser]:
    """A parser for each agent, and for one that `words` name, for the caller to add flags to."""
    about = "One of these, or your own as my_module:MyAgent."
    agents = parser.add_subparsers(dest="agent", required=True, help=about)
    for name in [*AGENTS, *(word for word in words[:1] if ":" in word)]:
        agent = agent_class(name)
        summary = (agent.__doc__ or "").partition("\n")[0].replace("%", "%%")
        own = agents.add_parser(name, help=summary, allow_abbrev=False)
        add = own.add_argument
        add("--env", required=True, metavar="NAME", help="As in jaxrl.make, such as CartPole-v1.")
        flags.add_env_options(own)
        length = f"Steps, over all environments. Default: tuned, or {Tuned().steps:,}."
        add("--steps", type=flags.count, metavar="N", help=length)
        add("--seed", type=int, default=0, metavar="N", help="Default: 0.")
        add("--out", metavar="FOLDER", help="A new folder. Default: a fresh one under runs/.")
        add("--no-tuned", action="store_true", help="Leave out this environment's tuned settings.")
        add(
            "--wide",
            action="store_true",
            help="Use many environments and large batches, as for a GPU.",
        )
        yield own
        runtime.add_cluster_flags(own)
        flags.add_fields(own, agent)


def chosen(
    args: argparse.Namespace, swept: Collection[str] = ()
) -> tuple[AgentLike, jaxrl.Env, int]:
    """The agent, environment and steps: flags over tuned settings over defaults."""
    kind, tuned = agent_class(args.agent), Tuned()
    if args.agent in AGENTS:
        tuned = jaxrl.tuned(args.agent, None if args.no_tuned else args.env, wide=args.wide)
    elif args.wide:
        raise InputError(f"--wide has no sizes for {args.agent}. Give them by their own flags.")
    fields, typed, options = (
        flags.plain_fields(kind),
        flags.typed_fields(args),
        flags.env_options(args),
    )
    held = {name: value for name, value in typed.items() if "." in name}
    agent = kind(**tuned.settings | {name: typed[name] for name in typed.keys() - held.keys()})
    agent = agent.replace(**held) if held else agent
    env = make_env(args.env, tuned.env_options | options)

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
    name = re.sub(r"[^\w.-]+", "-", f"{args.agent}-{args.env}")
    return f"runs/{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def say(text: str) -> None:
    """Print once, however many processes there are."""
    if is_first():
        print(text, flush=True)
