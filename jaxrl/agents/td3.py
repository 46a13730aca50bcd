"""Twin delayed DDPG (Fujimoto et al., 2018). On a team it is MATD3 (Ackermann et al., 2019)."""

import jax
import jax.numpy as jnp

from jaxrl.agents.actor_critic import ActorCritic
from jaxrl.agents.learner import Learner, Terms
from jaxrl.agents.off_policy import ActorCriticState, OffPolicy, only_if
from jaxrl.core.config import count, number
from jaxrl.core.errors import InputError
from jaxrl.core.records import Transition
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics, Scalar
from jaxrl.models.critics import QFunction, smaller
from jaxrl.models.heads import SATURATED, DeterministicHead
from jaxrl.models.policy import Policy


class TD3(OffPolicy[ActorCriticState], ActorCritic[ActorCriticState]):
    """A deterministic actor with twin critics, smoothed targets, and fewer steps than they take.

    On a team the critics see all observations and actions, as MADDPG's do. Noises are shares of the
    action's range. The defaults suit short runs. The paper's settings are

        TD3(actor_hidden=(400, 300), critic_hidden=(400, 300), actor_lr=1e-3, critic_lr=1e-3,
            anneal_to=1, gamma=0.99, tau=0.005, batch_size=100, update_every=1, n_step=1,
            action_noise=0.05, output_penalty=0, max_grad_norm=None,
            normalize_observations=False, normalize_rewards=False)
    """

    num_envs: int = 8
    rollout_steps: int = 25
    update_every: float = 2
    warmup_steps: int = 1_000
    actor_lr: float = 2e-3
    critic_lr: float = 3e-3
    anneal_to: float = 0.1
    critic_hidden: tuple[int, ...] = (128, 128)
    activation: str = "relu"
    tau: float = number(0.04, "How far the targets move at each of the actor's steps.", high=1)
    policy_delay: int = count(2, "The critics' steps for each of the actor's.")
    action_noise: float = number(0.1, "Exploration's standard deviation, as a share of the range.")
    target_noise: float = number(0.1, "That of the noise in a target's action, in the same unit.")
    target_noise_clip: float = number(0.25, "The most of that noise, in the same unit.")
    output_penalty: float = number(1e-3, "The cost of squared outputs before tanh.")

    @property
    def period(self) -> int:
        return self.policy_delay

    def check(self, spec: EnvSpec) -> None:
        """Refuse discrete actions, and settings that cannot apply."""
        if not spec.continuous:
            raise InputError(f"TD3 needs a Box of actions; got {spec.action}. Use DQN or PPO.")
        super().check(spec)

    def init(self, key: jax.Array, spec: EnvSpec) -> ActorCriticState:
        """An untrained actor and two untrained critics, each with a target."""
        actor_key, critic_key = jax.random.split(key)
        actor = self.new_policy(actor_key, spec, DeterministicHead(log_std=jnp.float32(0)))
        critics, optimizers = self.new_q_function(critic_key, spec, ensemble=2), self.optimizers()
        return ActorCriticState(
            Learner.create(actor, optimizers["actor"], target=True),
            Learner.create(critics, optimizers["critic"], target=True),
            replay=self.new_replay(spec),
            noise=self.new_noise(key, spec),
        )

    def policy(self, state: ActorCriticState) -> Policy:
        """The actor. Given a key, it adds `action_noise`."""
        std = 2 * jnp.asarray(self.action_noise, jnp.float32)  # [-1, 1] is 2 wide
        return state.actor.model.replace(head=DeterministicHead(jnp.log(std)))

    def learn(
        self, state: ActorCriticState, batch: Transition, key: jax.Array, progress: Scalar = 0.0
    ) -> tuple[ActorCriticState, Metrics]:
        """One step for the critics, and at times for the actor and the targets (algorithm 1).

            a'     = clip(mu'(s') + clip(noise, -c, c), -1, 1)
            y      = r + gamma * min_k Q'_k(s', a')                             (equation 15)
            twin k : minimise (Q_k(s, a) - y)^2
            actor  : maximise Q_1(s, mu(s)), at every `policy_delay`-th step

        `batch.reward` sums up to `n_step` rewards, and `batch.discount` is gamma to that power, or
        0 after a termination. The paper's sigma and c are twice our settings.

        Args:
            state: As `init` makes it.
            batch: `[batch, (agent), ...]` steps, from any replay; see `as_batch`.
            key: For the targets' noise, and dropout.
            progress: From 0 to 1; it anneals the learning rates.

        Returns:
            The next state, and metrics. The actor's are 0 where it took no step, and otherwise
            multiplied by `policy_delay`, so that their mean over steps is right.
        """
        state, batch = state.prepare(self.as_batch(state, batch))  # normalised
        obs, next_obs, optimizers = batch.obs, batch.next_obs, self.optimizers(progress)
        noise_key, key = jax.random.split(key)

        next_action = state.actor.target(next_obs).mode()
        noise = self.target_noise * jax.random.normal(noise_key, next_action.shape, jnp.float32)
        noise = 2 * jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        next_q = smaller(state.critic.target(next_obs, jnp.clip(next_action + noise, -1, 1)))
        y = batch.reward + batch.discount * next_q

        def critic_loss(critics: QFunction) -> tuple[jax.Array, Terms]:
            q = critics(obs, batch.action)
            return (q - y[None]) ** 2, critics.statistics(q, y, batch)

        phase = state.critic.count % self.policy_delay if batch.phase is None else batch.phase
        critic, critic_metrics = state.critic.step(
            critic_loss, optimizers["critic"], key, batch.alive, "critic"
        )

        def actor_loss(actor: Policy) -> tuple[jax.Array, Terms]:
            outputs = actor.forward(obs).outputs
            # With a critic each, agent i's takes the others' actions as they were replayed.
            q = critic.model.member(0)(obs, jnp.tanh(outputs), others=batch.action)
            # Not in the paper: this keeps tanh from saturating.
            size = critic.model.mean_over_actions(outputs**2, obs)
            saturation = critic.model.mean_over_actions(1.0 * (abs(outputs) > SATURATED), obs)
            return -q + self.output_penalty * size, {"saturation": saturation}

        def delayed(state: ActorCriticState) -> tuple[ActorCriticState, Metrics]:
            actor, metrics = state.actor.step(
                actor_loss, optimizers["actor"], key, batch.alive, "actor"
            )
            moved = {
                "actor": actor.update_target(self.tau),
                "critic": critic.update_target(self.tau),
            }
            return state.replace(**moved), {n: self.policy_delay * x for n, x in metrics.items()}

        state, actor_metrics = only_if(phase == 0, delayed, state.replace(critic=critic))
        return state, critic_metrics | actor_metrics
