"""What an actor and a critic make of a rollout, and of its minibatches."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.agents.agent import Carries
from jaxrl.core.records import Obs, Transition, as_observation
from jaxrl.core.types import Array, Metrics, Nested, Params, Scalar
from jaxrl.models.critics import ValueFunction
from jaxrl.models.network import Output
from jaxrl.models.policy import Policy
from jaxrl.models.recurrent import Carry
from jaxrl.ops import rows
from jaxrl.ops.distributions import Distribution
from jaxrl.ops.minibatch import merge_leading, split_leading
from jaxrl.ops.moments import mean_and_variance
from jaxrl.ops.normalize import normalize_advantages
from jaxrl.ops.parallel import shard_axis
from jaxrl.ops.returns import gae
from jaxrl.ops.statistics import advantage_statistics

type Estimator = Callable[..., tuple[jax.Array, jax.Array]]


class Inputs(NamedTuple):
    """A flat batch of observations as the networks take it.

    Attributes:
        critic: None if the critic reads the actor's features.
        carries: For recurrent networks, what comes before the steps, which are then time-major.
    """

    actor: Nested
    critic: Nested | None
    mask: Array | None
    carries: Carries | None = None

    @classmethod
    def of(cls, actor: Policy, critic: ValueFunction, obs: Obs) -> Self:
        """`[batch, ...]` observations, encoded."""
        own = None if critic.reads_features else critic.encoder(obs)
        return cls(actor.encoder(obs), own, as_observation(obs).mask)


class Minibatch(struct.PyTreeNode):
    """What was recorded for a minibatch of steps, each `[batch, (agent), ...]`.

    Attributes:
        sample: The action as the distribution drew it: flat, and before scaling and clipping.
        log_prob: Its log-probability then.
        value: The critic's value then.
        advantage: The advantage, normalised.
        target: The critic's target.
        alive: Which agents were present, or None if all were.
        transition: The steps themselves. Parts that the loss does not read cost nothing.
        inputs: What `Prediction.of` takes.
    """

    sample: jax.Array
    log_prob: jax.Array
    value: jax.Array
    advantage: jax.Array
    target: jax.Array
    alive: jax.Array | None = None
    transition: Transition | None = None
    inputs: Any = None


class Prediction(struct.PyTreeNode):
    """What the networks now say of a minibatch.

    Attributes:
        distribution: The policy's, for each step.
        value: The critic's, `[batch, (agent)]`.
        actor_features: The outputs of the actor's torso; likewise `critic_features`.
        params: The parameters, by "actor" and "critic".
    """

    distribution: Distribution
    value: jax.Array
    actor_features: jax.Array | None = None
    critic_features: jax.Array | None = None
    params: Params | None = None

    @classmethod
    def of(cls, actor: Policy, critic: ValueFunction, inputs: Inputs) -> Self:
        """Run both networks on a `Minibatch`'s `inputs`."""
        acted, valued = _forward(actor, critic, inputs)
        distribution = actor.from_outputs(acted.outputs, inputs.mask)
        params = {"actor": actor.params, "critic": critic.params}
        return cls(
            distribution, critic.values(valued.outputs), acted.features, valued.features, params
        )


def _forward(actor: Policy, critic: ValueFunction, inputs: Inputs) -> tuple[Output, Output]:
    """XLA drops the actor's share if it is unused."""
    actor_carry = critic_carry = None
    if carries := inputs.carries:
        actor_carry, critic_carry = (Carry(state, carries.reset) for state in carries[:2])
    acted = actor.apply(inputs.actor, actor_carry)
    own = acted.features if inputs.critic is None else inputs.critic
    return acted, critic.apply(own, critic_carry)


