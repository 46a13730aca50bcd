"""Pictures of gymnax's tasks. Gymnasium draws the classic ones, which gymnax ported from it."""

import functools
from typing import Any

import gymnasium
import numpy as np
from matplotlib import colormaps

from jaxrl.core.errors import InputError
from jaxrl.envs.pictures import pixels_of

# By gymnax's class: Gymnasium's id, and the fields that make up its state.
_TWINS = {
    "CartPole": ("CartPole-v1", "x x_dot theta theta_dot"),
    "Pendulum": ("Pendulum-v1", "theta theta_dot"),
    "Acrobot": ("Acrobot-v1", "joint_angle1 joint_angle2 velocity_1 velocity_2"),
    "MountainCar": ("MountainCar-v0", "position velocity"),
    "ContinuousMountainCar": ("MountainCarContinuous-v0", "position velocity"),
}
_CELL = 32  # pixels


def picture(env: Any, state: Any, params: Any) -> np.ndarray:
    """`state` as `[row, column, 3]` bytes."""
    while hasattr(state, "env_state"):  # a wrapper's
        state = state.env_state
    for base in type(env).__mro__:
        if base.__name__ in _TWINS and base.__module__.startswith("gymnax."):
            name, fields = _TWINS[base.__name__]
            twin = _twin(name)
            twin.state = np.hstack([getattr(state, field) for field in fields.split()])
            twin.length = float(getattr(params, "length", 0))  # CartPole's pole
            return twin.render()
        if base.__module__.startswith("gymnax.environments.minatar."):
            return _grid(np.asarray(env.get_obs(state)))
    if not hasattr(env, "render"):
        raise InputError(f"{type(env).__name__} has no renderer, so it cannot be drawn.")
    return pixels_of(env.render(state, params)[0])


@functools.cache
def _twin(name: str) -> Any:
    twin = gymnasium.make(name).unwrapped
    twin.reset(seed=0)
    twin.render_mode = "rgb_array"
    return twin


def _grid(channels: np.ndarray) -> np.ndarray:
    """Each cell in the colour of its last channel that is on, or black."""
    count = channels.shape[-1]
    colours = np.vstack([np.zeros(3), colormaps["tab10"](np.arange(count) % 10)[:, :3]])
    cells = (255 * colours[((channels > 0) * np.arange(1, count + 1)).max(-1)]).astype(np.uint8)
    return cells.repeat(_CELL, 0).repeat(_CELL, 1)
