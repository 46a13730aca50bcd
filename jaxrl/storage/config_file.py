"""Reading config.json, which people edit."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from jaxrl.core.errors import InputError, JaxrlError
from jaxrl.storage.description import CustomCodeError
from jaxrl.storage.files import DamagedError, Document, read_document

CONFIG = "config.json"


def _has(x: object, name: str, kind: type) -> bool:
    return isinstance(x, dict) and isinstance(x.get(name), kind)


def _is_count(x: object) -> bool:
    return isinstance(x, (int, float)) and 1 <= x < math.inf and x == int(x)


def _is_table(x: object) -> bool:
    return isinstance(x, dict) and all(isinstance(row, list) and row for row in x.values())


def _is_env(x: object) -> bool:
    return _has(x, "class", str) or (_has(x, "name", str) and _has(x, "options", dict))


_ENV = 'an object such as {"name": "simple_spread", "options": {}}'
_COUNT = _is_count, "a whole number of at least 1"
_TABLE = _is_table, "an object with a list of values for each name"
_ENTRIES: dict[str, tuple[Callable[[object], bool], str]] = {
    "agent": (lambda x: _has(x, "class", str), 'an object with a "class" and its settings'),
    "env": (_is_env, _ENV),
    "eval_env": (lambda x: x is None or _is_env(x), f"null, or {_ENV}"),
    "settings": (lambda x: x is None or isinstance(x, list), "null, or a list of settings"),
    "agents": (lambda x: isinstance(x, list), "a list of names"),
    "axis_order": (lambda x: isinstance(x, list), "a list of names"),
    "versions": (lambda x: isinstance(x, dict), "an object"),
    "divergence": (lambda x: x is None or _has(x, "message", str), 'null, or have a "message"'),
    "steps": _COUNT,
    "shards": _COUNT,
    "began_in_format": _COUNT,
    "axes": _TABLE,
    "grid": _TABLE,
}


def read_config(folder: Path, *kinds: str) -> Document:
    """The config.json of one of `kinds` in `folder`, with the form of its entries checked."""
    return checked_config(folder, read_document(folder / CONFIG, *kinds))


def checked_config(folder: Path, config: Document) -> Document:
    """`config`, which was read in `folder`, with the form of its entries checked."""
    for name, (fits, expected) in _ENTRIES.items():
        if name in config and not fits(config[name]):
            raise DamagedError(
                f"{name!r} in {folder / CONFIG} must be {expected}; got {config[name]!r:.80}."
            )
    if "axes" in config:
        _order_axes(folder, config)
    shape = tuple(map(len, config.get("axes", {}).values()))
    if "diverged" in config and np.array(config["diverged"], object).shape != shape:
        raise DamagedError(f"'diverged' in {folder / CONFIG} must have the axes' shape, {shape}.")
    return config


def _order_axes(folder: Path, config: Document) -> None:
    """Undo a tool's sorting of keys, which would transpose a sweep's results."""
    axes = config["axes"]
    order = config.get("axis_order", list(axes))  # format 1 has none
    if sorted(map(str, order)) != sorted(axes) or order[-1:] != ["seed"]:
        raise DamagedError(
            f"'axes' in {folder / CONFIG} must be in the sweep's order, with 'seed' last, and "
            f"match any 'axis_order'; got {list(axes)}."
        )
    for name in config.keys() & {"axes", "grid"}:
        config[name] = {axis: config[name][axis] for axis in order if axis in config[name]}


def require(folder: Path, config: Document, *names: str) -> None:
    """Refuse a `config` that lacks any of `names`."""
    if missing := [name for name in names if name not in config]:
        raise DamagedError(f"{folder / CONFIG} is damaged: it has no {missing[0]!r}.")


@contextlib.contextmanager
def using(folder: Path, name: str) -> Iterator[None]:
    """Blame the entry `name` for a failure to build what it describes."""
    try:
        yield
    except CustomCodeError:
        raise
    except Exception as error:  # an edit can reach any constructor, of any library
        cause = error if isinstance(error, JaxrlError) else f"{type(error).__name__}: {error}."
        raise InputError(f"{name!r} in {folder / CONFIG} cannot be used. {cause}") from error
