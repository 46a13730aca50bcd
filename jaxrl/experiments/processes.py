"""Keeping the processes of a distributed run in step. With one process, these do nothing."""

from collections.abc import Callable

import jax
import numpy as np

from jaxrl.core.errors import JaxrlError

_IN_ALL = "Every process of the run stops here."


def is_first() -> bool:
    """Whether this is process 0, which alone writes and prints."""
    return jax.process_index() == 0


def largest(*values: int) -> list[int]:
    """Each of `values` at its largest over the processes, all of which must call this."""
    if jax.process_count() == 1:
        return list(values)
    from jax.experimental.multihost_utils import process_allgather

    return process_allgather(np.array(values, np.int32)).max(0).tolist()


def together[T](action: Callable[[], T]) -> T:
    """`action()`. If it fails in any process it fails in all, so that none is left waiting."""
    try:
        result = action()
    except Exception as error:
        if jax.process_count() > 1:
            largest(1)
            error.add_note(_IN_ALL)
        raise
    if largest(0)[0]:
        elsewhere = JaxrlError("Another process of this run failed; its output says why.")
        elsewhere.add_note(_IN_ALL)
        raise elsewhere
    return result


def raised_in_all(error: BaseException) -> bool:
    """Whether every process stopped where `error` arose, so that they can still act together."""
    return jax.process_count() == 1 or _IN_ALL in getattr(error, "__notes__", ())


def on_first(action: Callable[[], object]) -> None:
    """`action()` in process 0, while the others wait."""
    together(action if is_first() else lambda: None)
