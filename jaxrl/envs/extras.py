"""Importing a suite that an extra installs."""

import contextlib
import importlib
import io
import sys
from typing import Any

from jaxrl.core.errors import JaxrlError


def import_extra(module: str, extra: str) -> Any:
    """`module`, imported quietly. JaxMARL would leave the streams changed, a notebook's too."""
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(sys.stderr):
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise JaxrlError(
            f"{error.name} is not installed, so in jaxrl's folder run: pip install '.[{extra}]'"
        ) from error
