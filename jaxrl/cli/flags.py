"""Values as people type them, and a flag for each plain field of an agent."""

import argparse
import ast
import copy
import dataclasses
import re
from collections.abc import Callable, Collection
from typing import Any

from jaxrl.core.config import Config, settings_of
from jaxrl.core.errors import InputError, nearest

type Field = dataclasses.Field[Any]
SETTING = "setting:"  # keeps an agent's settings apart from a command's arguments
_WORDS = {"true": True, "false": False, "none": None}
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+")


def value(text: str) -> Any:
    """A Python literal, true, false or none in any case, or else the text itself."""
    if text.strip().lower() in _WORDS:
        return _WORDS[text.strip().lower()]
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        try:
            return float(text)  # such as inf, and 007
        except ValueError:
            return text.strip()


def count(text: str) -> Any:
    """A count such as 5e5, 500_000 or 500,000. Whatever takes it checks it."""
    return number(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text)


def number(text: str) -> Any:
    """A number or none. A decimal comma stays text, to be refused as it was typed."""
    return text if "," in text else value(text)


def widths(text: str) -> tuple[Any, ...]:
    """Layer widths such as 64,64 or 64x64."""
    return tuple(map(value, re.findall(r"[^\sx,()\[\]]+", text)))


def assignment(text: str) -> tuple[str, str]:
    """The two sides of NAME=VALUE."""
    name, equals, rest = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE; got {text!r}")
    return name.strip().replace("-", "_"), rest


def plain_fields(agent: type) -> dict[str, Field]:
    """The fields of the class `agent` that hold no code, each with its default in that class."""
    fields = {}
    for name, (field, default) in settings_of(agent).items() if issubclass(agent, Config) else ():
        if field.metadata.get("kind") != "code" and not callable(default):
            fields[name] = copy.copy(field)
            fields[name].name, fields[name].default = name, default
    return fields


def add_fields(parser: argparse.ArgumentParser, agent: type, known: Collection[str] = ()) -> None:
    """A flag for each plain field. One that is not typed stays out of the parsed arguments.

    One with no default is required, unless it is among those `known` from a file.
    """
    group = parser.add_argument_group(f"{agent.__name__} settings")
    for name, field in plain_fields(agent).items():
        kind, choices = field.metadata.get("kind"), field.metadata.get("choices", ())
        form: dict[str, Any] = {"type": _reader(field), "metavar": "N" if kind == "count" else "X"}
        if _is_switch(field):
            form = {"action": argparse.BooleanOptionalAction}
        elif choices:
            form["metavar"] = "{" + ",".join(map(spelling, choices)) + "}"
        elif kind == "sizes":
            form["metavar"] = "N,N"
        lacking = field.default is field.default_factory is dataclasses.MISSING
        form["required"] = lacking and name not in known
        default = (
            "" if field.default is dataclasses.MISSING else f" Default: {spelling(field.default)}."
        )
        about = (field.metadata.get("help", "") + default).replace("%", "%%")
        try:
            group.add_argument(
                flag(name), dest=SETTING + name, default=argparse.SUPPRESS, help=about, **form
            )
        except argparse.ArgumentError:
            raise InputError(
                f"{flag(name)} is a flag of the command. Rename that setting."
            ) from None


def typed_fields(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that the flags of `add_fields` gave."""
    return {n.removeprefix(SETTING): x for n, x in vars(args).items() if n.startswith(SETTING)}


def grid(agent: type, assignments: list[tuple[str, str]], kind: str = "grid") -> dict[str, Any]:
    """The values of each `--grid NAME=A,B`. For "search" likewise, and LOW:HIGH stays text."""
    fields, axes = plain_fields(agent), dict[str, Any]()
    for name, text in assignments:
        if name not in fields and not name.startswith("env."):
            raise InputError(f"--{kind} cannot vary {name!r}. {nearest(name, fields)}")
        if name in axes:
            raise InputError(f"--{kind} names {name} twice. Give its values once: {name}=A,B.")
        parts = re.findall(r"(?:[(\[].*?[)\]]|[^,])+", text)  # commas in brackets stay
        read = _reader(fields[name]) if name in fields else value
        axes[name] = text if kind == "search" and ":" in text else [read(part) for part in parts]
    return axes


def add_env_options(
    parser: argparse.ArgumentParser,
    name: str = "--env-option",
    about: str = "An option of the environment, as in jaxrl.make.",
) -> None:
    """`--env-option`, for `env_options` to read."""
    form: dict[str, Any] = {"type": assignment, "action": "append", "metavar": "NAME=VALUE"}
    parser.add_argument(name, default=[], help=f"{about} Repeat it for several.", **form)


def env_options(args: argparse.Namespace) -> dict[str, Any]:
    """What `--env-option` was given."""
    return {name: value(text) for name, text in args.env_option}


def flag(name: str) -> str:
    """The flag of a field."""
    return "--" + name.replace("_", "-")


def spelling(setting: object) -> str:
    """A setting as it would be typed."""
    if isinstance(setting, tuple):
        return ",".join(map(str, setting)) or "[]"
    return str(setting).lower() if setting is None or isinstance(setting, bool) else str(setting)


def as_typed(field: Field, setting: object) -> str:
    """The words that give `field` this setting."""
    if _is_switch(field):
        return flag(field.name if setting else f"no_{field.name}")
    return f"{flag(field.name)} {spelling(setting)}"


def _is_switch(field: Field) -> bool:
    return set(field.metadata.get("choices", ())) == {True, False}


def _reader(field: Field) -> Callable[[str], Any]:
    if choices := field.metadata.get("choices"):
        spelt = {spelling(choice): choice for choice in choices}  # "none" can be a name
        return lambda text: spelt.get(text.strip().lower(), value(text))
    return {"count": count, "sizes": widths}.get(field.metadata.get("kind", ""), number)
