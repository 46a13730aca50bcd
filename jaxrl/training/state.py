"""The state of a run, and its result."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.flatten_util import ravel_pytree

from jaxrl.agents.learner import Learner
from jaxrl.core.protocols import AgentLike, Env
from jaxrl.core.records import PerEnv, Transition, find, is_per_env
from jaxrl.core.types import Metrics
from jaxrl.ops.parallel import psum

QUANTITIES = ("observation", "reward", "loss", "parameter")


class Divergence(struct.PyTreeNode):
    """When a run first held a NaN or an infinity, and in which of `QUANTITIES`; -1 if never."""

    iteration: jax.Array
    quantity: jax.Array

    @classmethod
    def none(cls) -> Self:
        """All finite so far."""
        return cls(jnp.int32(-1), jnp.int32(-1))

    def check(
        self, iteration: jax.Array, rollout: Transition, metrics: Metrics, state: object
    ) -> Self:
        """This record after one more iteration. Causes are examined before their effects."""
        shared = [x for x in jax.tree.leaves(state, is_per_env) if not is_per_env(x)]
        losses = [x for name, x in metrics.items() if "loss" in name]
        # Optimisers may keep an infinity on purpose, as line searches do.
        weights = [learner.params for learner in find(Learner, state)] or shared
        flat = ravel_pytree(_floats(weights))[0]  # one reduction in place of one for each layer
        parts = ((rollout.obs, rollout.next_obs), rollout.reward, losses, flat)
        bad = jnp.stack([~_finite(part) for part in parts])
        bad = psum(bad.astype(jnp.int32)) > 0
        first = bad.any() & (self.iteration < 0)
        return type(self)(
            jnp.where(first, iteration, self.iteration),
            jnp.where(first, bad.argmax().astype(jnp.int32), self.quantity),
        )

    def describe(self) -> str | None:
        """One concrete run's divergence in words, or None."""
        if self.iteration < 0:
            return None
        name = QUANTITIES[int(self.quantity)]
        return f"The first NaN or infinity was in the {name} at iteration {int(self.iteration)}."


def _floats(tree: object) -> list[jax.Array]:
    return [x for x in jax.tree.leaves(tree) if jnp.issubdtype(jnp.result_type(x), jnp.floating)]


def _finite(tree: object) -> jax.Array:
    return jnp.all(jnp.array([jnp.isfinite(x).all() for x in _floats(tree)], bool))


class Best(struct.PyTreeNode):
    """The policy with the highest `eval_return` so far. Before the first, `score` is -infinity."""

    policy: Any
    score: jax.Array

    def against(self, policy: object, score: jax.Array) -> Self:
        """The better of the two. Of equals the later is kept, and a NaN never is."""
        better = score >= self.score
        return jax.tree.map(
            lambda old, new: jnp.where(better, new, old), self, type(self)(policy, score)
        )


class TrainState(struct.PyTreeNode):
    """All that the next iteration depends on. Its keys derive from `key` and `iteration`.

    Attributes:
        agent: The agent's own state.
        envs: The environments' states and observations.
        episodes: Their unfinished episodes.
        iteration: How many iterations are done, of `iterations`.
        host_replay: NumPy arrays, for an agent whose replay is in host memory.
        best: For a run with `eval_every`.
    """

    agent: Any
    envs: PerEnv
    episodes: PerEnv
    key: jax.Array
    iteration: jax.Array
    iterations: jax.Array
    divergence: Divergence
    host_replay: Any = None
    best: Best | None = None


@dataclasses.dataclass(frozen=True, repr=False)
class Origin:
    """What a run was given, and `fit`'s clock, for findings and reports.

    `jit`, `tree.map` and pickle drop them, so that they are no part of a run's structure.
    """

    agent: AgentLike | None = None
    env: Env | None = None
    seconds: np.ndarray | None = None
    eval_env: Env | None = None
    had_start: bool = False

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()


jax.tree_util.register_dataclass(Origin, [], [], drop_fields=list(vars(Origin())))


class Run(struct.PyTreeNode):
    """The result of training.

    Attributes:
        metrics: For each name, one row per iteration.
        steps: The environment steps taken, summed over environments: whole iterations.
        best_policy: With `eval_every`, the policy that had the highest "eval_return".
    """

    policy: Any
    state: TrainState
    metrics: Metrics
    steps: int = struct.field(pytree_node=False)
    origin: Origin = struct.field(default_factory=Origin, repr=False)
    best_policy: Any = None

    @property
    def diverged(self) -> jax.Array:
        """Whether anything turned non-finite. `state.divergence` says what and when."""
        return self.state.divergence.iteration >= 0
