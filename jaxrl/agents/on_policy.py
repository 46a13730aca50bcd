"""Recurrence, reward scaling and epochs of minibatches, for agents that learn from each rollout."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.agents.agent import Agent, Carries
from jaxrl.agents.assessment import Assessment, Inputs, Minibatch, Prediction, is_independent
from jaxrl.agents.learner import Learner
from jaxrl.agents.steps import scan_steps
from jaxrl.core.config import choice, count, number
from jaxrl.core.errors import InputError
from jaxrl.core.records import Obs, PerEnv, Transition, as_observation
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics, Nested
from jaxrl.models.critics import ValueFunction
from jaxrl.models.policy import Policy
from jaxrl.models.recurrent import Carry
from jaxrl.ops.minibatch import merge_leading, split_leading, take
from jaxrl.ops.packing import minibatches
from jaxrl.ops.parallel import pmax
from jaxrl.ops.reward_scale import RewardScale
from jaxrl.ops.rows import loop, reduce
from jaxrl.ops.shuffling import shuffled


class OnPolicyState(struct.PyTreeNode):
    """An actor and a critic, the rewards' scale, and the `Carries` of recurrent networks."""

    actor: Learner[Policy]
    critic: Learner[ValueFunction]
    reward_scale: RewardScale | None
    carries: PerEnv | None

    @classmethod
    def create(
        cls, actor: Learner[Policy], critic: Learner[ValueFunction], envs: int, scaled: bool
    ) -> Self:
        """The first state for `envs` environments. `scaled` says whether rewards are normalised."""
        policy, shape = actor.model, (envs, *actor.model.spec.team_shape)
        scale = RewardScale.start(shape, is_independent(policy, critic.model)) if scaled else None
        states = [model.network.initial_state((envs,)) for model in (policy, critic.model)]
        carries = PerEnv(Carries(states[0], states[1], jnp.ones(envs, bool)))
        return cls(actor, critic, scale, carries if jax.tree.leaves(states) else None)

    def with_carries(self, **changes: jax.Array | None) -> Self:
        """This state with some fields of its `Carries` changed, if it has any."""
        return self.replace(carries=self.carries and PerEnv(self.carries.value._replace(**changes)))

    def update_statistics(self, obs: Obs) -> Self:
        """This state with observations in both networks' running statistics."""
        obs = merge_leading(obs)
        actor, critic = self.actor.update_statistics(obs), self.critic.update_statistics(obs)
        return self.replace(actor=actor, critic=critic)


