"""Files that are whole or absent, whenever the process dies, and documents with a format."""

import contextlib
import json
import os
import re
import reprlib
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrl.core.errors import InputError, JaxrlError

FORMAT = 2
LOCK = ".lock"
Document = dict[str, Any]  # JSON
_DRAFT = re.compile(r"\..*\.[0-9a-f]{12}\.draft")


class StorageError(JaxrlError):
    """Something could not be written or read."""


class DamagedError(StorageError):
    """What was read is not what was written."""


def as_path(name: str, path: object) -> Path:
    """`path` made absolute, so that it holds if the working directory changes."""
    if not isinstance(path, (str, os.PathLike)) or not str(path) or "://" in str(path):
        given = repr(path) if isinstance(path, (str, os.PathLike)) else reprlib.repr(path)
        raise InputError(f"{name} must be a local path, such as 'runs/a'; got {given}.")
    return Path(path).expanduser().resolve()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path`, such as a full disk, into a `StorageError`."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise StorageError(
            f"Could not write {path}: {cause}. Check the disk's free space and your permissions; "
            "what was saved before is intact."
        ) from error


def write_file(path: Path, content: bytes) -> None:
    """Create or replace `path` in one step."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(6)}.draft")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def append(path: Path, content: bytes) -> None:
    """Add to the end of `path`. A kill can leave a part of `content`."""
    with writing(path), path.open("ab") as file:
        file.write(content)


def is_draft(path: Path) -> bool:
    """Whether a process that was killed in `write_file` left `path` behind."""
    return _DRAFT.fullmatch(path.name) is not None


def contents(folder: Path) -> list[str]:
    """The names in `folder`, locks and drafts aside; none if it does not exist yet."""
    with writing(folder):
        if folder.is_file():
            raise InputError(f"{folder} is a file. Give the path of a folder.")
        found = folder.iterdir() if folder.exists() else ()
        return sorted(path.name for path in found if path.name != LOCK and not is_draft(path))


def write_document(path: Path, kind: str, content: Document) -> None:
    """Write JSON that says what it is, and in which format."""
    document = {"kind": kind, "format": FORMAT, **content}
    write_file(path, json.dumps(document, indent=1, allow_nan=False).encode() + b"\n")


def read_document(path: Path, *kinds: str) -> Document:
    """What `write_document` wrote, if it is of one of `kinds` and not from a later release."""
    expected = " or ".join(kinds)
    try:
        document = json.loads(path.read_bytes())
        kind, newer = document["kind"], document["format"] > FORMAT
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path.parent} holds no {expected}: it has no {path.name}.") from None
    except OSError as error:
        raise StorageError(f"Could not read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{path} is damaged, or is not from jaxrl: {error!r}.") from error
    if newer:
        raise StorageError(
            f"{path} is in format {document['format']}, and this jaxrl reads up to format "
            f"{FORMAT}. Upgrade jaxrl."
        )
    if kind not in kinds:
        raise InputError(f"{path.parent} holds a {kind}, not a {expected}.")
    return document
