"""The records that environments, collectors and agents exchange."""

from typing import Any

import jax
from flax import struct

Metrics = dict[str, jax.Array]


class Observation(struct.PyTreeNode):
    """An observation with more attached. A bare array or dict does wherever nothing is.

    Attributes:
        value: What the policy sees: an element of the observation space, per agent in a team.
        mask: True for each allowed discrete action. MultiDiscrete entries are concatenated.
        state: What only the critic sees: an element of `spec.state`, with no agent axis.
        alive: Which agents of a team are present. The library fills it in.
    """

    value: Any
    mask: Any = None
    state: Any = None
    alive: Any = None


def as_observation(obs: Any) -> Observation:
    """`obs` as an `Observation`, whether or not it came as one."""
    return obs if isinstance(obs, Observation) else Observation(obs)


class TimeStep(struct.PyTreeNode):
    """What one step of an environment returns. `obs` is the true successor, never a reset."""

    obs: Any
    reward: Any
    terminated: Any
    truncated: Any = False


class Transition(struct.PyTreeNode):
    """Steps of experience. In a rollout every array is `[time, env, (agent), ...]`.

    `next_obs` is the true successor of `obs`, also at an episode's end. `extras` is what the
    agent's `act` returned beside the action.
    """

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    truncated: Any
    extras: Any = None


class PerEnv(struct.PyTreeNode):
    """Marks the part of a state that belongs to single environments, along `axis`.

    A sharded run splits these parts over its devices, and replicates the rest.
    """

    value: Any
    axis: int = struct.field(pytree_node=False, default=0)


def is_per_env(node: Any) -> bool:
    """For `is_leaf`: stop at each `PerEnv`."""
    return isinstance(node, PerEnv)
