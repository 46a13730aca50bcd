"""Saving the last whole iteration of a run that an error or Ctrl-C has cut short."""

import logging

import jax

from jaxrl.core.memory import nbytes
from jaxrl.experiments.recorder import Checkpointer
from jaxrl.experiments.table import Table
from jaxrl.training.driver import Driver
from jaxrl.training.state import TrainState

_SPARE_BYTES = 2**25  # copying more before every chunk would slow the run

_log = logging.getLogger("jaxrl")


def spare(state: TrainState) -> TrainState | None:
    """A copy of a small `state`, for a compiled program that fails has consumed the original."""
    if jax.process_count() > 1 or state.host_replay is not None or nbytes(state) > _SPARE_BYTES:
        return None
    return jax.device_put(state, may_alias=False)


def save(
    driver: Driver, spare: TrainState | None, table: Table, recorder: Checkpointer, seconds: float
) -> None:
    """Save what `driver` reached, `seconds` after the last of `table`'s rows, or else `spare`."""
    state, metrics = driver.reached()
    if state is None or _consumed(state):
        state, metrics = spare, {}
    if state is None or driver.has_failed(state) or state.iteration <= recorder.saved:
        return
    try:
        if state.iteration > table.done:
            recorder.add(table.add(metrics, seconds))
        recorder.rewrite(table.rows())
        recorder.save(state, table.rows())
    except Exception as error:  # the error that ended the run is the one to raise
        _log.warning("The run could not be saved as it ended: %s", error)


def _consumed(state: TrainState) -> bool:
    return any(isinstance(x, jax.Array) and x.is_deleted() for x in jax.tree.leaves(state))