@dataclasses.dataclass(frozen=True)
class Assessment:
    """A rollout as the networks that collected it see it. Arrays are `[time, env, (agent), ...]`.

    Attributes:
        distribution: The policy's at each step, and `sample` what it drew.
        value: The critic's at each step, and `next_value` that of the step's true successor.
        independent: Whether each agent has its own rewards and weights, and so its own scales.
        critic_state: A recurrent critic's state after the rollout, or None.
    """

    rollout: Transition
    distribution: Distribution
    sample: jax.Array
    value: jax.Array
    next_value: jax.Array
    inputs: Inputs
    independent: bool
    critic_state: jax.Array | None

    @classmethod
    def of(
        cls,
        actor: Policy,
        critic: ValueFunction,
        rollout: Transition,
        carries: Carries | None,
        parts: int,
    ) -> Self:
        """Computed in `parts`, where time may be cut, to need no more memory than a minibatch."""
        steps, shape = merge_leading(rollout), rollout.reward.shape[:2]
        inputs = Inputs.of(actor, critic, steps.obs)

        def assess(part: tuple[Inputs, Obs]) -> tuple[tuple[jax.Array, ...], jax.Array | None]:
            acted, valued = _forward(actor, critic, part[0]._replace(carries=carries))
            # Each successor follows on its own step, and starts no episode.
            after = carries and Carries(acted.state, valued.state, jnp.zeros_like(carries.reset))
            successors = Inputs.of(actor, critic, part[1])._replace(carries=after)
            later = _forward(actor, critic, successors)[1]
            last = None if valued.state is None else valued.state[-shape[1] :]
            return (
                critic.values(valued.outputs),
                critic.values(later.outputs),
                acted.outputs,
            ), last

        split = split_leading((inputs, steps.next_obs), (1 if carries else parts, -1))
        results, last = merge_leading(
            rows.scan_batches(lambda _, x: (None, assess(x)), None, split)[1]
        )
        value, next_value, outputs = split_leading(results, shape)
        # Less precise products round by the batch's size, and the first ratio must still be 1.
        outputs = rollout.extras["outputs"] if actor.network.is_exact else outputs
        return cls(
            rollout,
            actor.from_outputs(outputs, as_observation(rollout.obs).mask),
            rollout.extras["sample"],
            critic.fill(value, rollout.obs),
            critic.fill(next_value, rollout.next_obs),
            inputs._replace(carries=carries),
            is_independent(actor, critic),
            last,
        )

    @property
    def alive(self) -> jax.Array | None:
        """Which agents were present, or None if all were."""
        return as_observation(self.rollout.obs).alive

    def bind(self, estimator: Estimator, **settings: Scalar) -> Estimator:
        """`estimator` with `settings`, and with `entropy` and `rollout` if it takes those."""
        takes = inspect.signature(estimator).parameters
        more = {"rollout": self.rollout} if "rollout" in takes else {}
        entropy = {"entropy": self.distribution.entropy()} if "entropy" in takes else {}
        return partial(estimator, **settings, **more, **entropy)

    def normalize(self, advantage: jax.Array, mode: str, min_std: Scalar) -> jax.Array:
        """`normalize_advantages` over the rollout, and for each agent if they are independent."""

        def one(x: jax.Array, where: jax.Array | None) -> jax.Array:
            how = {"where": where, "axis_name": shard_axis()}
            return normalize_advantages(x, mode=mode, min_std=min_std, **how)  # type: ignore[arg-type]

        return (jax.vmap(one, 2, 2) if self.independent else one)(advantage, self.alive)

    def statistics(
        self, estimator: Estimator, gamma: Scalar, advantage: jax.Array, batch: Minibatch
    ) -> Metrics:
        """What to log of the raw `advantage` that a bound `estimator` gave, and of `batch`."""
        reward, value, alive = self.rollout.reward, self.value, self.alive
        if getattr(estimator, "func", None) is not gae:
            # It may rescale rewards, which one-step episodes reveal.
            zeros, ends = jnp.zeros_like(value), jnp.ones_like(value, bool)
            reward = estimator(reward, zeros, zeros, ends, ends)[0]
        arrays = reward, value, self.next_value, self.rollout.terminated, self.rollout.truncated
        metrics = advantage_statistics(
            *arrays, advantage, batch.advantage, gamma=gamma, where=alive
        )
        _, missed = mean_and_variance(batch.target - value, alive)
        _, variance = mean_and_variance(batch.target, alive)
        explained = (variance > 0) * (1 - missed / jnp.where(variance > 0, variance, 1))
        return metrics | {"explained_variance": explained}


def is_independent(actor: Policy, critic: ValueFunction) -> bool:
    """Whether a team's agents share neither rewards nor weights."""
    return bool(actor.spec.agents) and not (critic.team_reward or actor.network.shared)
