"""The `jaxrl` command. Only the chosen subcommand is imported, so `--help` is instant."""

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence

import jaxrl
from jaxrl.core.errors import JaxrlError

# name: the module whose function of that name runs it, and what it does
_COMMANDS = {
    "train": ("training", "Train an agent, write a run folder, and score the policy."),
    "resume": ("training", "Finish a run or a sweep that was stopped, or train a run for longer."),
    "sweep": ("sweeping", "Train many seeds and settings at once, and compare them."),
    "evaluate": ("results", "Score a saved policy."),
    "export": ("results", "Write a saved policy as a program that runs without jaxrl."),
    "report": (
        "results",
        "Write a page of plots and findings for a run or a sweep, or compare several.",
    ),
    "render": ("results", "Write an animation of a saved policy."),
    "bench": ("results", "Time the estimators on this machine."),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status: 1 for an error and 130 for Ctrl-C."""
    words = list(sys.argv[1:] if argv is None else argv)
    name = _parser().parse_args(words[:1]).command
    module, about = _COMMANDS[name]
    flags = argparse.ArgumentParser(f"jaxrl {name}", description=about, allow_abbrev=False)
    notices = logging.getLogger("jaxrl")
    handler = logging.StreamHandler()
    notices.addHandler(handler)
    notices.propagate = False
    try:
        command = getattr(importlib.import_module(f"jaxrl.cli.{module}"), name)
        return command(flags, words[1:]) or 0
    except JaxrlError as error:
        print(f"jaxrl: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("jaxrl: interrupted.", file=sys.stderr)
        return 130
    finally:
        notices.removeHandler(handler)
        notices.propagate = True


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "jaxrl",
        description="Vectorised reinforcement learning in JAX.",
        epilog="Try: jaxrl train ppo --env CartPole-v1",
    )
    parser.add_argument("--version", action="version", version=f"jaxrl {jaxrl.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, about) in _COMMANDS.items():
        commands.add_parser(name, help=about)
    return parser