class OnPolicy(Agent[OnPolicyState]):
    """Base of agents that take a few epochs of gradient steps on each rollout, and then drop it."""

    num_envs: int = count(16, "Parallel environments.")
    rollout_steps: int = count(128, "Steps of each environment in an iteration.")
    gamma: float = number(0.99, "Discount factor.", high=1)
    epochs: int = count(4, "Passes over each rollout.")
    minibatches: int = count(8, "Gradient steps in each pass.")
    stagger: bool | None = choice(
        None,
        "Cut first episodes at even intervals, so that a rollout sees all of an episode's phases. "
        "None: for 256 device environments or more, if a rollout is shorter than the time limit.",
        (None, True, False),
    )

    def staggers(self, spec: EnvSpec) -> bool | None:
        if self.stagger is not None:
            return self.stagger
        return (
            None if self.num_envs >= 256 and self.rollout_steps < (spec.time_limit or 0) else False
        )

    @property
    def batch_rows(self) -> int:
        return self.num_envs * self.rollout_steps // self.minibatches

    def check_minibatches(self, steps: int, envs: int, recurrent: bool) -> None:
        """Refuse a rollout of `[steps, envs]` that `minibatches` does not divide."""
        if steps * envs % self.minibatches:
            raise InputError(
                f"minibatches={self.minibatches} does not divide the batch of {steps * envs} "
                f"({envs} environments x {steps} rollout_steps). Change one of the three."
            )
        if recurrent and envs % self.minibatches:
            raise InputError(
                f"With memory, a minibatch is whole rollouts: minibatches={self.minibatches} must "
                f"divide the {envs} environments."
            )

    def check_shardable(self, shards: int) -> None:
        super().check_shardable(shards)
        try:  # each shard cuts its own rollout into minibatches
            self.replace(num_envs=self.num_envs // shards)
        except InputError as error:
            raise InputError(f"On each of the mesh's {shards} devices: {error}") from None

    def policy(self, state: OnPolicyState) -> Policy:
        """The actor, standing alone."""
        return state.actor.model

    def exploration(self, state: OnPolicyState) -> Policy:
        return state.actor.model

    def value(self, state: OnPolicyState, obs: Obs) -> jax.Array:
        """The critic's values for observations with any batch axes, in the rewards' own units."""
        actor, critic = state.actor.model, state.critic.model
        batch = actor.batch_shape(obs)
        inputs = Inputs.of(actor, critic, merge_leading(obs, len(batch)))
        if critic.reads_features:
            values = Prediction.of(actor, critic, inputs).value
        else:
            values = critic.values(critic.apply(inputs.critic).outputs)  # type: ignore[arg-type]
        values = split_leading(values, batch)
        return values if state.reward_scale is None else state.reward_scale.to_value(values)

    def act_with_noise(
        self, state: OnPolicyState, obs: Obs, noise: Nested
    ) -> tuple[OnPolicyState, jax.Array, Any]:
        """`act`. Its extras are the "sample", the actor's "outputs", and any "carry" before."""
        policy, extras = state.actor.model, {}
        before, _, reset = state.carries.value if state.carries else Carries(None, None, None)
        outputs, _, after = policy.forward(obs, None if before is None else Carry(before, reset))
        sample = policy.from_outputs(outputs, as_observation(obs).mask).from_noise(noise)
        if reset is not None:
            extras = {"carry": before, "reset": reset}
            state = state.with_carries(actor=after, reset=jnp.zeros_like(reset))
        return state, policy.to_action(sample), {"sample": sample, "outputs": outputs, **extras}

    def assess(self, state: OnPolicyState, rollout: Transition) -> tuple[OnPolicyState, Assessment]:
        """Pool a team's rewards, normalise them, and run the networks over `rollout`.

        Returns:
            The state with the rewards in its scale, and the `Assessment`.
        """
        steps, envs = rollout.reward.shape[:2]
        self.check_minibatches(steps, envs, bool(state.carries))
        rollout, carries = state.critic.model.pool(rollout), None
        if state.reward_scale:
            scale = state.reward_scale.update(rollout, self.gamma)
            rollout = rollout.replace(reward=scale.normalize(rollout, self.gamma))
            state = state.replace(reward_scale=scale)
        if state.carries:
            actor_state = take(rollout.extras["carry"], jnp.int32(0))
            reset = rollout.extras["reset"].ravel()
            carries = Carries(actor_state, state.carries.value.critic, reset)
        models = state.actor.model, state.critic.model
        seen = Assessment.of(*models, rollout, carries, self.minibatches)
        return state.with_carries(critic=seen.critic_state), seen

    def run_epochs(
        self,
        learn: Callable[[OnPolicyState, Minibatch], tuple[OnPolicyState, Metrics]],
        state: OnPolicyState,
        seen: Assessment,
        batch: Minibatch,
        key: jax.Array,
        extremes: Mapping[str, str],
        stop: Callable[[Metrics], jax.Array] | None = None,
    ) -> tuple[OnPolicyState, Metrics]:
        """`learn` from shuffled minibatches, `epochs` times over.

        Args:
            learn: One gradient step.
            state: As `assess` returned it, with `seen`.
            batch: `[time, env, ...]` arrays to cut the minibatches from.
            key: For the shuffles.
            extremes: "min" or "max", for the metrics that are not to be averaged.
            stop: If it is true of a step's metrics, that step and all later ones are dropped.

        Returns:
            The state, with the rollout in its running statistics only now, so that each step saw
            the inputs that the actor acted on. Also the metrics, with the count of "updates".
        """
        shape, carries = seen.value.shape[:2], seen.inputs.carries
        steps, reset = merge_leading(seen.rollout), carries and carries.reset
        order = shuffled(key, shape, self.epochs, self.minibatches, keep_time=bool(carries))
        table = seen.inputs._replace(carries=None), reset, merge_leading(batch)
        gather = minibatches(table, order)

        def step(state: OnPolicyState, index: jax.Array) -> tuple[OnPolicyState, Metrics]:
            (inputs, reset, batch), rows = gather(index), order[index]
            if carries:  # the rows begin with the first step of each of their environments
                first = take(carries._replace(reset=None), rows[: shape[1] // self.minibatches])
                inputs = inputs._replace(carries=first._replace(reset=reset))
            return learn(state, batch.replace(transition=take(steps, rows), inputs=inputs))

        updates: int | jax.Array
        if stop is None:
            state, rows = scan_steps(step, state, jnp.arange(len(order), dtype=jnp.uint32))
            tried, updates = None, len(order)
        else:
            attempt = partial(_attempt, step, stop)
            (state, kept), rows, count = loop(
                attempt, (state, jnp.bool_(True)), lambda carry, _: carry[1], len(order)
            )
            tried, updates = jnp.arange(len(order)) < count, count - ~kept

        signs = {name: 1 if how == "max" else -1 for name, how in extremes.items() if name in rows}
        where = None if tried is None else tried[:, None]
        ends = reduce(
            {name: sign * rows.pop(name) for name, sign in signs.items()},
            lambda x: pmax(x.max(0, where=where, initial=-jnp.inf)),
        )
        metrics = reduce(rows, lambda x: x.mean(0, where=where))
        metrics |= {name: sign * ends[name] for name, sign in signs.items()}
        scale = state.reward_scale.divisor.mean() if state.reward_scale else jnp.float32(1)
        metrics |= {"updates": jnp.float32(updates), "reward_scale": scale}
        return state.update_statistics(seen.rollout.obs), metrics


def _attempt[State](
    step: Callable[[State, jax.Array], tuple[State, Metrics]],
    stop: Callable[[Metrics], jax.Array],
    carry: tuple[State, jax.Array],
    index: jax.Array,
) -> tuple[tuple[State, jax.Array], Metrics]:
    stepped, metrics = step(carry[0], index)
    kept = ~stop(metrics)
    return (jax.tree.map(partial(jnp.where, kept), stepped, carry[0]), kept), metrics
