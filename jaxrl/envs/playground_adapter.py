"""MuJoCo Playground's environments, which have Brax's interface."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxrl.core.errors import InputError, nearest
from jaxrl.envs.brax_adapter import BraxEnv
from jaxrl.envs.extras import import_extra


class PlaygroundEnv(BraxEnv):
    """A Playground environment with a time limit."""

    _MODEL = "_mjx_model"

    @contextlib.contextmanager
    def _simulator(self) -> Iterator[Any]:
        # A GPU would round the physics' products to TF32.
        with jax.default_matmul_precision("highest"), super()._simulator() as env:
            yield env

    def render(self, state: Any) -> np.ndarray:
        return self.env.render([state[0]])[0]


def from_playground(env: Any, *, episode_length: int | None = None) -> PlaygroundEnv:
    """Adapt a Playground environment that has no wrappers, as `registry.load` makes it.

    Args:
        episode_length: The time limit. By default that of its configuration.
    """
    if not hasattr(env, "mjx_model") or type(env.unwrapped) is not type(env):
        raise InputError(
            f"env must be a Playground environment without wrappers; got {type(env).__name__}."
        )
    if (repeat := env._config.get("action_repeat", 1)) != 1:
        raise InputError(
            f"action_repeat must be 1; got {repeat}. To act less often, raise ctrl_dt."
        )
    own = env._config.get("episode_length", 1000)
    return PlaygroundEnv.of(env, own if episode_length is None else episode_length)


def make_playground(name: str, /, **overrides: object) -> PlaygroundEnv:
    """Playground's `name`, with `overrides` of its configuration."""
    suite = import_extra("mujoco_playground", "playground")
    if name not in (known := suite.registry.ALL_ENVS):
        raise InputError(f"Unknown Playground environment {name!r}. {nearest(name, known)}")
    models = suite._src.mjx_env.MENAGERIE_PATH
    if name not in suite.dm_control_suite.ALL_ENVS and not models.exists():
        raise InputError(
            f"{name} needs robot models that Playground downloads, so first run: python -c "
            f"\"import mujoco_playground as p; p.registry.load('{name}')\""
        )
    with jax.ensure_compile_time_eval():
        # Its default is Warp, which is not JAX code.
        env = suite.registry.load(name, config_overrides={"impl": "jax"} | overrides)
    return from_playground(env)
