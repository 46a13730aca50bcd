"""Keeping the processes of a distributed run in step. With one process, these do nothing."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from jaxrl.core.errors import JaxrlError

T = TypeVar("T")


def is_first() -> bool:
    """Whether this is process 0, which alone writes and prints."""
    return jax.process_index() == 0


def largest(*values: int) -> list[int]:
    """Each of `values` at its largest over the processes, all of which must call this."""
    if jax.process_count() == 1:
        return list(values)
    from jax.experimental.multihost_utils import process_allgather

    return process_allgather(np.array(values, np.int32)).max(0).tolist()


def together(action: Callable[[], T]) -> T:
    """`action()`. If it fails in any process it fails in all, so that none is left waiting."""
    try:
        result = action()
    except Exception:
        largest(1)
        raise
    if largest(0)[0]:
        raise JaxrlError("Another process of this run failed; its output says why.")
    return result


def on_first(action: Callable[[], object]) -> None:
    """`action()` in process 0, while the others wait."""
    together(action if is_first() else lambda: None)
