"""Training with side effects: progress, a run folder, and checkpoints to resume from."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path

import jax

from jaxrl.core.checks import as_count
from jaxrl.core.errors import InputError, JaxrlError
from jaxrl.core.protocols import AgentLike, Env
from jaxrl.core.types import PathLike, Rows, Seed
from jaxrl.experiments import chunks
from jaxrl.experiments.job import Job, same_shards
from jaxrl.experiments.processes import on_first, together
from jaxrl.experiments.progress import following
from jaxrl.experiments.recorder import Recorder
from jaxrl.experiments.sweeps import resume_sweep
from jaxrl.experiments.table import without_clocks
from jaxrl.storage import checkpoints, files, run_folder
from jaxrl.storage.config_file import read_config, require
from jaxrl.storage.history import CHECKPOINTS, METRICS, read_history
from jaxrl.storage.policies import POLICY
from jaxrl.training.driver import result
from jaxrl.training.evaluator import Evaluator
from jaxrl.training.grid import Grid, Settings
from jaxrl.training.sharding import MeshLike
from jaxrl.training.state import QUANTITIES, Origin, Run, TrainState
from jaxrl.training.sweep_result import Sweep
from jaxrl.training.warm_start import Start

_log = logging.getLogger("jaxrl")


class DivergenceError(JaxrlError):
    """Training met a NaN or an infinity. `run` is the run as it ended, with its metrics."""

    run: Run


def fit(
    agent: AgentLike,
    env: Env,
    key: Seed,
    *,
    steps: int,
    out: PathLike | None = None,
    mesh: MeshLike = None,
    checkpoint_every: float | None = None,
    tensorboard: bool = False,
    on_metrics: chunks.OnMetrics | None = None,
    progress: bool = True,
    stop: Callable[[], bool] | None = None,
    eval_every: int | None = None,
    eval_env: Env | None = None,
    eval_episodes: int | None = None,
    start: Start | None = None,
) -> Run:
    """`train`'s loop, run in chunks with logging between. It raises `DivergenceError` on a NaN.

    Args:
        agent: As in `train`, like `env`, `key`, `steps`, `mesh`, `start` and those of evaluation.
        out: A new folder for config.json, metrics.csv, policy/, best/ and checkpoints/.
        checkpoint_every: Seconds between checkpoints. None is a minute, or more if they are slow.
        tensorboard: Whether to write TensorBoard events to `out` too.
        on_metrics: Called with each iteration's metrics, "iteration", "steps" and "seconds".
        progress: Whether to show progress on standard error.
        stop: Asked between chunks. If it returns True, `fit` saves and returns the run so far.

    Returns:
        The run, as `train` returns it.
    """
    watchers = chunks.Watchers(on_metrics, progress, stop)
    evaluator = Evaluator.of(env, eval_every, eval_env, eval_episodes)
    job = Job.checked(agent, env, key, steps, mesh, checkpoint_every, tensorboard, evaluator, start)
    if out is None:
        if tensorboard or checkpoint_every is not None:
            raise InputError("tensorboard and checkpoint_every need a folder: pass out.")
        return _run(job, None, None, watchers)
    folder = files.as_path("out", out)
    with contextlib.ExitStack() as stack:
        created = run_folder.created(folder, "run", job.config, job.carried)
        on_first(lambda: stack.enter_context(created))
        return _run(job, folder, None, watchers)


def resume(
    path: PathLike,
    *,
    steps: int | None = None,
    agent: AgentLike | type | None = None,
    env: Env | None = None,
    eval_env: Env | None = None,
    grid: Grid | None = None,
    settings: Settings | None = None,
    mesh: MeshLike = None,
    on_metrics: chunks.OnMetrics | None = None,
    progress: bool = True,
    stop: Callable[[], bool] | None = None,
) -> Run | Sweep:
    """Finish the run in `path` from its last intact checkpoint, or from its start if it has none.

    If `path` holds a sweep, finish that likewise, and return the whole `Sweep`.

    Args:
        steps: A new total. Schedules are recomputed against it.
        agent: The run's agent, needed only if it has code of your own. If that code is only its
            class, the class will do. Likewise `env` and `eval_env`, as instances.
        grid: A sweep's grid, needed only if it has code of your own. Likewise `settings`.
        mesh: The devices to use, as many as the run had. None takes the first.
        on_metrics: As in `fit`, like `progress` and `stop`.

    Returns:
        The `Run` or the `Sweep`.
    """
    watchers = chunks.Watchers(on_metrics, progress, stop)
    folder = files.as_path("path", path)
    read_config(folder, "run", "sweep")  # before a lock is put among someone's files
    with contextlib.ExitStack() as stack:
        on_first(lambda: stack.enter_context(run_folder.held(folder)))
        config = read_config(folder, "run", "sweep")
        if config["kind"] == "sweep":
            _refuse(folder, "sweep", steps=steps, mesh=mesh, on_metrics=on_metrics)
            return resume_sweep(folder, config, agent, env, eval_env, grid, settings, watchers)
        _refuse(folder, "run", grid=grid, settings=settings)
        require(folder, config, "steps")
        wanted = config if steps is None else config | {"steps": as_count("steps", steps)}
        code = agent, env
        job = together(
            lambda: Job.stored(folder, wanted, *code, same_shards(config, mesh), eval_env)
        )
        if (last := _rewind(folder, job, config)) is None:
            arrays = together(lambda: run_folder.read_start(folder, config))
            job = dataclasses.replace(job, carried=arrays)
        return _run(job, folder, last, watchers)


def load_run(
    path: PathLike, *, agent: AgentLike | type | None = None, env: Env | None = None
) -> Run:
    """The run in `path` as of its last intact checkpoint. `agent` and `env` are as in `resume`.

    Returns:
        The `Run`, with its metrics so far.
    """
    folder = files.as_path("path", path)
    config = read_config(folder, "run")
    job = Job.stored(folder, config | {"tensorboard": False, "eval_env": None}, agent, env)
    if (last := checkpoints.latest(folder, job.template)) is None:
        raise InputError(f"The run in {folder} has no checkpoint yet. Resume it first.")
    state = chunks.restored(job, last)
    state = jax.device_put(state.replace(host_replay=None)).replace(host_replay=state.host_replay)
    return _result(job, state, last.rows)


def _result(job: Job, state: TrainState, rows: Rows) -> Run:
    driver, evaluator = job.driver, job.driver.evaluator
    origin = Origin(
        seconds=rows["seconds"],
        eval_env=evaluator.env if evaluator else None,
        had_start=job.config["start"],
    )
    metrics = without_clocks(rows)
    return result(driver.agent, driver.env, state, metrics, int(state.iteration), origin)


def _run(
    job: Job, folder: Path | None, earlier: checkpoints.Checkpoint | None, watchers: chunks.Watchers
) -> Run:
    done, team = earlier.iterations if earlier else 0, bool(job.config["agents"])
    recorder = Recorder(folder, job, done) if folder else None
    with following(watchers.progress, done * job.batch, job.iterations * job.batch, team) as shown:
        state, rows = chunks.run(job, recorder, earlier, watchers, shown.add if shown else None)
        run = _result(job, state, rows)
        if not run.diverged:
            return run
        divergence = jax.device_get(state.divergence)
        message = f"Training diverged. {divergence.describe()}"
        if recorder:
            quantity, iteration = QUANTITIES[int(divergence.quantity)], int(divergence.iteration)
            recorder.diverged({"quantity": quantity, "iteration": iteration, "message": message})
            kept = f"The checkpoint at {recorder.saved * job.batch:,} steps is kept."
            message += f" {kept if recorder.saved else 'No checkpoint had been made yet.'}"
        error = DivergenceError(message)
        error.run = run
        raise error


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
