"""The records that environments, collectors and agents exchange."""

from collections.abc import Callable, Mapping
from typing import Any, Self, TypeGuard

import jax
from flax import struct

from jaxrl.core.types import Array, Nested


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


type Obs = Observation | Nested
"""An observation, with or without more attached."""


def as_observation(obs: Obs) -> Observation:
    """`obs` as an `Observation`, whether or not it came as one."""
    return obs if isinstance(obs, Observation) else Observation(obs)


class TimeStep(struct.PyTreeNode):
    """What one step of an environment returns. `obs` is the true successor, never a reset.

    `info` is a dict of numbers, such as `{"is_success": won}`, or of one for each agent. Their
    values at episodes' ends are logged, as "info/is_success".
    """

    obs: Any
    reward: Any
    terminated: Any
    truncated: Any = False
    info: Any = None


class Transition(struct.PyTreeNode):
    """Steps of experience. In a rollout every array is `[time, env, (agent), ...]`.

    `next_obs` is the true successor of `obs`, also at an episode's end. `extras` is what the
    agent's `act` returned beside the action, and `info` what a device environment reported.
    """

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    truncated: Any
    extras: Any = None
    info: Any = None


class Batch(Transition):
    """Steps to learn from, `[batch, (agent), ...]`. The observations are `Observation`s.

    Attributes:
        discount: The weight of the value of `next_obs`: gamma to the power of the rewards summed
            in `reward`, or 0 after a termination.
        alive: Which agents were present, or None if all were.
        counted: Whether the steps are in the agent's running statistics already.
        phase: The count of gradient steps so far modulo `OffPolicy.period`, if it is known before
            the program runs.
    """

    discount: Any = None
    alive: Any = None
    counted: bool = struct.field(pytree_node=False, default=False)
    phase: int | None = struct.field(pytree_node=False, default=None)

    @classmethod
    def of(cls, steps: Transition, gamma: Array) -> Self:
        """`steps`, whose next values have the weights `gamma`, `[batch]`, unless they terminate."""
        gamma = gamma.reshape(gamma.shape + (1,) * (steps.reward.ndim - gamma.ndim))
        return cls(**vars(steps), discount=gamma * ~steps.terminated, alive=steps.obs.alive)


class PerEnv(struct.PyTreeNode):
    """Marks the part of a state that belongs to single environments, along `axis`.

    A sharded run splits these parts over its devices, and replicates the rest.
    """

    value: Any
    axis: int = struct.field(pytree_node=False, default=0)


def is_per_env(node: object) -> TypeGuard[PerEnv]:
    """For `is_leaf`: stop at each `PerEnv`."""
    return isinstance(node, PerEnv)


def find[Node](kind: type[Node], tree: object) -> list[Node]:
    """The outermost nodes of a `kind` in `tree`."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def map_nodes[Node, Tree](fn: Callable[[Node], object], kind: type[Node], tree: Tree) -> Tree:
    """`tree` with `fn` applied to the outermost nodes of a `kind`."""
    return jax.tree.map(
        lambda node: fn(node) if isinstance(node, kind) else node,
        tree,
        is_leaf=lambda node: isinstance(node, kind),
    )


def by_path(tree: object) -> dict[str, Any]:
    """The leaves of `tree`, by names such as `.params['head']['bias']`."""
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def with_leaves[Tree](tree: Tree, changes: Mapping[int, object]) -> Tree:
    """`tree` with the leaves at some places replaced."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [changes.get(i, leaf) for i, leaf in enumerate(leaves)])
