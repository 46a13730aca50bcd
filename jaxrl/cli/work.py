"""What `train` and `sweep` share: an agent, an environment, a length and a folder."""

import argparse
import datetime
import re
import secrets
import shlex
from collections.abc import Collection, Iterator
from typing import Any

from jaxrl.agents.registry import AGENTS
from jaxrl.cli import flags, runtime
from jaxrl.core.errors import InputError
from jaxrl.envs.registry import in_suite
from jaxrl.experiments.choices import ARGUMENTS, Choices, agent_class
from jaxrl.experiments.config_files import read_choices
from jaxrl.experiments.processes import is_first
from jaxrl.experiments.tuned import Tuned
from jaxrl.training.evaluator import EPISODES


def add_own_code(parser: argparse.ArgumentParser) -> None:
    """The flags that name a saved run's agent and environment."""
    again = "The run's agent again, if it is your own, as in my_module:MyAgent."
    parser.add_argument("--agent", type=agent_class, metavar="MODULE:CLASS", help=again)
    other = "The environment, if it is your own or is to be another with the same spaces."
    parser.add_argument("--env", metavar="NAME", help=other)
    flags.add_env_options(parser)


def resume_command(agent: type | None, env: str | None, options: dict[str, Any], out: str) -> str:
    """What to type to go on in the folder `out`."""
    words = ["jaxrl", "resume", str(out)]
    if agent is not None and agent not in AGENTS.values():
        words += ["--agent", f"{agent.__module__}:{agent.__qualname__}"]
    if env and ":" in env and not in_suite(env):
        words += ["--env", env, *(f"--env-option={name}={x}" for name, x in options.items())]
    return shlex.join(words)


class Command:
    """The flags of `train` or `sweep`, over any `--config`. One that is not typed has no value."""

    def __init__(self, parser: argparse.ArgumentParser, words: list[str]) -> None:
        about = "A run's config.json, or a TOML file of flags. It may name the agent."
        first = argparse.ArgumentParser(parser.prog, add_help=False, allow_abbrev=False)
        for each in parser, first:
            each.add_argument("--config", metavar="FILE", help=about)
        known, words = first.parse_known_args(words)
        named = words[0] if words and not words[0].startswith("-") else None
        self._file = None if known.config is None else read_choices(known.config, named)
        self._words = [self._file.agent_name, *words[bool(named) :]] if self._file else words
        self._parser, self._about = parser, about

    def parsers(self) -> Iterator[argparse.ArgumentParser]:
        """One for each agent, and for one that the words name, for the caller to add flags to."""
        about = "One of these, or your own as my_module:MyAgent."
        agents = self._parser.add_subparsers(dest="agent", required=True, help=about)
        for name in [*AGENTS, *(word for word in self._words[:1] if ":" in word)]:
            agent = agent_class(name)
            summary = (agent.__doc__ or "").partition("\n")[0].replace("%", "%%")
            own = agents.add_parser(name, help=summary, allow_abbrev=False)
            own.add_argument("--config", metavar="FILE", help=self._about)
            _add_shared(own, needs_env=not (self._file and self._file.env))
            yield own
            runtime.add_cluster_flags(own)
            flags.add_fields(own, agent, self._file.settings if self._file else ())

    def parse(self, foreign: Collection[str], other: str) -> tuple[argparse.Namespace, Choices]:
        """`foreign` are the arguments that only the `other` command takes."""
        args = self._parser.parse_args(self._words)
        kind = agent_class(args.agent)
        typed = {name: x for name, x in vars(args).items() if name in ARGUMENTS and x is not None}
        if args.eval_env_option:
            typed["eval_env_options"] = {name: flags.value(x) for name, x in args.eval_env_option}
        for name in typed.keys() & {"grid", "search"}:
            typed[name] = flags.grid(kind, typed[name], name)
        settings = flags.typed_fields(args)
        chosen = Choices(kind, settings, args.env, flags.env_options(args), typed)
        chosen = self._file | chosen if self._file else chosen
        for name in chosen.arguments.keys() & foreign:
            raise InputError(f"The config has {name!r}, which is for `jaxrl {other}`.")
        given = {*settings, *(f"env.{name}" for name, _ in args.env_option)}
        for name in given & swept(chosen):
            word = f"--env-option {name[4:]}" if name.startswith("env.") else flags.flag(name)
            raise InputError(f"{word} would do nothing, since the sweep varies {name}.")
        return args, chosen


def _add_shared(parser: argparse.ArgumentParser, needs_env: bool) -> None:
    add = parser.add_argument
    count: dict[str, Any] = {"type": flags.count, "metavar": "N"}
    add("--env", required=needs_env, metavar="NAME", help="As in jaxrl.make, such as CartPole-v1.")
    flags.add_env_options(parser)
    add("--steps", **count, help=f"Over all environments. Default: tuned, or {Tuned().steps:,}.")
    add("--seed", type=int, metavar="N", help="Default: 0.")
    add("--out", metavar="FOLDER", help="A new folder. Default: a fresh one under runs/.")
    plain = "Leave out this environment's tuned settings."
    add("--no-tuned", dest="tuned", action="store_const", const=False, help=plain)
    wide = "Use many environments and large batches, as for a GPU."
    add("--wide", action="store_const", const=True, help=wide)
    add("--start", metavar="PATH", help="Begin from a saved policy, or from a whole run's folder.")
    every = "Default: 60, or more if checkpoints are slow."
    add("--checkpoint-every", type=float, metavar="SECONDS", help=every)
    add("--eval-every", **count, help="Steps between greedy evaluations. The best policy is kept.")
    add("--eval-episodes", **count, help=f"Episodes in each of those. Default: {EPISODES}.")
    add(
        "--eval-env",
        metavar="NAME",
        help="Where they are played. Default: --env, with its options.",
    )
    flags.add_env_options(parser, "--eval-env-option", "An option of that environment.")


def swept(chosen: Choices) -> set[str]:
    """The settings that a sweep varies."""
    given = chosen.arguments
    listed = [x for x in given.get("settings") or () if isinstance(x, dict)]
    return {*given.get("grid", ()), *given.get("search", ())}.union(*listed)


def arguments(chosen: Choices) -> dict[str, Any]:
    """Those of `fit` or `fit_sweep`, with a folder. It says which of them are tuned."""
    made, tuned, fields = chosen.for_fit(), chosen.tuned, flags.plain_fields(chosen.agent)
    kept = [name for name in tuned.settings if name not in {*chosen.settings, *swept(chosen)}]
    used = [flags.as_typed(fields[name], tuned.settings[name]) for name in kept]
    used += [
        f"--env-option {name}={flags.spelling(x)}"
        for name, x in tuned.env_options.items()
        if name not in chosen.env_options
    ]
    if "steps" not in chosen.arguments and tuned.steps != Tuned().steps:
        used.append(f"--steps {tuned.steps}")
    if used:
        wide = chosen.arguments.get("wide")
        origin = "with --wide's sizes" if wide else "--no-tuned leaves them out"
        say(f"Tuned settings ({origin}): {' '.join(used)}")
    name = re.sub(r"[^\w.-]+", "-", f"{chosen.agent_name}-{chosen.env_name}")
    fresh = f"runs/{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    return {"out": fresh} | made


def say(text: str) -> None:
    """Print once, however many processes there are."""
    if is_first():
        print(text, flush=True)
