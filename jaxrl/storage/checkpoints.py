"""Checkpoints: all that a run needs to go on, and its metrics so far."""

import dataclasses
import logging
import secrets
import shutil
from pathlib import Path

import jax
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.types import Rows
from jaxrl.storage import bundle, migration
from jaxrl.storage.description import describe, rebuild
from jaxrl.storage.files import DamagedError, writing
from jaxrl.storage.history import CHECKPOINTS
from jaxrl.training.state import TrainState

_KIND = "checkpoint"
_KEPT = 2  # the one before serves if the last is damaged

_log = logging.getLogger("jaxrl")


@dataclasses.dataclass
class Checkpoint:
    """A whole state, and a row of metrics for each iteration that led to it."""

    state: TrainState
    rows: Rows

    @property
    def iterations(self) -> int:
        """How many are done."""
        return int(self.state.iteration)

    def release(self) -> None:
        """Let go of the state, whose replay can be large."""
        del self.state


def write(place: Path, checkpoint: Checkpoint, *, writes: bool = True) -> None:
    """Store `checkpoint` in the folder `place`. `writes` is as in `bundle.save`."""
    state, names = checkpoint.state, {n: f"metrics.{i}" for i, n in enumerate(checkpoint.rows)}
    # A host replay takes its structure from the first rollout, so no template can supply it.
    about = {"host_replay": describe(bundle.paths(state).host_replay), "metrics": names}
    metrics = {names[name]: column for name, column in checkpoint.rows.items()}
    bundle.save(place, _KIND, about, bundle.by_path(state) | metrics, writes=writes)


def exists(place: Path) -> bool:
    """Whether a `write` to `place` got to its end."""
    return (place / bundle.MANIFEST).exists()


def read(place: Path, template: TrainState) -> Checkpoint:
    """What `write` stored, in the form of `template`. Large arrays go straight to its devices."""
    shapes = bundle.by_path(template)
    stored = bundle.load(place, _KIND, shapes)
    about, arrays = stored.about, stored.arrays
    rows = {name: np.asarray(arrays.pop(path)) for name, path in about["metrics"].items()}
    # Format 1 has another name for the class.
    described = about["host_replay"] and about["host_replay"] | {"class": "ReplayBuffer"}
    replay = jax.tree.map(arrays.pop, rebuild(described))
    if stored.format == 1:
        arrays = migration.renamed(arrays, shapes)
    if problem := bundle.mismatch(arrays, shapes):
        raise InputError(
            f"The checkpoint {place} is for another agent or environment: {problem}. "
            "Use the code and the library versions that made it; config.json lists those."
        )
    state = jax.tree.map(arrays.__getitem__, bundle.paths(template))
    return Checkpoint(state.replace(host_replay=replay), rows)


def save(run: Path, checkpoint: Checkpoint, *, writes: bool = True) -> None:
    """Add `checkpoint` to the run folder `run`. Only then are older ones removed."""
    write(run / CHECKPOINTS / str(checkpoint.iterations), checkpoint, writes=writes)
    if not writes:
        return
    kept = _complete(run)[:_KEPT]
    with writing(run / CHECKPOINTS):
        for old in _numbered(run):
            if old not in kept:
                (old / bundle.MANIFEST).unlink(missing_ok=True)  # so no half passes for a whole
                shutil.rmtree(old, ignore_errors=True)


def latest(run: Path, template: TrainState) -> Checkpoint | None:
    """The last checkpoint that is intact, in the form of `template`; None if none was made."""
    damage = []
    for place in _complete(run):
        try:
            checkpoint = read(place, template)
        except DamagedError as error:
            damage.append(str(error))
            continue
        if damage:
            _log.warning("%s Using the one before, %s.", " ".join(damage), place)
        return checkpoint
    if damage:
        raise DamagedError(
            f"{' '.join(damage)} No checkpoint is intact. Restore one from a copy, or train "
            "again in a new folder."
        )
    return None


def set_aside(run: Path, iterations: int) -> None:
    """Rename the checkpoints after `iterations`: they are damaged, but not ours to delete."""
    for place in _complete(run):
        if int(place.name) > iterations:
            place.rename(place.with_name(f"damaged-{place.name}-{secrets.token_hex(2)}"))


def _numbered(run: Path) -> list[Path]:
    places = [place for place in (run / CHECKPOINTS).glob("*") if place.name.isdecimal()]
    return sorted(places, key=lambda place: -int(place.name))


def _complete(run: Path) -> list[Path]:
    return list(filter(exists, _numbered(run)))
