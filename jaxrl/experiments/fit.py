"""Training with side effects: progress, a run folder, and checkpoints to resume from."""

import contextlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from jaxrl.core.checks import as_count
from jaxrl.core.errors import InputError
from jaxrl.core.protocols import Agent, Env
from jaxrl.experiments import chunks
from jaxrl.experiments.job import Job, same_shards
from jaxrl.experiments.processes import on_first, together
from jaxrl.experiments.sweeps import resume_sweep
from jaxrl.experiments.table import without_clocks
from jaxrl.storage import checkpoints, files, run_folder
from jaxrl.storage.config_file import read_config, require
from jaxrl.storage.history import CHECKPOINTS, METRICS, read_history
from jaxrl.storage.policies import POLICY
from jaxrl.training.driver import result
from jaxrl.training.grid import Grid
from jaxrl.training.state import Run
from jaxrl.training.sweep import Sweep

_log = logging.getLogger("jaxrl")


def fit(
    agent: Agent,
    env: Env,
    key: Any,
    *,
    steps: int,
    out: Any = None,
    mesh: Any = None,
    checkpoint_every: float | None = None,
    tensorboard: bool = False,
    on_metrics: Callable[[dict[str, Any]], object] | None = None,
    progress: bool = True,
    stop: Callable[[], bool] | None = None,
) -> Run:
    """`train`'s loop, run in chunks with logging between. It raises `DivergenceError` on a NaN.

    Args:
        out: A new folder for config.json, metrics.csv, policy/ and checkpoints/.
        checkpoint_every: Seconds between checkpoints. None is a minute, or more if they are slow.
        tensorboard: Whether to write TensorBoard events to `out` too.
        on_metrics: Called with each iteration's metrics, "iteration", "steps" and "seconds".
        stop: Asked between chunks. If it returns True, `fit` saves and returns the run so far.
    """
    watchers = chunks.Watchers(on_metrics, progress, stop)
    job = Job.checked(agent, env, key, steps, mesh, checkpoint_every, tensorboard)
    if out is None:
        if tensorboard or checkpoint_every is not None:
            raise InputError("tensorboard and checkpoint_every need a folder: pass out.")
        return chunks.run(job, None, None, watchers)
    folder = files.as_path("out", out)
    with contextlib.ExitStack() as stack:
        on_first(lambda: stack.enter_context(run_folder.created(folder, "run", job.config)))
        return chunks.run(job, folder, None, watchers)


def resume(
    path: Any,
    *,
    steps: int | None = None,
    agent: Agent | None = None,
    env: Env | None = None,
    grid: Grid | None = None,
    mesh: Any = None,
    on_metrics: Callable[[dict[str, Any]], object] | None = None,
    progress: bool = True,
    stop: Callable[[], bool] | None = None,
) -> Run | Sweep:
    """Finish the run in `path` from its last intact checkpoint, or from its start if it has none.

    If `path` holds a sweep, train the runs that it lacks, and return the whole `Sweep`.

    Args:
        steps: A new total. Schedules are recomputed against it.
        agent: The run's agent, needed only if it has code of your own. Likewise `env`.
        grid: A sweep's grid, needed only if it has code of your own.
        mesh: The devices to use, as many as the run had. None takes the first.
    """
    watchers = chunks.Watchers(on_metrics, progress, stop)
    folder = files.as_path("path", path)
    read_config(folder, "run", "sweep")  # before a lock is put among someone's files
    with contextlib.ExitStack() as stack:
        on_first(lambda: stack.enter_context(run_folder.held(folder)))
        config = read_config(folder, "run", "sweep")
        if config["kind"] == "sweep":
            _refuse(folder, "sweep", steps=steps, mesh=mesh, on_metrics=on_metrics, stop=stop)
            return resume_sweep(folder, config, agent, env, grid)
        _refuse(folder, "run", grid=grid)
        require(folder, config, "steps")
        wanted = config if steps is None else config | {"steps": as_count("steps", steps)}
        job = together(lambda: Job.stored(folder, wanted, agent, env, same_shards(config, mesh)))
        # Handed over, not kept: the run must be able to free the stored replay.
        return chunks.run(job, folder, _rewind(folder, job, config), watchers)


def load_run(path: Any, *, agent: Agent | None = None, env: Env | None = None) -> Run:
    """The run in `path` as of its last intact checkpoint. `agent` and `env` are as in `resume`."""
    folder = files.as_path("path", path)
    config = read_config(folder, "run")
    job = Job.stored(folder, config | {"tensorboard": False}, agent, env)
    if (last := checkpoints.latest(folder, job.template)) is None:
        raise InputError(f"The run in {folder} has no checkpoint yet. Resume it first.")
    state = chunks.restored(job, last)
    state = jax.device_put(state.replace(host_replay=None)).replace(host_replay=state.host_replay)
    return result(
        job.driver.agent, job.driver.env, state, without_clocks(last.rows), last.iterations
    )


def _refuse(folder: Path, kind: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(f"{folder} holds a {kind}, which takes no {name}; got {value!r}.")


def _check_untrained(folder: Path, config: files.Document) -> None:
    """Refuse to start again over results whose checkpoints have been left behind."""
    copied = (folder / METRICS).exists() and not (folder / CHECKPOINTS).exists()
    if copied and config["format"] == 1:  # which made that folder only with the first checkpoint
        copied = config["steps"] <= max(read_history(folder).metrics["steps"], default=0)
    if copied or (folder / POLICY).exists():
        raise InputError(
            f"The run in {folder} has results but no checkpoint, so it cannot go on, and starting "
            f"again would overwrite them. Copy its {CHECKPOINTS} folder too, or train in a new one."
        )


def _rewind(folder: Path, job: Job, config: files.Document) -> checkpoints.Checkpoint | None:
    """The checkpoint to go on from, with the folder put back to how it was then."""
    last = together(lambda: checkpoints.latest(folder, job.template))
    if last is None:
        together(lambda: _check_untrained(folder, config))
    done, steps, old_steps = last.iterations if last else 0, job.config["steps"], config["steps"]
    if done > job.iterations:
        raise InputError(
            f"steps is the run's new total, so it must be at least the {done * job.batch:,} that "
            f"are done; got {steps:,}."
        )

    def write() -> None:
        if last is None:
            _log.warning("The run has no checkpoint, so it starts again from its first step.")
        if steps != old_steps:
            _log.warning(
                f"The total is now {steps:,} steps, not {old_steps:,}. Schedules such as the "
                f"learning rate's are recomputed against it from step {done * job.batch:,} on."
            )
        run_folder.rewind(folder, job.config, last)

    on_first(write)
    return last
