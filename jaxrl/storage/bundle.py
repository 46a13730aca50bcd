"""A folder with a file of arrays, and the manifest that lists them and vouches for them.

Each save writes a new file, reads it back, and then replaces the manifest in one step. So a folder
always holds the old contents or the new, whenever the process dies.
"""

import contextlib
import dataclasses
import itertools
import json
import os
import re
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NotRequired, TypedDict

import jax
import numpy as np
from filelock import FileLock

from jaxrl.core.errors import InputError
from jaxrl.core.records import by_path as by_path
from jaxrl.storage import blocks, files
from jaxrl.storage.blocks import Array
from jaxrl.storage.files import DamagedError, Document

MANIFEST = "manifest.json"
Arrays = dict[str, Array]
Shapes = Mapping[str, jax.ShapeDtypeStruct]

# Format 1 has a folder of this name, or a half-written one, in place of the file.
_ARRAYS = re.compile(r"arrays-[0-9a-f]{12}(\.npz|\.orbax-checkpoint-tmp.*)?")


@dataclasses.dataclass(frozen=True)
class Bundle:
    """What `save` was given, and the format that it wrote."""

    about: Document
    arrays: Arrays
    format: int


class _Entry(TypedDict):
    dtype: str
    shape: list[int]
    blocks: int
    impl: NotRequired[str]  # of a PRNG key


class _Checksum:
    """Of a manifest's contents, and of each block that passes through."""

    def __init__(self, about: Document, index: dict[str, _Entry]) -> None:
        self.value = zlib.crc32(json.dumps([about, index]).encode())

    def add(self, block: np.ndarray) -> np.ndarray:
        self.value = zlib.crc32(np.ravel(block).view(np.uint8).data, self.value)
        return block


def paths[Tree](tree: Tree) -> Tree:
    """`tree` with each leaf replaced by its name in `by_path`."""
    return jax.tree.unflatten(jax.tree.structure(tree), by_path(tree))


def save(folder: Path, kind: str, about: Document, arrays: Arrays, *, writes: bool = True) -> None:
    """Store `arrays` and the JSON `about` in a new folder, or in place of an earlier `kind`.

    Processes that share an array must all call this, and all but one with `writes=False`.
    """
    index = {name: _entry(x) for name, x in arrays.items()}
    with blocks.stream(map(_data, arrays.values())) as stream:
        if writes:
            _check_ours(folder, kind)
            with files.writing(folder), FileLock(folder / files.LOCK):
                _replace(folder, kind, about, index, stream)


def load(folder: Path, kind: str, on_devices: Shapes | None = None) -> Bundle:
    """What `save` was given, with the arrays in NumPy. It raises `DamagedError` otherwise.

    Large arrays that match `on_devices` go straight to the devices that it gives them.
    """
    manifest = files.read_document(folder / MANIFEST, kind)
    try:
        about, index = manifest["about"], manifest["index"]
        checksum = _Checksum(about, index)
        arrays = dict(zip(index, _read(folder, manifest, checksum, on_devices or {}), strict=True))
        intact, cause = checksum.value == manifest["checksum"], "a wrong checksum"
    except (MemoryError, ImportError, jax.errors.JaxRuntimeError):
        raise
    except Exception as error:  # zipfile, NumPy and TensorStore report damage in many ways
        intact, cause = False, f"{type(error).__name__} in reading its arrays"
    if not intact:
        if files.read_document(folder / MANIFEST, kind) != manifest:  # a run saved meanwhile
            return load(folder, kind, on_devices)
        raise DamagedError(f"The {kind} in {folder} is damaged ({cause}).")
    for name, entry in index.items():
        if "impl" in entry:
            arrays[name] = jax.random.wrap_key_data(arrays[name], impl=entry["impl"])
    return Bundle(about, arrays, manifest["format"])


