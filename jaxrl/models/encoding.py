"""Observations as a network takes them, and its samples as an environment takes them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.records import as_observation
from jaxrl.core.spaces import ArraySpace, Box, Space, map_space
from jaxrl.core.spec import EnvSpec
from jaxrl.models.images import has_image
from jaxrl.ops.distributions import one_hot
from jaxrl.ops.running import Divisor, Moments, Range, Statistics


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
    rank = jnp.where(earlier, size[None] <= size[:, None], size[None] < size[:, None]).sum(1)

    def place(done: jax.Array, thing: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        rank, offset = thing
        return jnp.where(
            rank[None, None] == np.arange(count)[:, None, None], offset[None], done
        ), None

    return jax.lax.scan(place, offsets, (rank, offsets), unroll=count <= 4)[0]


def start_moments(space: Space, team: tuple[int, ...], enabled: bool) -> Any:
    """For each array of `space`, the statistics that will normalise it, or None.

    With an empty `team`, all agents' observations go into the same statistics.
    """

    def start(part: ArraySpace) -> Statistics | None:
        if not isinstance(part, Box):
            return None
        image = has_image(part) and part.bounded.all()
        if not enabled:
            return Divisor(largest_bound(part)) if image or part.dtype == np.uint8 else None
        if image and largest_bound(part) <= 255:  # pixels, or a grid of small codes
            return Range.start(float(part.low.min()), float(part.high.max()))
        return Moments.start((*team, *part.shape))

    return map_space(start, space)


def largest_bound(box: Box) -> float:
    """The largest magnitude in `box`, or 1 if that is less."""
    return float(np.abs([box.low, box.high]).max(initial=1))


def add_moments(space: Space, moments: Any, obs: Any, alive: Any, axis_name: str | None) -> Any:
    """`moments` after a batch of observations, of which only present agents' count."""

    def add(part: ArraySpace, own: Statistics | None, x: jax.Array) -> Statistics | None:
        where = None if alive is None else alive.reshape(alive.shape + (1,) * len(part.shape))
        return None if own is None else own.add(x, where, axis_name)

    return map_space(add, space, moments, obs)


def encode(space: Space, moments: Any, obs: Any) -> Any:
    """Floats for a torso: discrete entries one-hot, and the rest by their statistics."""

    def one(part: ArraySpace, own: Statistics | None, x: jax.Array) -> jax.Array:
        if not isinstance(part, Box):
            return one_hot(_flat(part, x - jnp.broadcast_to(part.start, x.shape)), part.sizes)
        x = x.astype(jnp.float32)
        x = x if own is None else own.normalize(x)
        return x if part.shape else x[..., None]

    return map_space(one, space, moments, obs)


def _centre_and_radius(box: Box) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.where(box.bounded, box.low, -1), np.where(box.bounded, box.high, 1)
    return (high + low) / 2, (high - low) / 2


def first_mean(box: Box) -> np.ndarray:
    """Where an untrained actor aims: at 0, or 1 inside a lone bound that leaves less room."""
    return np.where(box.bounded, 0, np.clip(0, box.low + 1, box.high - 1))


def to_action(spec: EnvSpec, sample: jax.Array) -> jax.Array:
    """A flat sample as an action. [-1, 1] is stretched over a Box's bounds, and clipped to them."""
    shape = (*sample.shape[:-1], *spec.action.shape)
    if not isinstance(spec.action, Box):
        return sample.reshape(shape) + jnp.broadcast_to(spec.action.start, shape)
    box = spec.action_box
    centre, radius, low, high = (
        jnp.broadcast_to(x, sample.shape) for x in (*_centre_and_radius(box), box.low, box.high)
    )
    return jnp.clip(centre + radius * sample, low, high).reshape(shape)


def from_action(spec: EnvSpec, action: jax.Array) -> jax.Array:
    """An action as a critic takes it: flat, and one-hot or with its bounds at -1 and 1."""
    if not isinstance(spec.action, Box):
        return encode(spec.action, None, action)
    flat, (centre, radius) = _flat(spec.action, action), _centre_and_radius(spec.action_box)
    inverse = 1 / np.where(radius > 0, radius, np.inf)
    return (flat - jnp.broadcast_to(centre, flat.shape)) * jnp.broadcast_to(inverse, flat.shape)
