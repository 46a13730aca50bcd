"""What the training loop asks of an environment, and the least that it asks of an agent."""

from typing import Any, Protocol

import jax

from jaxrl.core.records import Obs, TimeStep, Transition
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics


class Env[State](Protocol):
    """One environment, as pure functions. The library batches and resets it."""

    @property
    def spec(self) -> EnvSpec:
        """Its spaces and agents."""

    def reset(self, key: jax.Array) -> tuple[State, Obs]:
        """The state and observation that start an episode."""

    def step(self, key: jax.Array, state: State, action: jax.Array) -> tuple[State, TimeStep]:
        """The next state and what the agent gets to see of it. It does not reset."""


def on_host(env: object) -> bool:
    """Whether `env` is stepped by Python code, and so cannot be traced."""
    return getattr(env, "on_host", False)


class AgentLike[State](Protocol):
    """Two sizes and four pure methods, as `Agent` describes them. No base class is needed."""

    @property
    def num_envs(self) -> int: ...
    @property
    def rollout_steps(self) -> int: ...
    def init(self, key: jax.Array, spec: EnvSpec) -> State: ...
    def act(self, state: State, obs: Obs, key: jax.Array) -> tuple[State, jax.Array, Any]: ...
    def update(
        self, state: State, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> tuple[State, Metrics]: ...
    def policy(self, state: State) -> Any: ...
