"""Sorting the interchangeable things that an observation lists, so that order tells nothing."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.spec import EnvSpec


def sort_sets(spec: EnvSpec, value: jax.Array) -> jax.Array:
    """An observation's value, with each of the spec's sets sorted nearest first."""
    if not spec.sets:
        return value
    x, parts, end = value.reshape(-1, value.shape[-1]).T, [], 0  # batch last, to vectorise over it
    for start, count, width in spec.sets:
        parts.append(x[end:start])
        end = start + count * width
        parts.append(
            _nearest_first(x[start:end].reshape(count, width, -1)).reshape(end - start, -1)
        )
    return jnp.concatenate([*parts, x[end:]]).T.reshape(value.shape)


def _nearest_first(offsets: jax.Array) -> jax.Array:
    """Sort `[thing, coordinate, batch]` by ranks: for a few things, far faster than a real sort."""
    count, size = len(offsets), jnp.square(offsets.astype(jnp.float32)).sum(1)
    earlier = np.tri(count, k=-1, dtype=bool)[..., None]
    rank = jnp.where(earlier, size[None] <= size[:, None], size[None] < size[:, None]).sum(1)

    def place(done: jax.Array, thing: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        rank, offset = thing
        return jnp.where(
            rank[None, None] == np.arange(count)[:, None, None], offset[None], done
        ), None

    return jax.lax.scan(place, offsets, (rank, offsets), unroll=count <= 4)[0]
