"""What the training loop asks of an environment and of an agent. No base class is needed."""

from typing import Any, Protocol

import jax

from jaxrl.core.records import Metrics, TimeStep, Transition
from jaxrl.core.spec import EnvSpec


class Env(Protocol):
    """One copy of an environment, as pure functions. The library batches and resets it."""

    @property
    def spec(self) -> EnvSpec:
        """Its spaces and agents."""

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        """The state and observation that start an episode."""

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        """The next state and what the agent gets to see of it. It does not reset."""


def on_host(env: Any) -> bool:
    """Whether `env` is stepped by Python code, and so cannot be traced."""
    return getattr(env, "on_host", False)


class Agent(Protocol):
    """A learning algorithm, as pure functions of a state that it defines."""

    @property
    def num_envs(self) -> int:
        """Parallel copies of the environment."""

    @property
    def rollout_steps(self) -> int:
        """Steps of each copy between two updates."""

    def init(self, key: jax.Array, spec: EnvSpec) -> Any:
        """The state of an untrained agent."""

    def act(self, state: Any, obs: Any, key: jax.Array) -> tuple[Any, jax.Array, Any]:
        """The state, exploring actions for a batch of observations, and extras to record."""

    def update(
        self, state: Any, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> tuple[Any, Metrics]:
        """Learn from a rollout. `progress` is 0 at the first iteration and 1 at the last."""

    def policy(self, state: Any) -> Any:
        """What the agent has learnt: a pytree with `act(obs, key=None, mask=None)`."""
