"""Proximal policy optimisation (Schulman et al., 2017)."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.agents.actor_critic import ROLES, ActorCritic, Role
from jaxrl.agents.footprint import gradient_bytes
from jaxrl.agents.ppo_state import Inputs, Memory, PPOState, cleared
from jaxrl.core.config import choice, code, count, number
from jaxrl.core.errors import InputError
from jaxrl.core.records import Metrics, PerEnv, Transition, as_observation
from jaxrl.core.spaces import Space
from jaxrl.core.spec import EnvSpec
from jaxrl.models.critic import Critic, View
from jaxrl.models.recurrent import GRU, Past
from jaxrl.ops.cooperation import filled_in, pooled
from jaxrl.ops.epochs import is_extreme, run_steps
from jaxrl.ops.losses import Minibatch, ppo_loss
from jaxrl.ops.minibatch import merge_leading, packed, shuffled, split_leading, take
from jaxrl.ops.moments import across, mean_and_variance, weighted_by_presence
from jaxrl.ops.normalize import MODES, normalize_advantages
from jaxrl.ops.returns import gae
from jaxrl.ops.reward_scale import RewardScale
from jaxrl.ops.statistics import advantage_statistics


class PPO(ActorCritic):
    """PPO with GAE. On a team it is MAPPO or IPPO, by `critic`."""

    epochs: int = count(4, "Passes over each rollout.")
    minibatches: int = count(8, "Gradient steps in each pass.")
    lam: float = number(0.95, "GAE's lambda: higher is less biased and noisier.", high=1)
    clip: float = number(0.2, "How far the probability ratio may move from 1.")
    entropy_coef: float = number(0.0, "The weight of the entropy bonus.")
    value_clip: float | None = number(None, "How far a value may move in an iteration.", low=1e-12)
    target_kl: float | None = number(
        None, "Skip an iteration's remaining steps above this KL.", low=1e-12
    )
    initial_std: float = number(0.6, "The first spread of Box actions, in half-ranges.", low=1e-6)
    advantage_norm: str = choice("safe", "How each rollout's advantages are normalised.", MODES)
    min_advantage_std: float = number(0.05, "Normalise a smaller spread as if it were this.")
    critic: str = choice(
        "central",
        "What the critic sees: all (MAPPO) or its agent's part (IPPO).",
        ("central", "local"),
    )
    memory: int = count(0, "The width of a GRU after each torso; 0 for none.", minimum=0)
    loss: Callable[..., Any] = code(ppo_loss, "A function like jaxrl.ppo_loss.")
    estimator: Callable[..., Any] = code(gae, "A function like jaxrl.gae.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._minibatch_size(self.rollout_steps, self.num_envs)
        if not self._floors_advantages:
            reason = "it needs normalize_rewards, and an advantage_norm that divides"
            self._refuse_changed("min_advantage_std", reason)

    @property
    def _floors_advantages(self) -> bool:
        return self.normalize_rewards and self.advantage_norm in ("safe", "standard")

    def _minibatch_size(self, steps: int, envs: int) -> int:
        if steps * envs % self.minibatches:
            raise InputError(
                f"minibatches={self.minibatches} does not divide the batch of {steps * envs} "
                f"({envs} environments x {steps} rollout_steps). Change one of the three."
            )
        own = [getattr(torso, "memory_size", 0) for torso in (self.actor_torso, self.critic_torso)]
        if self.memory and any(own):
            raise InputError(
                f"memory={self.memory} adds a GRU to a torso that has one. Leave it out."
            )
        if (self.memory or any(own)) and envs % self.minibatches:
            raise InputError(
                f"With memory, a minibatch is whole rollouts: minibatches={self.minibatches} must "
                f"divide the {envs} environments."
            )
        return steps * envs // self.minibatches

    def _torso(self, role: Role, space: Space) -> nn.Module:
        torso = super()._torso(role, space)
        return GRU(torso, self.memory) if self.memory else torso

    def check(self, spec: EnvSpec) -> None:
        """Refuse settings that cannot apply to this environment."""
        super().check(spec)
        if not spec.continuous:
            self._refuse_changed("initial_std", "this environment's actions are discrete")
        if not spec.agents and spec.state is None:
            self._refuse_changed("critic", "this environment has one agent and no state")

    def init(self, key: jax.Array, spec: EnvSpec) -> PPOState:
        """The state of an untrained agent."""
        spec = self._as_seen(spec)
        actor_key, critic_key = jax.random.split(key)
        actor = self._new_actor(actor_key, spec, std=self.initial_std)
        central, shared = self.critic == "central", actor.network.shared
        view = View.create(spec, central, self.normalize_observations, self.image_layout, shared)
        critic = Critic.create(critic_key, view, self._torso("critic", view.space), shared)
        opt_states = self._opt_states({"actor": actor.params, "critic": critic.params})
        scale = None
        if self.normalize_rewards:
            scale = RewardScale.start((self.num_envs, *spec.team_shape), self._independent(spec))
        memories = [part.network.initial_memory((self.num_envs,)) for part in (actor, critic)]
        memory = PerEnv(Memory(memories[0], memories[1], jnp.ones(self.num_envs, bool)))
        return PPOState(
            actor, critic, opt_states, scale, memory if jax.tree.leaves(memories) else None
        )

    def _independent(self, spec: EnvSpec) -> bool:
        """Whether each agent has its own rewards and weights, and so its own scales."""
        return bool(spec.agents) and not (self._pools_rewards(spec) or self._shares_actors(spec))

    def act_with_noise(self, state: PPOState, obs: Any, noise: Any) -> tuple[Any, jax.Array, Any]:
        """`act`, given `noise` in place of a key."""
        before, _, first = state.memory.value if state.memory else (None,) * 3
        after, distribution = state.actor.recall(
            obs, None if before is None else Past(before, first)
        )
        extras: dict[str, Any] = {"sample": distribution.perturbed(noise)}
        extras["outputs"] = jax.tree.leaves(distribution)[0]  # the logits or the mean
        if first is not None:
            extras |= {"memory": before, "first": first}
            state = state.with_memory(actor=after, first=jnp.zeros_like(first))
        return state, state.actor.to_action(extras["sample"]), extras

    def forget(self, state: PPOState, ended: jax.Array) -> PPOState:
        """The state after a step that ended the episodes of the copies where `ended`."""
        return cleared(state, ended)

    def footprint(self, state: PPOState) -> dict[str, tuple[int, str]]:
        """The bytes that learning needs beside the networks and rollout, and how to save them."""
        size = self._minibatch_size(self.rollout_steps, self.num_envs)
        return {"minibatch": (size * gradient_bytes(state), "Raise minibatches.")}

    def value(self, state: PPOState, obs: Any) -> jax.Array:
        """The critic's values for observations with any batch axes, in the rewards' own units."""
        batch = state.actor.batch_shape(obs)
        values, _ = state.critic.apply(state.critic.view.encode(merge_leading(obs, len(batch))))
        values = split_leading(values, batch)
        return values if state.reward_scale is None else state.reward_scale.to_value(values)

    def update(
        self,
        state: PPOState,
        rollout: Transition,
        key: jax.Array,
        progress: Any,
        *,
        axis_name: str | None = None,
    ) -> tuple[PPOState, Metrics]:
        """Learn from a `[time, env, ...]` rollout that this same `state` collected."""
        shape = rollout.reward.shape[:2]
        self._minibatch_size(*shape)
        if self._pools_rewards(state.actor.spec):
            rollout = pooled(rollout, self.team_reward)
        scale = state.reward_scale and state.reward_scale.add(rollout, self.gamma, axis_name)
        if scale is not None:
            state = state.replace(reward_scale=scale)
            rollout = rollout.replace(reward=scale.normalize(rollout, self.gamma))
        steps = merge_leading(rollout)
        inputs = state.inputs(steps.obs, steps.extras.get("first"))
        memories = None, None
        if state.memory:
            memories = take(rollout.extras["memory"], jnp.int32(0)), state.memory.value.critic
        state, batch, statistics = self._targets(state, rollout, inputs, memories, axis_name)
        gather = packed((inputs, batch))

        def learn(state: PPOState, rows: jax.Array) -> tuple[PPOState, Metrics]:
            inputs, batch = gather(rows)
            batch = batch.replace(transition=take(steps, rows))
            # With memory, a minibatch starts with the first step of each of its copies.
            starts = take(memories, rows[: shape[1] // self.minibatches])
            return self._learn(state, inputs, starts, batch, progress, axis_name)

        order = shuffled(key, shape, self.epochs, self.minibatches, keep_time=bool(state.memory))
        state, metrics = run_steps(learn, state, order, self.target_kl, axis_name)
        metrics["reward_scale"] = jnp.float32(1) if scale is None else scale.divisor.mean()
        # The statistics move last, so that the steps above saw the inputs that the actor acted on.
        return state.observe(steps.obs, axis_name), metrics | statistics | self._rates(progress)

    def _targets(
        self, state: PPOState, rollout: Transition, inputs: Inputs, memories: Any, axis_name: Any
    ) -> tuple[PPOState, Minibatch, Metrics]:
        """The whole rollout as one flat batch with advantages, and statistics of those."""
        steps, shape = merge_leading(rollout), rollout.reward.shape[:2]

        def assess(part: Any) -> Any:
            inputs, next_obs = part
            now = state.predict(inputs, memories)  # XLA drops the actor's share if it is unused
            last = None if memories[1] is None else now.critic_features[-shape[1] :]
            outputs = jax.tree.leaves(now.distribution)[0]
            return (now.value, state.next_value(next_obs, now), outputs), last

        # In parts where time may be cut, so that this needs no more memory than a gradient step.
        parts = split_leading(
            (inputs, steps.next_obs), (1 if state.memory else self.minibatches, -1)
        )
        values, last = merge_leading(lax.map(assess, parts))
        value, next_value, outputs = split_leading(values, shape)
        spec, alive = state.actor.spec, as_observation(rollout.obs).alive
        if self._pools_rewards(spec):
            next_alive = as_observation(rollout.next_obs).alive
            value, next_value = filled_in(value, alive), filled_in(next_value, next_alive)
        # Less precise products round by the batch's size, and the first ratio must still be 1.
        exact = self.precision == "float32" and self.actor_torso is None
        acted = state.actor.head(rollout.extras["outputs"] if exact else outputs, None)
        log_prob, entropy = acted.log_prob(rollout.extras["sample"]), acted.entropy()

        offered = {"entropy": entropy, "rollout": rollout}
        wanted = offered.keys() & inspect.signature(self.estimator).parameters.keys()
        estimate = partial(
            self.estimator,
            gamma=self.gamma,
            lam=self.lam,
            **{name: offered[name] for name in wanted},
        )
        arrays = rollout.reward, value, next_value, rollout.terminated, rollout.truncated
        advantage, target = estimate(*arrays)
        # On a solved task advantages are the critic's noise. Scaled up, it would undo the policy.
        min_std = self.min_advantage_std if self._floors_advantages else 0.0
        normalize = partial(
            normalize_advantages, mode=self.advantage_norm, min_std=min_std, axis_name=axis_name
        )
        if self._independent(spec):
            normalized = jax.vmap(lambda x, where: normalize(x, where=where), 2, 2)(
                advantage, alive
            )
        else:
            normalized = normalize(advantage, where=alive)
        batch = Minibatch(rollout.extras["sample"], log_prob, value, normalized, target, alive)

        reward = rollout.reward
        if self.estimator is not gae:  # it may rescale rewards, which one-step episodes reveal
            zeros, ends = jnp.zeros_like(value), jnp.ones_like(value, bool)
            reward = estimate(reward, zeros, zeros, ends, ends)[0]
        statistics = advantage_statistics(
            reward,
            *arrays[1:],
            advantage,
            normalized,
            gamma=self.gamma,
            where=alive,
            axis_name=axis_name,
        )
        _, missed = mean_and_variance(target - value, alive, axis_name=axis_name)
        _, spread = mean_and_variance(target, alive, axis_name=axis_name)
        statistics["explained_variance"] = (spread > 0) * (
            1 - missed / jnp.where(spread > 0, spread, 1)
        )
        return state.with_memory(critic=last), merge_leading(batch), statistics

    def _learn(
        self,
        state: PPOState,
        inputs: Inputs,
        memories: Any,
        batch: Minibatch,
        progress: Any,
        axis_name: Any,
    ) -> tuple[PPOState, Metrics]:
        """One gradient step for each network."""

        def objective(params: Any) -> Any:
            prediction = before.with_params(params).predict(inputs, memories)
            loss, metrics = self.loss(self, prediction, batch)
            extremes = {name: metrics[name] for name in metrics if is_extreme(name)}
            loss, means = weighted_by_presence((loss, metrics), batch.alive, axis_name)
            return loss, (means, extremes)

        before = state
        (loss, (means, extremes)), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
        loss, means, grads = across((loss, means, grads), axis_name)
        metrics = {"loss": loss, **means, **extremes}
        for role in ROLES:

            def value_fn(own: Any, role: Role = role) -> jax.Array:
                return across(objective({role: own})[0], axis_name)

            state, metrics[f"{role}_grad_norm"] = self._descend(
                role, state, grads[role], progress, value=loss, value_fn=value_fn
            )
        return state, metrics