def mismatch(stored: Arrays | Shapes, expected: Arrays | Shapes) -> str | None:
    """The first way in which two sets of arrays, or of their shapes, differ."""

    def words(x: Array | jax.ShapeDtypeStruct | None) -> str:
        return "absent" if x is None else f"{x.dtype}{list(x.shape)}"

    for name in {**expected, **stored}:
        if (saved := words(stored.get(name))) != (wanted := words(expected.get(name))):
            return f"{name} was saved as {saved} but should be {wanted}"
    return None


def _check_ours(folder: Path, kind: str) -> None:
    """Refuse to replace anything but a `kind`, or what damage has left of one."""
    names, manifest = files.contents(folder), folder / MANIFEST
    remains = any(map(_ARRAYS.fullmatch, names))
    if MANIFEST in names:
        try:
            files.read_document(manifest, kind)
        except DamagedError:
            if not remains and manifest.stat().st_size:
                raise
    elif names and not remains:
        raise InputError(
            f"{folder} holds other files, such as {names[0]}. Save the {kind} to a new folder."
        )


def _replace(
    folder: Path, kind: str, about: Document, index: dict[str, _Entry], stream: Iterable[np.ndarray]
) -> None:
    place = folder / f"arrays-{secrets.token_hex(6)}.npz"
    written, found = _Checksum(about, index), _Checksum(about, index)
    try:
        _write(place, map(written.add, stream))
        with contextlib.suppress(zipfile.BadZipFile, ValueError, EOFError):
            for block in _stored_blocks(place):
                found.add(block)
        if found.value != written.value:
            raise OSError("it does not read back as it was written")
        manifest = {"arrays": place.name, "about": about, "index": index, "checksum": found.value}
        files.write_document(folder / MANIFEST, kind, manifest)
    except Exception:
        place.unlink(missing_ok=True)
        raise
    for old in folder.iterdir():
        if old != place and (_ARRAYS.fullmatch(old.name) or files.is_draft(old)):
            if old.is_dir():
                shutil.rmtree(old, ignore_errors=True)
            else:
                old.unlink()


def _is_key(x: Array) -> bool:
    return isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def _data(x: Array) -> Array:
    if isinstance(x, jax.Array):
        return jax.random.key_data(x) if _is_key(x) else x
    return np.asarray(x)


def _entry(x: Array) -> _Entry:
    data = _data(x)
    entry = _Entry(dtype=str(data.dtype), shape=list(data.shape), blocks=len(blocks.starts(data)))
    if _is_key(x):
        entry["impl"] = str(jax.random.key_impl(x))
    return entry


def _write(place: Path, stream: Iterable[np.ndarray]) -> None:
    """The file that `np.savez` writes, without its need to be given every block at once."""
    with place.open("xb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            for number, block in enumerate(stream):
                # NumPy's format has no name for bfloat16 and its like. The index has.
                named = block if block.dtype.kind in "biufc" else block.view(f"u{block.itemsize}")
                with archive.open(f"arr_{number}.npy", "w", force_zip64=True) as member:
                    np.save(member, named, allow_pickle=False)
        file.flush()
        os.fsync(file.fileno())


def _stored_blocks(place: Path) -> Iterator[np.ndarray]:
    with place.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        yield from archive.values()


def _read(folder: Path, manifest: Document, checksum: _Checksum, like: Shapes) -> Iterator[Array]:
    if not _ARRAYS.fullmatch(manifest["arrays"]):
        raise ValueError("The manifest names a file that is not its own.")
    place, index = folder / manifest["arrays"], manifest["index"]
    if manifest["format"] == 1:
        from jaxrl.storage import format_1

        yield from map(checksum.add, format_1.read(place, index))
        return
    stream = map(checksum.add, _stored_blocks(place))
    for name, entry in index.items():
        shape, dtype, wanted = tuple(entry["shape"]), np.dtype(entry["dtype"]), like.get(name)
        own = (block.view(dtype) for block in itertools.islice(stream, entry["blocks"]))
        if entry["blocks"] > 1 and wanted and (wanted.shape, wanted.dtype) == (shape, dtype):
            yield blocks.join_on_devices(own, wanted)
        else:
            yield blocks.join(own, shape, dtype)
