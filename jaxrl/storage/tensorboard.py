"""A run's metrics as TensorBoard events."""

import importlib.util
from pathlib import Path

import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.types import Rows
from jaxrl.storage.files import writing


def check_installed() -> None:
    """Refuse to go on without the extra."""
    if importlib.util.find_spec("tensorboardX") is None:
        raise InputError("TensorBoard logs need the tensorboard extra: pip install tensorboardX.")


class Events:
    """Writes `run`/tensorboard. Events after `steps`, from before a kill, are withdrawn."""

    def __init__(self, run: Path, steps: int) -> None:
        from tensorboardX import SummaryWriter

        self._folder = run / "tensorboard"
        with writing(self._folder):
            # The suffix keeps two starts within a second out of one file.
            suffix = f".{len(list(self._folder.glob('*'))):04}"
            self._writer = SummaryWriter(
                str(self._folder), purge_step=steps + 1, filename_suffix=suffix
            )

    def add(self, rows: Rows) -> None:
        """Scalars as curves, and each element of a vector as a curve under its name."""
        steps = rows["steps"].tolist()
        for name in rows.keys() - {"steps"}:
            for at in np.ndindex(rows[name].shape[1:]):
                tag = "/".join((name, *map(str, at)))
                for step, value in zip(steps, rows[name][:, *at].tolist(), strict=True):
                    if np.isfinite(value):  # a NaN return only means that no episode ended
                        self._writer.add_scalar(tag, float(value), step)
        with writing(self._folder):
            self._writer.flush()

    def close(self) -> None:
        """Write out the rest."""
        with writing(self._folder):
            self._writer.close()
