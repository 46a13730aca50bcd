"""A batch spread over worker processes.

A worker is a fresh interpreter that speaks pickle over its standard streams. It neither forks JAX
nor imports it, and does not run the user's script again, as `multiprocessing` would.
"""

import contextlib
import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cloudpickle
import numpy as np

from jaxrl.core.errors import InputError, JaxrlError
from jaxrl.envs.host.batch import Batch, Layout, as_bytes

_PATIENCE = 3.0  # seconds that a worker gets to close its environments
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Workers:
    """Like a `Batch` of `count` environments. Each of `workers` holds `make(its share)`."""

    def __init__(
        self, make: Callable[[int], Batch], layout: Layout, count: int, workers: int
    ) -> None:
        self.frame = np.zeros(count, layout.dtype)
        self._bytes = as_bytes(self.frame)
        self.reports: dict[int, dict[str, float]] = {}
        workers = min(workers, count)
        edges = [count * i // workers for i in range(workers + 1)]
        self._shares = [slice(*pair) for pair in itertools.pairwise(edges)]
        try:
            recipe = cloudpickle.dumps(make)
        except Exception as error:
            raise InputError(
                f"With workers, the function that makes the environment must be picklable: {error}"
            ) from error
        self.processes: list[Any] = []
        command = [sys.executable, "-u", "-c", _PROGRAM, *map(str, sys.path)]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # An environment may use JAX, which would claim most of a GPU's memory in each worker.
        variables = os.environ | {"JAX_PLATFORMS": "cpu"}
        try:
            for _ in self._shares:
                # Detached, it misses Ctrl-C, so the parent can finish an iteration.
                process = subprocess.Popen(command, env=variables, start_new_session=True, **pipes)
                self.processes.append(process)
            self._call("open", [(recipe, share.stop - share.start) for share in self._shares])
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int]) -> None:
        """As `Batch.reset`."""
        self._call("reset", [seeds[share] for share in self._shares])

    def step(self, actions: np.ndarray) -> None:
        """As `Batch.step`."""
        form = actions.dtype.str, actions.shape[1:]  # bytes pickle far faster than arrays
        self._call("step", [(actions[share].tobytes(), *form) for share in self._shares])

    def close(self) -> None:
        """End every worker: by closing its pipes, and then by force."""
        for process in self.processes:
            for pipe in (process.stdin, process.stdout):
                with contextlib.suppress(OSError):
                    pipe.close()
        deadline = time.monotonic() + _PATIENCE
        try:
            for process in self.processes:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(max(deadline - time.monotonic(), 0))
        finally:
            for process in self.processes:
                _kill(process)
            self.processes = []

    def _call(self, method: str, arguments: list[Any]) -> None:
        self.reports = {}
        for process, argument in zip(self.processes, arguments, strict=True):
            with contextlib.suppress(BrokenPipeError):  # reading will tell why
                _send(process.stdin, (method, argument))
        for index, (process, share) in enumerate(zip(self.processes, self._shares, strict=True)):
            try:
                reply = pickle.load(process.stdout)
            except (EOFError, pickle.UnpicklingError):
                reply = None
            if not isinstance(reply, tuple):
                self.close()
                cause = reply or f"died {_fate(process.returncode)}."
                raise JaxrlError(f"Environment worker {index} {cause}")
            frame, reports = reply
            self._bytes[share] = np.frombuffer(frame, np.uint8).reshape(-1, self.frame.itemsize)
            self.reports |= {share.start + row: report for row, report in reports.items()}


def _kill(process: Any) -> None:
    """End a worker, and any simulator that it started."""
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def _fate(code: int) -> str:
    if code >= 0:
        return f"with exit code {code}"
    hint = ", as when memory runs out" if -code == signal.SIGKILL else ""
    return f"from signal {-code} ({signal.strsignal(-code)}){hint}"


def _send(pipe: Any, message: Any) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def serve() -> None:
    """A worker's life: answer each call with the frame and reports, or a failure's text."""
    _leave_stopping_to_parent()
    calls, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what an environment prints must stay out of the replies
    if sys.platform != "win32":  # a forked simulator would hold the pipe open, and hide a death
        os.register_at_fork(after_in_child=replies.close)
    threading.Thread(target=_follow_parent, args=(os.getppid(),), daemon=True).start()
    with contextlib.ExitStack() as stack, contextlib.suppress(EOFError, BrokenPipeError), replies:
        while True:
            method, argument = pickle.load(calls)
            try:
                if method == "open":
                    batch = pickle.loads(argument[0])(argument[1])
                    stack.callback(batch.close)
                elif method == "reset":
                    batch.reset(argument)
                else:
                    batch.step(np.frombuffer(*argument[:2]).reshape(-1, *argument[2]))
                reply: object = batch.frame.tobytes(), batch.reports
            except Exception as error:
                reply = f"raised {type(error).__name__}: {error}\n\n{traceback.format_exc()}"
            _send(replies, reply)


def _leave_stopping_to_parent() -> None:
    """Outlive a scheduler's signals to every process, but let a simulator's process be ended."""
    stops = signal.SIGINT, signal.SIGTERM
    for stop in stops:
        signal.signal(stop, lambda *_: None)  # unlike SIG_IGN, a handler does not survive exec
    if sys.platform == "win32":
        return
    for stop in stops:
        signal.siginterrupt(stop, False)

    def restore() -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        release()

    # It does survive fork. Until it is gone, a signal to the child must wait or it would be lost.
    hold = partial(signal.pthread_sigmask, signal.SIG_BLOCK, stops)
    release = partial(signal.pthread_sigmask, signal.SIG_UNBLOCK, stops)
    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=restore)


def _follow_parent(parent: int) -> None:
    """Exit after the parent, even if stuck in a step, where the closed pipe goes unnoticed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    time.sleep(_PATIENCE)
    os._exit(1)
