"""What a program may set and a library may not: JAX's global settings, and signal handlers."""

import argparse
import contextlib
import math
import os
import signal
import socket
from collections.abc import Iterator

import jax
import psutil

from jaxrl.cli.cache import use_cache
from jaxrl.core.errors import InputError
from jaxrl.core.memory import cgroup_settings
from jaxrl.envs.registry import HOST_PREFIXES
from jaxrl.experiments.processes import largest

_WAIT_MS = 300_000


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


def cores() -> int:
    """How many this process may use, within a container's or a Slurm job's quota."""
    process = psutil.Process()
    count = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    version_1 = (cgroup_settings("cpu,cpuacct", f"cpu.cfs_{x}_us") for x in ("quota", "period"))
    limits = [*map(str.split, cgroup_settings("", "cpu.max")), *zip(*version_1, strict=True)]
    shares = [int(quota) / int(period) for quota, period in limits if quota.isdigit()]
    return math.ceil(min([count, *shares]))


def _join_cluster(args: argparse.Namespace) -> bool:
    manual = args.coordinator, args.processes, args.process_id
    # Otherwise JAX takes SIGTERM for itself, and ignores it.
    jax.config.update("jax_enable_preemption_service", False)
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
    _share_gpus(args.process_id, args.processes)
    return True


def _share_gpus(process: int, processes: int) -> None:
    """Give each of the processes that see the same GPUs one of them, as JAX does under Slurm."""
    from jax._src.distributed import global_state  # the public collectives would open every GPU

    chosen = [os.environ.get(f"{maker}_VISIBLE_DEVICES") for maker in ("CUDA", "HIP", "ROCR")]
    client, seen = global_state.client, f"{socket.gethostname()} {chosen}"
    assert client is not None
    client.key_value_set(f"jaxrl/gpus/{process}", seen)
    views = [client.blocking_key_value_get(f"jaxrl/gpus/{i}", _WAIT_MS) for i in range(processes)]
    for setting in ("jax_cuda_visible_devices", "jax_rocm_visible_devices"):
        if views.count(seen) > 1 and jax.config.values[setting] == "all":
            jax.config.update(setting, str(views[:process].count(seen)))


def exit_status(received: list[int]) -> int:
    """That of a command which a signal to any of its processes has stopped."""
    return 128 + largest(max(received, default=0))[0]


@contextlib.contextmanager
def signals() -> Iterator[list[int]]:
    """Collect the first Ctrl-C or SIGTERM in a list. A second ends the program as usual."""
    received: list[int] = []
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def note(number: int, _: object) -> None:
        received.append(number)
        restore()
        os.write(2, b"\nSaving a checkpoint, then stopping. Press Ctrl-C again to stop now.\n")

    for number in usual:
        signal.signal(number, note)
    try:
        yield received
    finally:
        restore()
