"""A report, with the environment and the policies that a folder holds."""

import os
from functools import partial
from pathlib import Path

from jaxrl.core.errors import InputError
from jaxrl.experiments.saved_env import load_env
from jaxrl.experiments.sweeps import POLICIES, run_name
from jaxrl.reports.curves import Curves
from jaxrl.reports.page import write_page
from jaxrl.storage.files import as_path
from jaxrl.storage.policies import load_policy
from jaxrl.training.state import Run
from jaxrl.training.sweep_result import Sweep


def report(
    source: str | os.PathLike[str] | Run | Sweep, *, out: str | os.PathLike[str] | None = None
) -> Path:
    """Write the report of a folder, a `Run` or a `Sweep`, and return its path.

    `out` is an .html file; for a folder it defaults to report.html inside it.
    """
    if isinstance(source, (str, os.PathLike)):
        folder = as_path("source", source)
        curves = Curves.of(source).played_with(
            partial(load_env, folder),
            lambda place: load_policy(folder / POLICIES / run_name(place) if place else folder),
        )
        out = folder / "report.html" if out is None else out
    else:
        curves = Curves.of(source)
    if out is None:
        raise InputError("out is needed for a Run or a Sweep, as in out='report.html'.")
    if (path := as_path("out", out)).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"out must name an .html file; got {str(out)!r}.")
    write_page(curves, path)
    return path
