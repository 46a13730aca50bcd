"""A user's own class or function, by a name such as "my_module:MyAgent"."""

import importlib.util
import pkgutil
import re
from collections.abc import Callable
from typing import Any

from jaxrl.core.errors import InputError


def is_importable(name: str) -> bool:
    """Whether `name` has that form, and its module's top package can be found."""
    found = re.fullmatch(r"([^\W\d]\w*)[\w.]*:[\w.]+", name)
    return found is not None and importlib.util.find_spec(found[1]) is not None


def import_callable(name: str) -> Callable[..., Any]:
    """What `name` names."""
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{name} cannot be imported: {error}") from error
    if not callable(found):
        raise InputError(f"{name} must be a class or a function; got {found!r:.80}.")
    return found
