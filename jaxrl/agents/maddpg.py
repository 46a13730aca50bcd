"""Multi-agent deep deterministic policy gradient (Lowe et al., 2017). With one agent it is DDPG."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxrl.agents.actor_critic import ActorCriticState, Role
from jaxrl.agents.off_policy import OffPolicy
from jaxrl.core.config import choice, number
from jaxrl.core.errors import InputError
from jaxrl.core.records import Metrics, Transition
from jaxrl.core.spec import EnvSpec
from jaxrl.models.critic import ActionCritic, View
from jaxrl.models.encoding import from_action
from jaxrl.models.policy import Policy
from jaxrl.ops.cooperation import filled_in, pooled
from jaxrl.ops.distributions import Categorical, one_hot
from jaxrl.ops.moments import across, mean, root, weighted_by_presence
from jaxrl.ops.replay import Replay
from jaxrl.ops.returns import td_target

_SATURATED = 2.65  # where tanh passes 0.99
_DROWNING = 1e4  # noise this much larger outweighs any logit, but not a mask


class MADDPGState(ActorCriticState):
    """Everything that MADDPG learns and keeps.

    Attributes:
        targets: The target networks' parameters, by role.
        replay: The replay, unless it is in host memory.
        spare_steps: Steps not yet learnt from, if `update_every` does not divide an iteration's.
        started: Whether `learn` has run. Until then, `act` is uniformly random.
    """

    targets: dict[str, Any]
    replay: Replay | None
    spare_steps: jax.Array | None
    started: jax.Array


class MADDPG(OffPolicy):
    """Actors that see their own observations, and critics that see all observations and actions."""

    gamma: float | None = number(  # type: ignore[assignment]
        None, "Discount factor. None: 1 - 5 / the time limit, within [0.8, 0.99].", high=1
    )
    actor_lr: float = 2e-3
    critic_lr: float = 3e-3
    critic_hidden: tuple[int, ...] = (128, 128)
    activation: str = "relu"
    tau: float = number(0.02, "How far the targets move to the networks at each update.", high=1)
    action_noise: float = number(
        0.2, "Exploration: its spread as a share of a Box's range, or the share of random choices."
    )
    output_penalty: float = number(1e-3, "The cost of squared outputs before tanh or softmax.")
    critic: str | None = choice(
        None,
        "One critic for the team, or one for each agent. None: team if known to be cooperative.",
        (None, "team", "per_agent"),
    )

    def init(self, key: jax.Array, spec: EnvSpec) -> MADDPGState:
        """The state of an untrained agent."""
        spec = self._as_seen(spec)
        actor_key, critic_key = jax.random.split(key)
        actor = self._new_actor(actor_key, spec, squash=spec.continuous)
        view = View.create(spec, True, self.normalize_observations, self.image_layout)
        torso, per_agent = self._torso("critic", view.space), self._per_agent(spec)
        critic = ActionCritic.create(critic_key, view, torso, per_agent, self.normalize_rewards)
        if actor.network.memory_size or critic.network.memory_size:
            raise InputError("MADDPG replays single steps, so a torso cannot have memory. Use PPO.")
        params = {"actor": actor.params, "critic": critic.params}
        targets, replay = jax.tree.map(jnp.copy, params), self._new_replay(spec)
        opt_states, started = self._opt_states(params), jnp.bool_(False)
        return MADDPGState(
            actor, critic, opt_states, targets, replay, self._no_spare_steps(), started
        )

    def _per_agent(self, spec: EnvSpec) -> bool:
        if self.critic is None:
            return bool(spec.agents) and not self._pools_rewards(spec)
        return self.critic == "per_agent"

    def _may_pool_rewards(self, spec: EnvSpec) -> bool:
        return super()._may_pool_rewards(spec) or self.critic == "team"

    def check(self, spec: EnvSpec) -> None:
        """Refuse an environment without bounds on its actions, and settings that cannot apply."""
        super().check(spec)
        if spec.continuous and not spec.action_box.bounded.all():
            raise InputError(
                f"MADDPG squashes actions into their bounds, and {spec.action_box} lacks some. "
                "Give the action space finite bounds, or use PPO."
            )
        if not spec.agents:
            self._refuse_changed("critic", "this environment has a single agent")
        if self.critic == "team" and self.team_reward == "own":
            raise InputError("team_reward='own' needs a critic for each agent; got critic='team'.")

    def policy(self, state: MADDPGState) -> Policy:
        """The actors, standing alone. Given a key, they sample their actions."""
        if not state.actor.squash:
            return state.actor
        log_std = jnp.log(2 * jnp.asarray(self.action_noise, jnp.float32))  # [-1, 1] is 2 wide
        return state.actor.replace(log_std=log_std)

    def noise(self, state: MADDPGState, key: jax.Array, batch: tuple[int, ...]) -> jax.Array:
        """The randomness of `act`."""
        if state.actor.squash:
            return state.actor.noise(key, batch)
        # A confident actor would never try the other choices, and its critic never learn of them.
        key, chance_key = jax.random.split(key)
        noise = state.actor.noise(key, batch)
        random = jax.random.bernoulli(chance_key, self.action_noise, (*noise.shape[:-1], 1))
        return noise * jnp.where(random, _DROWNING, 1)

    def act_with_noise(
        self, state: MADDPGState, obs: Any, noise: Any
    ) -> tuple[Any, jax.Array, Any]:
        """`act`, given `noise` in place of a key."""
        sample = self.policy(state).distribution(obs).perturbed(noise)
        if state.actor.squash:  # discrete actions start out uniform by themselves
            sample = jnp.where(state.started, sample, lax.erf(noise / 2**0.5))
        return state, state.actor.to_action(sample), None

    def learn(
        self,
        state: MADDPGState,
        batch: Transition,
        key: jax.Array,
        *,
        progress: Any = 0.0,
        axis_name: str | None = None,
    ) -> tuple[MADDPGState, Metrics]:
        """One step for the critics, then the actors, then the targets, on `[batch, ...]` steps.

            y = r + gamma * (1 - terminated) * Q'(s', mu'(o'))
            critics: minimise (Q(s, a) - y)^2;  actors: maximise Q(s, mu(o))

        Agent i's own critic judges a change to action i alone. `progress` anneals the rates.
        For an n-step target, `batch.extras["discount"]` takes the place of gamma.
        """
        batch = self._checked(state.actor, batch)
        obs, next_obs, spec = batch.obs, batch.next_obs, state.actor.spec
        state = state.observe(obs, axis_name)
        seen, real = state.critic.view.encode(obs), _real(spec, obs)
        taken = _blank(from_action(spec, batch.action), real)
        per_agent = bool(state.critic.network.agents)
        counted = obs.alive if per_agent else None

        if self._pools_rewards(spec):
            batch = pooled(batch, self.team_reward)
        reward, terminated, gamma = batch.reward, batch.terminated, batch.extras["discount"]
        if per_agent:
            gamma = gamma[:, None]
        elif spec.agents:
            reward, terminated = reward[:, 0], terminated[:, 0]
        critic = state.critic.rescale(reward, gamma * ~terminated, counted, axis_name)
        state = state.replace(critic=critic)

        target = state.with_params(state.targets)
        next_actions, _ = _actions(target.actor, next_obs, None)
        next_q = target.critic.apply(target.critic.view.encode(next_obs), next_actions)
        if per_agent and self._pools_rewards(spec):
            next_q = filled_in(next_q, next_obs.alive)
        y = td_target(reward, next_q, terminated, gamma)

        def critic_loss(params: Any) -> Any:
            q = state.critic.replace(params=params).apply(seen, taken)
            terms = {
                "critic_loss": critic.normalize(q - y) ** 2,
                "td_error_rms": (q - y) ** 2,
                "q_mean": q,
                "target_mean": y,
                "reward_rms": reward**2,
            }
            metrics = {name: mean(term, counted) for name, term in terms.items()}
            return weighted_by_presence((metrics["critic_loss"], metrics), counted, axis_name)

        state, metrics = self._minimise("critic", critic_loss, state, progress, axis_name)

        def actor_loss(params: Any) -> Any:
            actions, outputs = _actions(state.actor.replace(params=params), obs, key)
            if per_agent:
                own = jnp.eye(len(spec.agents), dtype=bool)[None, :, :, None]
                actions = jnp.where(own, actions[:, None], taken[:, None])
            q = state.critic.normalize(state.critic.apply(seen, actions))
            loss = weighted_by_presence(-mean(q, counted), counted, axis_name)
            # The penalty keeps outputs where tanh and softmax still have a gradient.
            extent = mean(outputs**2, real), mean((jnp.abs(outputs) > _SATURATED) * 1.0, real)
            size, saturation = weighted_by_presence(extent, real, axis_name)
            return loss + self.output_penalty * size, {"actor_loss": loss, "saturation": saturation}

        state, actor_metrics = self._minimise("actor", actor_loss, state, progress, axis_name)
        targets = optax.incremental_update(state.params, state.targets, self.tau)
        metrics |= actor_metrics | {
            "td_error_mean": metrics["target_mean"] - metrics["q_mean"],
            "td_error_rms": root(metrics["td_error_rms"]),
            "reward_rms": root(metrics["reward_rms"]),
        }
        return state.replace(targets=targets, started=jnp.bool_(True)), metrics

    def _minimise(
        self,
        role: Role,
        loss: Callable[..., Any],
        state: MADDPGState,
        progress: Any,
        axis_name: Any,
    ) -> tuple[MADDPGState, Metrics]:
        gradient = jax.value_and_grad(loss, has_aux=True)
        (value, metrics), grads = across(gradient(state.params[role]), axis_name)
        search = {"value": value, "value_fn": lambda params: across(loss(params)[0], axis_name)}
        state, norm = self._descend(role, state, grads, progress, **search)
        return state, {**metrics, f"{role}_grad_norm": norm}


def _actions(actor: Policy, obs: Any, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    """The actors' actions as a critic takes them, and the outputs that they come from.

    With a key, a discrete action is a straight-through Gumbel-softmax sample (Jang et al., 2017),
    moved part of the way to a random choice. The critic's slope at one choice can point away from
    a better one; its mean slope along the way is the true difference.
    """
    outputs, _ = actor.network.apply(actor.params, actor.encode(obs))
    distribution = actor.head(outputs, obs.mask)
    if not isinstance(distribution, Categorical):
        actions = distribution.mode()
    elif key is None:
        actions = one_hot(distribution.mode(), distribution.sizes)
    else:
        own_key, other_key, share_key = jax.random.split(key, 3)
        own, other = (actor.noise(k, (len(outputs),)) for k in (own_key, other_key))
        noisy = distribution.replace(logits=distribution.logits + own)
        choices = noisy.mode(), distribution.perturbed(_DROWNING * other)
        hard, random = (one_hot(choice, noisy.sizes) for choice in choices)
        share, soft = (
            jax.random.uniform(share_key, (*hard.shape[:-1], 1)),
            jnp.exp(noisy.log_probs()),
        )
        actions = hard + share * (random - hard) + (soft - lax.stop_gradient(soft))
    return _blank(actions, _real(actor.spec, obs)), outputs


def _blank(actions: jax.Array, real: Any) -> jax.Array:
    return actions if real is None else jnp.where(real, actions, 0)


def _real(spec: EnvSpec, obs: Any) -> Any:
    """Which entries of a batch's actions are neither padding nor an absent agent's; None if all."""
    if obs.alive is None:
        return None if spec.action_used is None else jnp.asarray(spec.action_used)[None]
    return obs.alive[..., None] & (True if spec.action_used is None else spec.action_used[None])
