"""Keeping a saved name from running code that came with it."""

import contextlib
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from jaxrl.core.errors import InputError


@contextlib.contextmanager
def only_installed(folder: Path) -> Iterator[None]:
    """Refuse to import from `folder` or the current folder, whatever asks for it.

    A module or package that the program has imported already is its own choice, and stays usable.
    """
    guard = _Guard(folder)
    sys.meta_path.insert(0, guard)
    try:
        yield
    except Exception:
        if guard.refused is None:
            raise
        raise InputError(
            f"It needs the module {guard.refused}, which is not an installed environment, and "
            "opening a folder runs no other code. If you trust the module, name the environment "
            "again with --env, or import it first in Python."
        ) from None
    finally:
        sys.meta_path.remove(guard)


class _Guard:
    """A finder that finds nothing, and stops the search for a module that may not be imported."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._thread = folder, threading.current_thread()
        self.refused: str | None = None

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        if threading.current_thread() is self._thread and self._forbids(name, path):
            self.refused = name
            raise ImportError(f"{name} is not installed.", name=name)

    def _forbids(self, name: str, path: Sequence[str] | None) -> bool:
        if name.endswith(".__main__"):  # a program, which importing would start
            return True
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # a namespace package has no code
            return False
        file = Path(spec.origin).absolute()
        if self._folder in file.parent.resolve().joinpath(file.name).parents:
            return True
        # By the entry of sys.path that leads to it, since a virtual environment may lie below.
        entry = file.parents[name.count(".") + (spec.submodule_search_locations is not None)]
        package = sys.modules.get(name.partition(".")[0])
        return entry.resolve() == Path.cwd() and getattr(package, "__file__", None) is None
