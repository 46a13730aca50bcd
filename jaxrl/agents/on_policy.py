"""An actor and a critic that learn from each rollout: reward scaling, values and minibatches."""

from collections.abc import Callable, Mapping
from typing import Self

import jax
import jax.numpy as jnp

from jaxrl.agents.agent import Carries
from jaxrl.agents.assessment import Assessment, Inputs, Minibatch, Prediction, is_independent
from jaxrl.agents.epochs import Epochs, RecurrentState
from jaxrl.agents.learner import Learner
from jaxrl.core.records import Obs, PerEnv, Transition
from jaxrl.core.types import Metrics
from jaxrl.models.critics import ValueFunction
from jaxrl.models.policy import Policy
from jaxrl.ops.minibatch import merge_leading, split_leading, take
from jaxrl.ops.reward_scale import RewardScale


class OnPolicyState(RecurrentState):
    """An actor and a critic, the rewards' scale, and the `Carries` of recurrent networks."""

    actor: Learner[Policy]
    critic: Learner[ValueFunction]
    reward_scale: RewardScale | None
    noise: PerEnv | None = None

    @classmethod
    def create(
        cls, actor: Learner[Policy], critic: Learner[ValueFunction], envs: int, scaled: bool
    ) -> Self:
        """The first state for `envs` environments. `scaled` says whether rewards are normalised."""
        policy, shape = actor.model, (envs, *actor.model.spec.team_shape)
        scale = RewardScale.start(shape, is_independent(policy, critic.model)) if scaled else None
        return cls(actor, critic, scale, carries=cls.first_carries(envs, policy, critic.model))

    def update_statistics(self, obs: Obs) -> Self:
        """This state with observations in both networks' running statistics."""
        obs = merge_leading(obs)
        actor, critic = self.actor.update_statistics(obs), self.critic.update_statistics(obs)
        return self.replace(actor=actor, critic=critic)


class OnPolicy(Epochs[OnPolicyState]):
    """Base of agents whose actor and critic take a few epochs of steps on each rollout."""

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
        carries, steps = seen.inputs.carries, merge_leading(seen.rollout)

        def step(
            state: OnPolicyState, taken: tuple, rows: jax.Array
        ) -> tuple[OnPolicyState, Metrics]:
            inputs, reset, batch = taken
            if carries:  # the rows begin with the first step of each of their environments
                first = take(carries._replace(reset=None), rows[: len(rows) // len(seen.value)])
                inputs = inputs._replace(carries=first._replace(reset=reset))
            return learn(state, batch.replace(transition=take(steps, rows), inputs=inputs))

        table = seen.inputs._replace(carries=None), carries and carries.reset, merge_leading(batch)
        state, metrics = self.over_minibatches(
            step, state, table, seen.value.shape[:2], key, extremes, stop
        )
        scale = state.reward_scale.divisor.mean() if state.reward_scale else jnp.float32(1)
        return state.update_statistics(seen.rollout.obs), metrics | {"reward_scale": scale}
