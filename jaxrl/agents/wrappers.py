"""Agents that hold another."""

import dataclasses
import inspect
from typing import Any

import jax

from jaxrl.agents.agent import Agent
from jaxrl.core.errors import InputError
from jaxrl.core.protocols import AgentLike
from jaxrl.core.records import Obs, Transition
from jaxrl.core.spec import EnvSpec
from jaxrl.core.static import Static, as_pytree
from jaxrl.core.types import Metrics, Scalar
from jaxrl.models.policy import Policy
from jaxrl.ops.parallel import shard_axis

_LEAST = ("num_envs", "rollout_steps", "init", "act", "update", "policy")


class Wrapper[Inner, Own](Agent[tuple[Inner, Own]]):
    """Base of an agent that has another as a setting, and takes its sizes, actions and policy.

    The state is a pair: the held agent's, and the wrapper's own. A subclass writes `init` and
    `update`. On a mesh, its own state must follow the rules in `batch_rows`.
    """

    @property
    def inner(self) -> Agent[Inner]:
        """The agent that it holds."""
        held = [getattr(self, field.name) for field in dataclasses.fields(self)]
        if len(agents := [x for x in held if isinstance(x, Agent)]) != 1:
            raise InputError(f"A Wrapper must have one Agent as a setting; got {len(agents)}.")
        return agents[0]

    @property
    def num_envs(self) -> int:
        return self.inner.num_envs

    @property
    def rollout_steps(self) -> int:
        return self.inner.rollout_steps

    @property
    def batch_rows(self) -> int | None:
        return self.inner.batch_rows

    def check(self, spec: EnvSpec) -> None:
        self.inner.check(spec)

    def staggers(self, spec: EnvSpec) -> bool | None:
        return self.inner.staggers(spec)

    def check_shardable(self, shards: int) -> None:
        self.inner.check_shardable(shards)

    def act(
        self, state: tuple[Inner, Own], obs: Obs, key: jax.Array
    ) -> tuple[tuple[Inner, Own], jax.Array, Any]:
        inner, action, extras = self.inner.act(state[0], obs, key)
        return (inner, state[1]), action, extras

    def forget(self, state: tuple[Inner, Own], ended: jax.Array) -> tuple[Inner, Own]:
        return self.inner.forget(state[0], ended), super().forget(state, ended)[1]

    def policy(self, state: tuple[Inner, Own]) -> Policy:
        return self.inner.policy(state[0])


class Adapter[State](Agent[State]):
    """Makes an `Agent` of any object with its two sizes and four methods."""

    given: Any = dataclasses.field(metadata={"kind": "held"})

    @property
    def num_envs(self) -> int:
        return self.given.num_envs

    @property
    def rollout_steps(self) -> int:
        return self.given.rollout_steps

    def check_shardable(self, shards: int) -> None:
        if "axis_name" not in inspect.signature(self.given.update).parameters:
            raise InputError(
                "To use a mesh, the agent's update must take `axis_name` and average its "
                "gradients with jax.lax.pmean over it."
            )
        if self.num_envs % shards:
            raise InputError(
                f"num_envs must be a multiple of the mesh's {shards} devices; got {self.num_envs}."
            )

    def check(self, spec: EnvSpec) -> None:
        getattr(self.given, "check", super().check)(spec)

    def forget(self, state: State, ended: jax.Array) -> State:
        return getattr(self.given, "forget", super().forget)(state, ended)

    def init(self, key: jax.Array, spec: EnvSpec) -> State:
        return self.given.init(key, spec)

    def act(self, state: State, obs: Obs, key: jax.Array) -> tuple[State, jax.Array, Any]:
        return self.given.act(state, obs, key)

    def update(
        self, state: State, rollout: Transition, key: jax.Array, progress: Scalar
    ) -> tuple[State, Metrics]:
        sharded = {"axis_name": shard_axis()} if shard_axis() else {}
        return self.given.update(state, rollout, key, progress, **sharded)

    def policy(self, state: State) -> Policy:
        return self.given.policy(state)


def as_agent(agent: AgentLike) -> Agent:
    """`agent`, checked, as an `Agent` that can be passed to a compiled function."""
    if isinstance(agent, type) or not all(hasattr(agent, name) for name in _LEAST):
        raise InputError(
            f"agent must be an instance such as jaxrl.PPO(), with {', '.join(_LEAST)}; "
            f"got {agent!r}."
        )
    return agent if isinstance(agent, Agent) else Adapter(given=as_pytree(agent))


def as_given(agent: Agent) -> AgentLike:
    """What `as_agent` was given."""
    given = agent.given if isinstance(agent, Adapter) else agent
    return given.wrapped if isinstance(given, Static) else given
