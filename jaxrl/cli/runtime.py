"""What a program may set and a library may not: JAX's global settings, and signal handlers."""

import argparse
import contextlib
import os
import signal
from collections.abc import Iterator
from typing import Any

import jax
import platformdirs
import psutil

from jaxrl.core.errors import InputError
from jaxrl.envs.registry import HOST_PREFIXES

_CACHE_BYTES = 2**30


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that `start` reads."""
    group = parser.add_argument_group("several machines")
    group.add_argument(
        "--distributed",
        action="store_true",
        help="Join the other processes of a cluster that JAX recognises, such as Slurm's.",
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="Or: process 0's address.")
    group.add_argument("--processes", type=int, metavar="N", help="With it: how many there are.")
    group.add_argument("--process-id", type=int, metavar="I", help="With it: this one, from 0.")


def start(args: argparse.Namespace, env: str, cpu_devices: int = 0) -> None:
    """Prepare JAX to train on `env`, with a CPU device for each core and at least `cpu_devices`."""
    use_cache()
    if env.startswith(HOST_PREFIXES):  # each step waits for its action, so a hand-over only costs
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if _join_cluster(args):
        return
    chosen = "force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.jax_num_cpu_devices < 1:  # type: ignore[attr-defined]
        with contextlib.suppress(RuntimeError):  # `main` was called in a program that uses JAX
            jax.config.update("jax_num_cpu_devices", max(cores(), cpu_devices))


def use_cache() -> None:
    """Keep compiled programs between commands, unless JAX has been told where already."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = platformdirs.user_cache_path("jaxrl") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def cores() -> int:
    """How many this process may use."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def _join_cluster(args: argparse.Namespace) -> bool:
    manual = args.coordinator, args.processes, args.process_id
    if manual == (None, None, None):
        if args.distributed:
            try:
                jax.distributed.initialize()
            except ValueError as error:
                raise InputError(
                    f"--distributed found no cluster ({error}) "
                    "Give --coordinator, --processes and --process-id."
                ) from None
        return args.distributed
    if None in manual or not 0 <= args.process_id < args.processes or ":" not in args.coordinator:
        raise InputError(
            "Give all of --coordinator HOST:PORT, --processes N and --process-id I, with I from 0 "
            f"to N - 1; got {', '.join(map(str, manual))}."
        )
    jax.distributed.initialize(
        *manual, coordinator_bind_address=args.coordinator, cluster_detection_method="deactivate"
    )
    return True


@contextlib.contextmanager
def signals() -> Iterator[list[int]]:
    """Collect the first Ctrl-C or SIGTERM in a list. A second ends the program as usual."""
    received: list[int] = []
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def note(number: int, _: Any) -> None:
        received.append(number)
        restore()
        os.write(2, b"\nSaving a checkpoint, then stopping. Press Ctrl-C again to stop now.\n")

    for number in usual:
        signal.signal(number, note)
    try:
        yield received
    finally:
        restore()
