"""Importing the module that an environment's name gives."""

import importlib.util
import pkgutil
import re
from types import ModuleType

from jaxrl.core.errors import InputError, JaxrlError, nearest


def import_named(name: str) -> ModuleType:
    """The module `name`, or an error that suggests one of its neighbours."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"Expected a module's name, such as mpe2.simple_spread_v4; got {name!r}.")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        absent = getattr(error, "name", None) or ""
        if not (absent and f"{name}.".startswith(f"{absent}.")):
            raise JaxrlError(f"{name} cannot be imported: {error}") from error
        package = absent.rpartition(".")[0] or "mpe2"
        spec = importlib.util.find_spec(package)
        paths = (spec and spec.submodule_search_locations) or []
        known = [f"{package}.{found.name}" for found in pkgutil.iter_modules(paths)]
        hint = nearest(name, [module for module in known if re.search(r"_v\d+$", module)] or known)
        raise InputError(f"There is no module {name!r}. {hint if known else ''}".strip()) from None
