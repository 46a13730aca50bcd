"""The backward recurrence under every estimator: `y[t] = offset[t] + decay[t] * y[t + 1]`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.ops.platforms import per_platform

SCHEDULES = ("auto", "sequential", "blocked")
_BLOCK, _LONG = 4, 2**15


class Steps(NamedTuple):
    """Affine maps from a later value to an earlier one, with time on the first axis.

    `cut` drops the later value by selection, since a zero decay would let a NaN through.
    `decay` may be a scalar.
    """

    offset: jax.Array
    decay: jax.Array
    cut: jax.Array

    def apply(self, later: jax.Array) -> jax.Array:
        """The earlier value."""
        return self.offset + jnp.where(self.cut, 0, self.decay * later)

    def before(self, later: "Steps") -> "Steps":
        """The one map that spans these steps and the `later` ones."""
        return Steps(self.apply(later.offset), self.decay * later.decay, self.cut | later.cut)


def solve(steps: Steps, schedule: str) -> jax.Array:
    """Every `y[t]`, where `y` is zero beyond the last step."""
    if schedule != "auto":
        return _sequential(steps) if schedule == "sequential" else _blocked(steps)
    return per_platform(steps, cpu=_on_cpu, accelerator=_blocked)


def solve_window(steps: Steps, n: int, beyond: jax.Array) -> jax.Array:
    """Each `y[t]` from at most `n` steps, with `beyond[u]` standing for the value after step `u`.

    A bounded window needs no scan: log2(n) doublings of the maps cover it. The last step must cut.
    """
    steps = steps._replace(decay=jnp.broadcast_to(steps.decay, steps.offset.shape))

    def ahead(tree: Any, by: int) -> Any:  # what wraps around lies beyond a cut
        return jax.tree.map(lambda x: jnp.roll(x, -by, axis=0), tree)

    total, span = steps, 1
    for bit in f"{n:b}"[1:]:
        total, span = total.before(ahead(total, span)), 2 * span
        if bit == "1":
            total, span = total.before(ahead(steps, span)), span + 1
    return total.apply(ahead(beyond, n - 1))


def _on_cpu(steps: Steps) -> jax.Array:
    length, *batch = steps.offset.shape
    if length >= _LONG and math.prod(batch) == 1:  # each step waits for the last, so halve them
        return _in_blocks(steps, 2, _sequential)
    return _sequential(steps)


def _scanned(steps: Steps, unroll: bool = False) -> jax.Array:
    def body(later: jax.Array, row: Steps) -> tuple[jax.Array, jax.Array]:
        y = (row if steps.decay.ndim else row._replace(decay=steps.decay)).apply(later)
        return y, y

    rows = steps if steps.decay.ndim else steps._replace(decay=None)  # type: ignore[arg-type]
    return lax.scan(body, jnp.zeros_like(steps.offset[0]), rows, reverse=True, unroll=unroll)[1]


def _sequential(steps: Steps) -> jax.Array:
    """One row at a time, in place, which spares the CPU a pass to clear an output buffer."""
    length = len(steps.offset)
    if steps.offset.ndim == 1:  # usually under vmap, which would transpose the buffer
        return _scanned(steps)

    def body(carry: Any, _: None) -> tuple[Any, None]:
        t, later, rows = carry  # t is unsigned, so no code is emitted to wrap it
        step = jax.tree.map(lambda x: x[t] if x.ndim else x, steps._replace(offset=rows))
        y = step.apply(later)
        return (t - 1, y, lax.dynamic_update_index_in_dim(rows, y, t, 0)), None

    start = (jnp.uint32(length - 1), jnp.zeros_like(steps.offset[0]), steps.offset)
    return lax.scan(body, start, length=length, reverse=True)[0][2]


def _blocked(steps: Steps) -> jax.Array:
    """On an accelerator each trip of a scan launches kernels; this takes O(log T) launches."""
    if len(steps.offset) <= _BLOCK:
        return _scanned(steps, unroll=True)
    return _in_blocks(steps, _BLOCK, _blocked)


def _in_blocks(steps: Steps, size: int, solve: Callable[[Steps], jax.Array]) -> jax.Array:
    """Merge blocks of time into single steps, `solve` those, then fill all blocks at once."""
    length, *batch = steps.offset.shape
    blocks = -(-length // size)
    padding = [(0, blocks * size - length)] + [(0, 0)] * len(batch)

    def column(x: jax.Array, i: int) -> jax.Array:
        return jnp.pad(x, padding).reshape(blocks, size, *batch)[:, i] if x.ndim else x

    columns = [jax.tree.map(partial(column, i=i), steps) for i in reversed(range(size))]
    merged = columns[0]
    for step in columns[1:]:
        merged = step.before(merged)
    ys = [jnp.pad(solve(merged)[1:], [(0, 1), *padding[1:]])]
    for step in columns:
        ys.append(step.apply(ys[-1]))
    return jnp.stack(ys[:0:-1], axis=1).reshape(blocks * size, *batch)[:length]
