"""Refusing a run that cannot fit, before anything is compiled or allocated."""

import math
from typing import Any

import jax
import psutil

from jaxrl.core.errors import InputError


def nbytes(tree: Any) -> int:
    """The size of a tree of arrays or of their shapes."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def device_memory() -> int:
    """The bytes that the default device can hold."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", host_memory())


def host_memory() -> int:
    """The bytes that this machine can hold."""
    return psutil.virtual_memory().total


def check_fits(parts: dict[str, tuple[int, str]], limit: int) -> None:
    """Refuse `{part: (bytes, what to do about it)}` if together they pass `limit`."""
    total = sum(size for size, _ in parts.values())
    if total > limit:
        name, (size, advice) = max(parts.items(), key=lambda part: part[1])
        raise InputError(
            f"The {name} would take {size / 2**30:,.1f} GiB and the whole run "
            f"{total / 2**30:,.1f} GiB, but there is {limit / 2**30:,.1f} GiB of memory. {advice}"
        )
