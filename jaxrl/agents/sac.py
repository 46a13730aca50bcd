"""Soft actor-critic with a learnt temperature (Haarnoja et al., 2018, arXiv:1812.05905)."""

import math

import jax
import jax.numpy as jnp

from jaxrl.agents.actor_critic import ActorCritic
from jaxrl.agents.learner import Learner, Optimizer, Terms
from jaxrl.agents.off_policy import ActorCriticState, OffPolicy
from jaxrl.core.config import number
from jaxrl.core.errors import InputError
from jaxrl.core.records import Transition
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics, Scalar
from jaxrl.models.critics import QFunction, smaller
from jaxrl.models.heads import TanhGaussianHead
from jaxrl.models.policy import Policy


class SACState(ActorCriticState):
    """An actor, twin critics, and the temperature's logarithm: `[1]`, or `[1, agent]`."""

    log_alpha: Learner[jax.Array]


class SAC(OffPolicy[SACState], ActorCritic[SACState]):
    """A tanh-Gaussian actor that maximises reward plus entropy, with twin critics.

    On a team the critics see all observations and actions, as MADDPG's do. With
    `normalize_rewards`, the temperature is in the critics' units and not the rewards'. The
    defaults suit short runs: the paper has rates of 3e-4, tau = 0.005 and 256-wide layers.
    """

    num_envs: int = 8
    rollout_steps: int = 25
    update_every: float = 2
    n_step: int = 1
    warmup_steps: int = 1_000
    actor_lr: float = 2e-3
    critic_lr: float = 3e-3
    anneal_to: float = 0.1
    max_grad_norm: float | None = None
    critic_hidden: tuple[int, ...] = (128, 128)
    activation: str = "relu"
    tau: float = number(0.02, "How far the target critics move at each update.", high=1)
    alpha_lr: float = number(3e-3, "The temperature's learning rate; 0 keeps it fixed.")
    initial_alpha: float = number(0.1, "The first temperature.", low=1e-12, constant=True)
    target_entropy: float = number(
        -1.0,
        "The entropy to keep, for each entry of an action; log(2) is uniform.",
        low=-1e6,
        high=math.log(2),
    )

    def check(self, spec: EnvSpec) -> None:
        """Refuse discrete actions, and settings that cannot apply."""
        if not spec.continuous:
            raise InputError(f"SAC needs a Box of actions; got {spec.action}. Use DQN or PPO.")
        super().check(spec)

    def init(self, key: jax.Array, spec: EnvSpec) -> SACState:
        """An untrained actor, and two untrained critics with their targets."""
        actor_key, critic_key = jax.random.split(key)
        actor = self.new_policy(actor_key, spec, TanhGaussianHead())
        critics = self.new_q_function(critic_key, spec, ensemble=2)
        log_alpha = jnp.full((1, *critics.agent_shape), jnp.log(self.initial_alpha), jnp.float32)
        optimizers = self.optimizers()
        return SACState(
            Learner.create(actor, optimizers["actor"]),
            Learner.create(critics, optimizers["critic"], target=True),
            Learner.create(log_alpha, Optimizer(self.alpha_lr)),
            replay=self.new_replay(spec),
            noise=self.new_noise(key, spec),
        )

    def policy(self, state: SACState) -> Policy:
        """The actor. Its greedy action is tanh of the Gaussian's mean."""
        return state.actor.model

    def learn(
        self, state: SACState, batch: Transition, key: jax.Array, progress: Scalar = 0.0
    ) -> tuple[SACState, Metrics]:
        """One step for the critics, the actor, the temperature and the targets (algorithm 1).

            y          = r + gamma * (min_k Q'_k(s', a') - alpha * log pi(a' | s')),  a' ~ pi(s')
            twin k     : minimise (Q_k(s, a) - y)^2 / 2                           (equation 5)
            actor      : minimise alpha * log pi(a | s) - min_k Q_k(s, a),  a ~ pi(s)       (9)
            temperature: minimise -alpha * (log pi(a | s) + target entropy)                (18)

        `batch.discount` is gamma, or 0 after a termination. With `n_step` above 1 it is a power of
        gamma, and r is a sum of rewards without their entropy bonuses.

        Args:
            state: As `init` makes it.
            batch: `[batch, (agent), ...]` steps, from any replay; see `as_batch`.
            key: For the actions' samples, and dropout.
            progress: From 0 to 1; it anneals the actor's and the critics' learning rates.

        Returns:
            The next state, and metrics.
        """
        state, batch = state.prepare(self.as_batch(state, batch))  # normalised
        obs, next_obs, optimizers = batch.obs, batch.next_obs, self.optimizers(progress)
        next_key, action_key, key = jax.random.split(key, 3)
        alpha = jnp.exp(state.log_alpha.model)
        # A team's one critic counts all agents' log pi. With a critic each, this changes nothing.
        joint = state.critic.model.sum_over_agents

        next_action, next_log_prob = state.actor(next_obs).sample_and_log_prob(next_key)
        next_q = smaller(state.critic.target(next_obs, next_action))
        y = batch.reward + batch.discount * (next_q - alpha * joint(next_log_prob, next_obs))

        def critic_loss(critics: QFunction) -> tuple[jax.Array, Terms]:
            q = critics(obs, batch.action)
            return 0.5 * (q - y[None]) ** 2, critics.statistics(q, y, batch)

        critic, critic_metrics = state.critic.step(
            critic_loss, optimizers["critic"], key, batch.alive, "critic"
        )

        def actor_loss(actor: Policy) -> tuple[jax.Array, Terms]:
            action, log_prob = actor(obs).sample_and_log_prob(action_key)
            # With a critic each, agent i's takes the others' actions as they were replayed.
            q = smaller(critic.model(obs, action, others=batch.action))
            return alpha * joint(log_prob, obs) - q, {"entropy": -joint(log_prob, obs)}

        actor, actor_metrics = state.actor.step(
            actor_loss, optimizers["actor"], key, batch.alive, "actor"
        )

        def alpha_loss(log_alpha: jax.Array) -> tuple[jax.Array, Terms]:
            policy = state.actor(obs)  # as the actor's loss saw it
            _, log_prob = policy.sample_and_log_prob(action_key)
            target = policy.gaussian.total(self.target_entropy)  # times the action's entries
            return -jnp.exp(log_alpha) * joint(log_prob + target, obs), {"alpha": alpha.mean()}

        log_alpha, alpha_metrics = state.log_alpha.step(
            alpha_loss, Optimizer(self.alpha_lr), key, batch.alive, "alpha"
        )

        state = state.replace(
            actor=actor, critic=critic.update_target(self.tau), log_alpha=log_alpha
        )
        return state, critic_metrics | actor_metrics | alpha_metrics
