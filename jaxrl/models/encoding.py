"""Observations as a network takes them, and its samples as an environment takes them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.records import as_observation
from jaxrl.core.spaces import ArraySpace, Box, Space, map_space
from jaxrl.core.spec import EnvSpec
from jaxrl.ops.distributions import one_hot
from jaxrl.ops.moments import Moments


def _is_image(space: Box) -> bool:
    return bool(space.bounded.all()) and (len(space.shape) >= 3 or space.dtype == np.uint8)


def _flat(space: ArraySpace, x: jax.Array) -> jax.Array:
    """`x` with the space's own axes folded into one."""
    return x.reshape(*x.shape[: x.ndim - len(space.shape)], int(np.prod(space.shape)))


def example(space: Space, batch: tuple[int, ...]) -> Any:
    """A batch of zeros from `space`."""
    return map_space(lambda part: jnp.zeros((*batch, *part.shape), part.dtype), space)


def arranged(spec: EnvSpec, obs: Any) -> Any:
    """An observation's value, with each of the spec's sets sorted nearest first."""
    value = as_observation(obs).value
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
    rank = jnp.where(earlier, size <= size[:, None], size < size[:, None]).sum(1)

    def place(done: jax.Array, thing: Any) -> tuple[jax.Array, None]:
        return jnp.where(thing[0] == np.arange(count)[:, None, None], thing[1], done), None

    return jax.lax.scan(place, offsets, (rank, offsets), unroll=count <= 4)[0]


def start_moments(space: Space, team: tuple[int, ...], enabled: bool) -> Any:
    """Running moments for each array of `space` that takes them, and None for the others."""

    def start(part: ArraySpace) -> Moments | None:
        measured = enabled and isinstance(part, Box) and not _is_image(part)
        return Moments.start((*team, *part.shape)) if measured else None

    return map_space(start, space)


def add_moments(space: Space, moments: Any, obs: Any, alive: Any, axis_name: str | None) -> Any:
    """`moments` after a batch of observations, of which only present agents' count."""

    def add(part: ArraySpace, moments: Moments | None, x: jax.Array) -> Moments | None:
        where = None if alive is None else alive.reshape(alive.shape + (1,) * len(part.shape))
        return None if moments is None else moments.add(x, where, axis_name)

    return map_space(add, space, moments, obs)


def encode(space: Space, moments: Any, obs: Any) -> Any:
    """Floats for a torso: discrete entries one-hot, images scaled, the rest by their moments."""

    def one(part: ArraySpace, moments: Moments | None, x: jax.Array) -> jax.Array:
        if not isinstance(part, Box):
            return one_hot(_flat(part, x - part.start), part.sizes)
        x = x.astype(jnp.float32)
        if _is_image(part):
            return x / float(max(-part.low.min(), part.high.max(), 1))
        x = x if moments is None else moments.normalize(x)
        return x if part.shape else x[..., None]

    return map_space(one, space, moments, obs)


def _centre_and_radius(box: Box) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.where(box.bounded, box.low, -1), np.where(box.bounded, box.high, 1)
    return (high + low) / 2, (high - low) / 2


def to_action(spec: EnvSpec, sample: jax.Array) -> jax.Array:
    """A flat sample as an action. [-1, 1] is stretched over a Box's bounds, and clipped to them."""
    shape = (*sample.shape[:-1], *spec.action.shape)
    if not isinstance(spec.action, Box):
        return sample.reshape(shape) + spec.action.start
    box = spec.action_box
    centre, radius = _centre_and_radius(box)
    return jnp.clip(centre + radius * sample, box.low, box.high).reshape(shape)


def from_action(spec: EnvSpec, action: jax.Array) -> jax.Array:
    """An action as a critic takes it: flat, and one-hot or with its bounds at -1 and 1."""
    if not isinstance(spec.action, Box):
        return one_hot(_flat(spec.action, action - spec.action.start), spec.choices)
    centre, radius = _centre_and_radius(spec.action_box)
    return (_flat(spec.action, action) - centre) / np.where(radius > 0, radius, np.inf)
