"""Arrays as blocks of rows, so that a large one is saved and loaded without a second copy."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrl.training.sharding import fetch

type Array = jax.Array | np.ndarray

BLOCK_BYTES = 2**24


def starts(x: Array) -> range:
    """The first row of each block of `x`. A small array is one block."""
    if x.ndim == 0 or x.nbytes <= BLOCK_BYTES:
        return range(1)
    return range(0, len(x), max(BLOCK_BYTES // (x.dtype.itemsize * math.prod(x.shape[1:])), 1))


@contextlib.contextmanager
def stream(arrays: Iterable[Array]) -> Iterator[Iterator[np.ndarray]]:
    """The blocks of `arrays`, each fetched when it is asked for.

    Processes that share an array gather its blocks together, so each goes on to the last block,
    even if it does not write them or has failed to.
    """
    blocks = (block for x in arrays for block in _split(x))
    try:
        yield blocks
    finally:
        if jax.process_count() > 1:
            for _ in blocks:
                pass


def join(blocks: Iterator[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The array that was split into `blocks`."""
    whole, start = np.empty(math.prod(shape), dtype), 0
    for block in blocks:
        whole[start : start + block.size] = block.ravel()
        start += block.size
    return whole.reshape(shape)


def join_on_devices(blocks: Iterator[np.ndarray], like: jax.ShapeDtypeStruct) -> jax.Array:
    """As `join`, but straight into device memory, with the sharding of `like`."""
    whole, start = jnp.zeros(like.shape, like.dtype, device=like.sharding), 0
    for block in blocks:
        # Without waiting, every block would be read and queued at once.
        whole = _insert(whole, block, start).block_until_ready()
        start += len(block)
    return whole


@partial(jax.jit, donate_argnames="whole")
def _insert(whole: jax.Array, block: jax.Array, start: jax.Array) -> jax.Array:
    return lax.dynamic_update_slice_in_dim(whole, block, start, 0)


def _split(x: Array) -> Iterator[np.ndarray]:
    if isinstance(x, jax.Array) and x.is_fully_replicated:
        x = x.addressable_data(0)  # no other process need take part
    rows = starts(x)
    if len(rows) == 1:
        yield fetch(x)
        return
    for start in rows:
        size = min(rows.step, len(x) - start)
        if isinstance(x, np.ndarray):
            yield x[start : start + size]
        else:
            yield fetch(lax.dynamic_slice_in_dim(x, start, size))
