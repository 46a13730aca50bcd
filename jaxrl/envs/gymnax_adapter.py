"""gymnax environments behind our protocol."""

import dataclasses
import sys
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.checks import is_traced
from jaxrl.core.errors import InputError
from jaxrl.core.info import arrays
from jaxrl.core.records import TimeStep
from jaxrl.core.spec import EnvSpec
from jaxrl.core.static import Static
from jaxrl.envs.parameters import replaced
from jaxrl.envs.time_limit import as_time_limit

# The step counter and its limit, as gymnax before 1.0 and Craftax name them.
_CLOCKS = (("time", "max_steps_in_episode"), ("timestep", "max_timesteps"))
_FLAGS = ("discount", "terminated", "truncated", "final_observation")  # no news in an info


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GymnaxEnv:
    """A gymnax environment. Its `params` are leaves, so a new value does not recompile."""

    params: Any
    env: Static = dataclasses.field(metadata={"static": True})
    spec: EnvSpec = dataclasses.field(metadata={"static": True})
    name: str | None = dataclasses.field(default=None, metadata={"static": True})

    def replace(self, **changes: Any) -> Self:
        """A copy with `changes` to its fields. The spec's time limit follows new `params`."""
        new = dataclasses.replace(self, **changes)
        if (limit := _limit(new.params)) is _limit(self.params):
            return new
        spec = dataclasses.replace(new.spec, time_limit=as_time_limit(limit))
        return dataclasses.replace(new, spec=spec)

    def with_parameters(self, **values: object) -> Self:
        """A copy with `values` for some fields of its `params`."""
        return self.replace(params=replaced(self.params, values))

    def render(self, state: Any) -> np.ndarray:
        """A picture of `state`, as `[row, column, 3]` bytes."""
        from jaxrl.envs.gymnax_pictures import picture

        return picture(_innermost(self.env.wrapped), state, self.params)

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        """The state and observation that start an episode."""
        obs, state = self.env.reset(key, self.params)
        return state, obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        """One step. After an episode's last, the state is fit only to be replaced by `reset`'s."""
        # Not imported: a look-alike needs no gymnax, and a real one has loaded it.
        stock = sys.modules.get("gymnax.environments")
        env, arguments = self.env.wrapped, (key, state, action, self.params)
        if stock and getattr(type(env), "step", None) is stock.environment.Environment.step:
            # The stock `step` adds only a reset, which the collector draws more cheaply.
            obs, state, reward, terminated, info = env.step_env(*arguments)
            truncated = env.is_truncated(state, self.params)
        elif len(result := env.step(*arguments)) == 6:
            _, state, reward, terminated, truncated, info = result
            if "final_observation" not in info:
                raise InputError(
                    f"{type(env).__name__}.step must put the observation from before any reset "
                    "in info['final_observation']."
                )
            obs = info["final_observation"]
        else:
            return self._step_with_one_flag(result, arguments)
        if stock and isinstance(_innermost(env), stock.DiscountingChain):
            terminated = terminated | truncated  # its time limit is the task's own end
        return state, TimeStep(obs, reward, terminated, truncated, _reported(info))

    def _step_with_one_flag(self, result: Any, arguments: Any) -> tuple[Any, TimeStep]:
        """Older environments return one `done`, and hide the last observation behind a reset."""
        _, state, reward, _, info = result
        if {"final_observation", "terminated", "truncated"} <= info.keys():
            flags = info["terminated"], info["truncated"]
            return state, TimeStep(info["final_observation"], reward, *flags, _reported(info))
        if not hasattr(type(self.env.wrapped), "step_env"):
            raise InputError(
                f"{type(self.env.wrapped).__name__}.step returns one `done` and has no `step_env`, "
                "so an episode's last observation is lost. Pass the environment without wrappers."
            )
        obs, state, reward, done, info = self.env.step_env(*arguments)
        late = jnp.bool_(False)
        for clock, limit in _CLOCKS:
            if hasattr(state, clock) and hasattr(self.params, limit):
                late |= getattr(state, clock) >= getattr(self.params, limit)
        return state, TimeStep(obs, reward, done & ~late, done & late, _reported(info))


def from_gymnax(env: Any, params: Any = None) -> GymnaxEnv:
    """Adapt a gymnax environment, wrapped or not. `params` defaults to `env.default_params`."""
    if not hasattr(env, "default_params"):
        raise InputError(
            f"env must be a gymnax environment; got {type(env).__name__}. "
            "gymnax.make returns two things: write from_gymnax(*gymnax.make(name))."
        )
    with jax.ensure_compile_time_eval():
        params = known = env.default_params if params is None else params
        if isinstance(params, dict) and not isinstance(env.default_params, dict):
            raise InputError(
                "params must be like env.default_params; got a dict. "
                "Write env.default_params.replace(**changes)."
            )
        if is_traced(params):  # observation bounds only scale images, so the defaults' will do
            known = jax.tree.map(lambda p, d: d if is_traced(p) else p, params, env.default_params)
        action = env.action_space(params)
        if is_traced(list(vars(action).values())):
            raise InputError("params that set the action space cannot be traced. Keep them fixed.")
        limit = as_time_limit(_limit(params))
        spec = EnvSpec(env.observation_space(known), action, time_limit=limit)
        return GymnaxEnv(params, Static(env), spec)


def _innermost(env: Any) -> Any:
    while hasattr(env, "_env"):
        env = env._env
    return env


def _reported(info: object) -> dict[str, jax.Array]:
    return {name: x for name, x in arrays(info).items() if name.partition("/")[0] not in _FLAGS}


def _limit(params: object) -> object:
    return next((getattr(params, name) for _, name in _CLOCKS if hasattr(params, name)), None)
