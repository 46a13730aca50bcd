"""Errors whose message tells the user what to do. The command line prints them bare."""

import difflib
from collections.abc import Collection


class JaxrlError(Exception):
    """Base class of the errors that jaxrl raises on purpose."""


class InputError(JaxrlError, ValueError):
    """An argument that cannot be used."""


def nearest(name: str, known: Collection[str]) -> str:
    """A sentence naming the closest of `known`, or all of them if none is close."""
    lowered = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.lower(), lowered, n=1, cutoff=0.5)
    if close:
        return f"Did you mean {lowered[close[0]]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none to choose from."


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a `value` that is not among `choices`."""
    if getattr(value, "ndim", 0) or value not in tuple(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
