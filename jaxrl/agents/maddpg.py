"""Multi-agent deep deterministic policy gradient (Lowe et al., 2017). With one agent it is DDPG."""

import jax
import jax.numpy as jnp

from jaxrl.agents.actor_critic import ActorCritic
from jaxrl.agents.learner import Learner, Terms
from jaxrl.agents.off_policy import ActorCriticState, OffPolicy
from jaxrl.core.config import number
from jaxrl.core.records import Transition
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics, Scalar
from jaxrl.models.critics import QFunction
from jaxrl.models.heads import SATURATED, CategoricalHead, DeterministicHead, EpsilonGreedyHead
from jaxrl.models.policy import Policy
from jaxrl.ops.distributions import Categorical, Distribution


class MADDPG(OffPolicy[ActorCriticState], ActorCritic[ActorCriticState]):
    """Actors that see their own observations, and critics that see all observations and actions.

    By default a cooperative team shares one critic of its mean reward and one actor's weights, and
    targets sum three rewards. The paper has `critic="per_agent", team_reward="own",
    shared_actors=False, n_step=1`. In any form, all agents learn from one minibatch at once.
    """

    actor_lr: float = 2e-3
    critic_lr: float = 3e-3
    critic_hidden: tuple[int, ...] = (128, 128)
    activation: str = "relu"
    tau: float = number(0.02, "How far the targets move to the networks at each update.", high=1)
    action_noise: float = number(
        0.2, "Exploration: a standard deviation as a share of a Box's range, or else epsilon."
    )
    output_penalty: float = number(1e-3, "The cost of squared outputs before tanh or softmax.")

    def init(self, key: jax.Array, spec: EnvSpec) -> ActorCriticState:
        """Untrained actors and critics, each with a target. `policy` sets the head's noise."""
        actor_key, critic_key = jax.random.split(key)
        head = DeterministicHead(log_std=jnp.float32(0)) if spec.continuous else CategoricalHead()
        actor, critic = (
            self.new_policy(actor_key, spec, head),
            self.new_q_function(critic_key, spec),
        )
        optimizers = self.optimizers()
        return ActorCriticState(
            Learner.create(actor, optimizers["actor"], target=True),
            Learner.create(critic, optimizers["critic"], target=True),
            replay=self.new_replay(spec),
            noise=self.new_noise(key, spec),
        )

    def policy(self, state: ActorCriticState) -> Policy:
        """The actors. Given a key, they add `action_noise` to a Box, or sample their softmax."""
        actor = state.actor.model
        if not actor.spec.continuous:
            return actor
        std = 2 * jnp.asarray(self.action_noise, jnp.float32)  # [-1, 1] is 2 wide
        return actor.replace(head=DeterministicHead(jnp.log(std)))

    def exploration(self, state: ActorCriticState) -> Policy:
        """`policy`, with random choices, unlike the paper: a critic learns only of those tried."""
        policy, head = self.policy(state), EpsilonGreedyHead(self.action_noise, temperature=1.0)
        return policy if policy.spec.continuous else policy.replace(head=head)

    def learn(
        self, state: ActorCriticState, batch: Transition, key: jax.Array, progress: Scalar = 0.0
    ) -> tuple[ActorCriticState, Metrics]:
        """One step for the critics, then the actors, then the targets (the paper's algorithm 1).

            y      = r + gamma * Q'(x', mu'(o'))                                (equation 6)
            critic : minimise (Q(x, a) - y)^2
            actor i: maximise Q(x, a_1, ..., mu_i(o_i), ..., a_N)               (equation 5)

        Each reads its own part of `obs`: a critic x, and actor i o_i. `batch.reward` sums up to
        `n_step` rewards, and `batch.discount` is gamma to that power, or 0 after a termination.
        Each loss is averaged over the batch and the critics.

        Args:
            state: As `init` makes it.
            batch: `[batch, (agent), ...]` steps, from any replay; see `as_batch`.
            key: For Gumbel samples and dropout.
            progress: From 0 to 1; it anneals the learning rates.

        Returns:
            The next state, and metrics.
        """
        state, batch = state.prepare(self.as_batch(state, batch))  # normalised
        obs, next_obs, optimizers = batch.obs, batch.next_obs, self.optimizers(progress)

        next_action = greedy_action(state.actor.target(next_obs))
        y = batch.reward + batch.discount * state.critic.target(next_obs, next_action)

        def critic_loss(critic: QFunction) -> tuple[jax.Array, Terms]:
            q = critic(obs, batch.action)
            return (q - y) ** 2, critic.statistics(q, y, batch)

        critic, critic_metrics = state.critic.step(
            critic_loss, optimizers["critic"], key, batch.alive, "critic"
        )

        def actor_loss(actor: Policy) -> tuple[jax.Array, Terms]:
            outputs = actor.forward(obs).outputs
            action = differentiable_action(actor.from_outputs(outputs, obs.mask), key)
            # Agent i's critic takes its fresh action, and the others' as they were replayed.
            q = critic.model(obs, action, others=batch.action)
            # Not in the paper, but in its code: this keeps tanh and softmax from saturating.
            size = critic.model.mean_over_actions(outputs**2, obs)
            saturation = critic.model.mean_over_actions(1.0 * (abs(outputs) > SATURATED), obs)
            return -q + self.output_penalty * size, {"saturation": saturation}

        actor, actor_metrics = state.actor.step(
            actor_loss, optimizers["actor"], key, batch.alive, "actor"
        )

        actor, critic = actor.update_target(self.tau), critic.update_target(self.tau)
        return state.replace(actor=actor, critic=critic), critic_metrics | actor_metrics


def greedy_action(distribution: Distribution) -> jax.Array:
    """mu(o) as a critic takes it: within [-1, 1], or its likeliest choice, one-hot."""
    mode = distribution.mode()
    return distribution.one_hot(mode) if isinstance(distribution, Categorical) else mode


def differentiable_action(distribution: Distribution, key: jax.Array) -> jax.Array:
    """mu(o), or for discrete actions a straight-through Gumbel-softmax sample (Jang et al., 2017).

    Unlike in the paper, it is moved part of the way to a random choice. The critic's slope at one
    choice can point away from a better one; its mean slope on the way is the true difference.
    """
    if not isinstance(distribution, Categorical):
        return distribution.mode()
    own_key, other_key, share_key = jax.random.split(key, 3)
    shape, dtype = distribution.logits.shape, jnp.float32
    noisy = distribution.replace(
        logits=distribution.logits + jax.random.gumbel(own_key, shape, dtype)
    )
    hard, soft = noisy.one_hot(noisy.mode()), jnp.exp(noisy.log_probs())
    other = noisy.one_hot(distribution.uniform(jax.random.gumbel(other_key, shape, dtype)))
    share = jax.random.uniform(share_key, (*shape[:-1], 1), dtype)
    return hard + share * (other - hard) + (soft - jax.lax.stop_gradient(soft))
