"""A folder of arrays, kept by Orbax, and the manifest that lists them and vouches for them.

Each save writes new arrays and then replaces the manifest in one step. So a folder always holds
the old contents or the new, whenever the process dies.
"""

import json
import math
import re
import secrets
import shutil
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from filelock import FileLock

from jaxrl.core.errors import InputError
from jaxrl.storage import files
from jaxrl.storage.files import DamagedError

MANIFEST = "manifest.json"
Arrays = dict[str, Any]

_ARRAYS = re.compile(r"arrays-[0-9a-f]{12}(\.orbax-checkpoint-tmp.*)?")
# Orbax spends about a millisecond on each array, so the small ones are stored end to end as one.
_SMALL, _PACKED = 2**16, "small arrays"


def by_path(tree: Any) -> Arrays:
    """The leaves of `tree`, by names such as `.params['head']['bias']`."""
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def paths(tree: Any) -> Any:
    """`tree` with each leaf replaced by its name in `by_path`."""
    return jax.tree.unflatten(jax.tree.structure(tree), by_path(tree))


def save(folder: Path, kind: str, about: dict[str, Any], arrays: Arrays) -> None:
    """Store `arrays` and the JSON `about` in a new folder, or in place of an earlier `kind`."""
    _check_ours(folder, kind)
    index = {name: _entry(x) for name, x in arrays.items()}
    data = {n: np.asarray(jax.random.key_data(x) if _is_key(x) else x) for n, x in arrays.items()}
    place = folder / f"arrays-{secrets.token_hex(6)}"
    manifest = {"about": about, "index": index, "checksum": _checksum(about, index, data)}
    with files.writing(folder), FileLock(folder / files.LOCK):
        try:
            with files.writing(folder, Exception):  # TensorStore's full disk is a ValueError
                _write(place, data)
            files.write_document(folder / MANIFEST, kind, {"arrays": place.name, **manifest})
        except files.StorageError:
            for partial in folder.glob(f"{place.name}*"):
                shutil.rmtree(partial, ignore_errors=True)
            raise
        for old in folder.iterdir():
            if old != place and _ARRAYS.fullmatch(old.name):
                shutil.rmtree(old, ignore_errors=True)
            elif files.is_draft(old):
                old.unlink()


def load(folder: Path, kind: str) -> tuple[dict[str, Any], Arrays]:
    """What `save` was given, with the arrays in NumPy. It raises `DamagedError` otherwise."""
    manifest = files.read_document(folder / MANIFEST, kind)
    try:
        about, index = manifest["about"], manifest["index"]
        data = _read(folder / _ARRAYS.fullmatch(manifest["arrays"])[0], index)  # type: ignore[index]
        intact, cause = _checksum(about, index, data) == manifest["checksum"], "a wrong checksum"
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # Orbax and TensorStore report damage in many ways
        intact, cause = False, f"{type(error).__name__} in reading its arrays"
    if not intact:
        if files.read_document(folder / MANIFEST, kind) != manifest:  # a run saved meanwhile
            return load(folder, kind)
        raise DamagedError(f"The {kind} in {folder} is damaged ({cause}).")
    for name, entry in index.items():
        if "impl" in entry:
            data[name] = jax.random.wrap_key_data(data[name], impl=entry["impl"])
    return about, data


def mismatch(stored: Arrays, expected: Arrays) -> str | None:
    """The first way in which two sets of arrays, or of their shapes, differ."""

    def words(x: Any) -> str:
        return "absent" if x is None else f"{x.dtype}{list(x.shape)}"

    for name in {**expected, **stored}:
        if (saved := words(stored.get(name))) != (wanted := words(expected.get(name))):
            return f"{name} was saved as {saved} but should be {wanted}"
    return None


def _check_ours(folder: Path, kind: str) -> None:
    if (folder / MANIFEST).exists():
        files.read_document(folder / MANIFEST, kind)
    elif others := [name for name in files.contents(folder) if not _ARRAYS.fullmatch(name)]:
        raise InputError(
            f"{folder} holds other files, such as {others[0]}. Save the {kind} to a new folder."
        )


def _is_key(x: Any) -> bool:
    return isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def _entry(x: Any) -> dict[str, Any]:
    if _is_key(x):
        return _entry(jax.random.key_data(x)) | {"impl": str(jax.random.key_impl(x))}
    x = x if hasattr(x, "dtype") else np.asarray(x)
    return {"dtype": str(x.dtype), "shape": list(x.shape)}


def _checksum(about: Any, index: dict[str, Any], data: Arrays) -> int:
    total = zlib.crc32(json.dumps([about, index]).encode())
    for name in index:
        total = zlib.crc32(_bytes(data[name]).data, total)
    return total


def import_orbax() -> Any:
    """Orbax, which is slow enough to import that `fit` does so while it trains."""
    import orbax.checkpoint

    return orbax.checkpoint


def _checkpointer() -> Any:
    """One for this process alone. Orbax's v1 API always waits for the other processes."""
    orbax, process = import_orbax(), jax.process_index()
    alone = orbax.options.MultiprocessingOptions(process, {process}, f"jaxrl{process}")
    handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return orbax.Checkpointer(handler, multiprocessing_options=alone)


def _write(place: Path, data: Arrays) -> None:
    small = [_bytes(x) for x in data.values() if x.nbytes <= _SMALL]
    large = {name: x for name, x in data.items() if x.nbytes > _SMALL}
    packed = np.concatenate([*small, np.zeros(1, np.uint8)])  # Orbax refuses an empty array
    with _checkpointer() as writer:
        writer.save(place, {_PACKED: packed, **large})


def _read(place: Path, index: dict[str, Any]) -> Arrays:
    with _checkpointer() as reader:
        stored = reader.restore(place)
    data, packed = {}, stored.pop(_PACKED)
    for name, entry in index.items():
        dtype, shape = np.dtype(entry["dtype"]), entry["shape"]
        if name not in stored:
            own, packed = np.split(packed, [dtype.itemsize * math.prod(shape)])
            stored[name] = own.copy().view(dtype)
        data[name] = np.asarray(stored[name], dtype).reshape(shape)
    return data


def _bytes(x: np.ndarray) -> np.ndarray:
    return np.ravel(x).view(np.uint8)
