"""A distribution's samples as an environment's actions, and back."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.spaces import Box
from jaxrl.core.spec import EnvSpec
from jaxrl.models.encoding import flat, one_hot_of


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
        return one_hot_of(spec.action, action)
    x, (centre, radius) = flat(spec.action, action), _centre_and_radius(spec.action_box)
    inverse = 1 / np.where(radius > 0, radius, np.inf)
    return (x - jnp.broadcast_to(centre, x.shape)) * jnp.broadcast_to(inverse, x.shape)
