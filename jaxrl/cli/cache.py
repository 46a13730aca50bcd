"""JAX's persistent compilation cache, as the command line keeps it."""

import glob
import re
import warnings
from pathlib import Path

import jax
import platformdirs

_CACHE_BYTES = 2**30
_UNREADABLE = r"Error reading persistent compilation cache entry for '([^']+)'"


def use_cache() -> None:
    """Keep compiled programs between commands, unless JAX has been told where already."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = platformdirs.user_cache_path("jaxrl") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    _heal(Path(jax.config.jax_compilation_cache_dir))  # type: ignore[attr-defined]


def _heal(folder: Path) -> None:
    """Remove a program's entries when one is unreadable, so that JAX writes it again.

    A kill can truncate an entry, and JAX then only warns, and never overwrites it.
    """
    show = warnings.showwarning

    def notice(message: Warning | str, *details: object, **more: object) -> None:
        found = re.match(_UNREADABLE, str(message))
        if not (found and _remove(folder, program=found[1])):
            show(message, *details, **more)  # type: ignore[arg-type]

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = notice  # type: ignore[assignment]


def _remove(folder: Path, program: str) -> bool:
    """Whether `program` had entries, which are now gone. The warning does not say which it was."""
    entries = list(folder.glob(f"{glob.escape(program)}-*"))
    try:
        for entry in entries:
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return bool(entries)
