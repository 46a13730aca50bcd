"""Reading the arrays of format 1, which Orbax wrote as Zarr arrays in an OCDBT database."""

import math
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorstore

# Arrays of up to this many bytes were stored end to end, as one array of this name.
_SMALL, _PACKED = 2**16, "small arrays"
_DATABASE = "ocdbt.process_0"


def read(place: Path, index: Mapping[str, Mapping]) -> Iterator[np.ndarray]:
    """Each array that `index` lists, in its order."""
    with tempfile.TemporaryDirectory() as scratch:
        database = _database(place).absolute()
        if "\\" in database.as_posix():  # TensorStore cannot open such a path
            link = Path(scratch) / "database"
            link.symlink_to(database)
            database = link
        packed = _array(database, _PACKED)
        for name, entry in index.items():
            dtype, shape = np.dtype(entry["dtype"]), entry["shape"]
            if (size := dtype.itemsize * math.prod(shape)) > _SMALL:
                yield _array(database, name).view(dtype).reshape(shape)
            else:
                own, packed = np.split(packed, [size])
                yield own.copy().view(dtype).reshape(shape)


def _database(place: Path) -> Path:
    """The one with the data. The one above it is missing under a path that has brackets."""
    # TensorStore takes a backslash for a slash, so under such a path it wrote somewhere else.
    stray = Path(f"{place}.orbax-checkpoint-tmp".replace("\\", "/"))
    return (place if (place / _DATABASE).exists() else stray) / _DATABASE


def _array(database: Path, name: str) -> np.ndarray:
    store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{database}/"}, "path": name}
    return (
        tensorstore.open({"driver": "zarr", "kvstore": store}, read=True).result().read().result()
    )
