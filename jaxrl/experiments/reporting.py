"""A report, with the environment and the policies that a folder holds."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from jaxrl.core.errors import InputError
from jaxrl.core.types import PathLike
from jaxrl.experiments.saved_env import load_env
from jaxrl.experiments.sweeps import POLICIES, run_name
from jaxrl.reports.comparison import Comparison, Sources, compare, is_several
from jaxrl.reports.curves import Curves, Source
from jaxrl.reports.page import write_comparison, write_page
from jaxrl.reports.tables import SUFFIXES
from jaxrl.storage.files import as_path, write_file
from jaxrl.storage.history import METRICS
from jaxrl.storage.policies import load_policy


def report(source: Source | Sources | Comparison, *, out: PathLike | None = None) -> Path:
    """Write the report of a folder, a `Run` or a `Sweep`, or a comparison of several.

    Args:
        source: One of those; a list or a dict of them, as `compare` takes; or its result.
        out: An .html file; for one folder it defaults to report.html inside it. A .csv, .md or
            .tex file gets the comparison's table alone.

    Returns:
        The file's path.
    """
    if out is None and not isinstance(source, (str, os.PathLike)):
        raise InputError("out is needed for a Run, a Sweep or several, as in out='report.html'.")
    path = as_path("source", source) / "report.html" if out is None else as_path("out", out)
    if (suffix := path.suffix.lower()) not in (".html", ".htm", *SUFFIXES):
        raise InputError(f"out must name an .html file, or a .csv, .md or .tex; got {str(out)!r}.")
    if path.name == METRICS:
        raise InputError(f"out cannot be {METRICS}, which is where a run keeps its metrics.")
    if suffix in SUFFIXES or is_several(source):
        several: Any = source if is_several(source) else [source]
        comparison = several if isinstance(several, Comparison) else compare(several)
        if suffix in SUFFIXES:
            write_file(path, comparison.table(SUFFIXES[suffix]).encode(errors="replace"))
        else:
            write_comparison(comparison, path)
        return path
    if isinstance(source, (str, os.PathLike)):
        folder = as_path("source", source)
        curves = Curves.of(source).played_with(
            partial(load_env, folder),
            lambda place: load_policy(folder / POLICIES / run_name(place) if place else folder),
        )
    else:
        curves = Curves.of(source)  # type: ignore[arg-type]
    write_page(curves, path)
    return path
