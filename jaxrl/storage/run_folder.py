"""The folder of a run or a sweep, held by the one process that may write it."""

import contextlib
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxrl.core.errors import InputError
from jaxrl.core.types import Rows
from jaxrl.storage import bundle, checkpoints, files, history
from jaxrl.storage.config_file import CONFIG
from jaxrl.storage.history import CHECKPOINTS, METRICS

START = "start"


@contextlib.contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other writers out. The system frees the lock if this process dies."""
    lock = filelock.FileLock(folder / files.LOCK, blocking=False)
    with files.writing(folder):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise files.StorageError(
                f"Another process is training in {folder}. Wait for it or stop it, or choose "
                "another folder."
            ) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def created(
    folder: Path, kind: str, config: files.Document, carried: bundle.Arrays | None = None
) -> Iterator[None]:
    """Start and hold a new folder. An error before its first results leaves nothing behind."""
    if not _is_ours(folder):  # before a lock is put among someone's files
        _check_empty(folder)
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    with held(folder):
        _check_empty(folder)
        try:
            files.write_document(folder / CONFIG, kind, config)
            if carried is not None:
                bundle.save(folder / START, START, {}, carried)
            yield
        except BaseException as error:
            # What was only interrupted can be resumed from its config alone.
            if isinstance(error, Exception) and {*files.contents(folder)} <= {CONFIG, START}:
                _remove(folder, new)
            raise


def read_start(folder: Path, config: files.Document) -> bundle.Arrays | None:
    """What the run or the sweep in `folder` took over from an earlier run."""
    return bundle.load(folder / START, START).arrays if config.get("start") else None


def _check_empty(folder: Path) -> None:
    if names := files.contents(folder):
        if _is_ours(folder):
            raise InputError(
                f"{folder} already holds a run or a sweep. Choose another folder, or go on with "
                f"`jaxrl resume {shlex.quote(str(folder))}`."
            )
        raise InputError(f"{folder} holds other files, such as {names[0]}. Choose a new folder.")


def _is_ours(folder: Path) -> bool:
    with contextlib.suppress(InputError, files.StorageError):
        return bool(files.read_document(folder / CONFIG, "run", "sweep"))
    return False


def _remove(folder: Path, new: list[Path]) -> None:
    with contextlib.suppress(OSError):  # it stops at anything that is not ours
        shutil.rmtree(folder / START, ignore_errors=True)
        for name in (CONFIG, files.LOCK):
            (folder / name).unlink(missing_ok=True)
        for path in new:
            path.rmdir()


def expect_checkpoints(folder: Path) -> None:
    """Make their folder, which tells a run that has none yet from a copy made without them."""
    with files.writing(folder):
        (folder / CHECKPOINTS).mkdir(exist_ok=True)


def rewind(folder: Path, config: files.Document, last: checkpoints.Checkpoint | None) -> None:
    """Put a run back to the checkpoint `last`, or to its start, to go on under `config`."""
    expect_checkpoints(folder)
    files.write_document(folder / CONFIG, "run", config)
    with files.writing(folder):
        checkpoints.set_aside(folder, last.iterations if last else 0)
        for draft in filter(files.is_draft, folder.iterdir()):
            draft.unlink()
    if last:
        write_metrics(folder, last.rows, append=False)


def write_metrics(folder: Path, rows: Rows, *, append: bool) -> None:
    """Add `rows` to metrics.csv, or make them all that it holds."""
    path = folder / METRICS
    if append:
        files.append(path, history.lines(rows).encode())
    else:
        files.write_file(path, (history.header(rows) + history.lines(rows)).encode())
