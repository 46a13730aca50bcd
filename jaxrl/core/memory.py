"""How much memory there is, and refusing what cannot fit before it is compiled or allocated."""

import math
from pathlib import Path

import jax
import psutil

from jaxrl.core.errors import InputError

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def nbytes(tree: object) -> int:
    """The size of a tree of arrays or of their shapes."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def device_memory() -> int:
    """The bytes that the default device can hold."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or host_memory()


def host_memory() -> int:
    """The bytes that this process may hold: the machine's, or a container's or a Slurm job's."""
    limits = cgroup_settings("", "memory.max") + cgroup_settings("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(int(x) for x in limits if x != "max")])


def cgroup_settings(controller: str, name: str) -> list[str]:
    """The file `name` of this process's cgroup and those above it. Version 2 has no controller."""
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    groups = [Path(path) for _, own, path in (x.split(":", 2) for x in lines) if own == controller]
    places = [place.relative_to("/") for group in groups for place in (group, *group.parents)]
    files = [CGROUPS / controller / place / name for place in places]
    return [file.read_text().strip() for file in files if file.exists()]


def check_fits(parts: dict[str, tuple[int, str]], limit: int) -> None:
    """Refuse `{part: (bytes, what to do about it)}` if together they pass `limit`."""
    total = sum(size for size, _ in parts.values())
    if total > limit:
        name, (size, advice) = max(parts.items(), key=lambda part: part[1])
        raise InputError(
            f"The {name} would take {size / 2**30:,.1f} GiB and the whole run "
            f"{total / 2**30:,.1f} GiB, but there is {limit / 2**30:,.1f} GiB of memory. {advice}"
        )
