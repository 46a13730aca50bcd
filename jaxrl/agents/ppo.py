"""Proximal policy optimisation (Schulman et al., 2017)."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax

from jaxrl.agents.actor_critic import ActorCritic, Role
from jaxrl.core.config import choice, code, count, number
from jaxrl.core.errors import InputError
from jaxrl.core.records import Metrics, Transition, as_observation
from jaxrl.core.spec import EnvSpec
from jaxrl.models.critic import Critic, View
from jaxrl.models.policy import Policy
from jaxrl.ops.losses import Minibatch, Prediction, ppo_loss
from jaxrl.ops.minibatch import merge_leading, packed, permutations, split_leading, take
from jaxrl.ops.moments import across, mean_and_variance, weighted_by_presence
from jaxrl.ops.normalize import MODES, normalize_advantages
from jaxrl.ops.returns import gae
from jaxrl.ops.reward_scale import RewardScale


class PPOState(struct.PyTreeNode):
    """Everything that PPO learns and keeps."""

    actor: Policy
    critic: Critic
    opt_states: dict[str, Any]
    reward_scale: RewardScale | None

    @property
    def params(self) -> dict[str, Any]:
        """Both networks' parameters."""
        return {"actor": self.actor.params, "critic": self.critic.params}

    def with_params(self, params: dict[str, Any]) -> "PPOState":
        """This state with other `params`."""
        return self.replace(
            actor=self.actor.replace(params=params["actor"]),
            critic=self.critic.replace(params=params["critic"]),
        )


class PPO(ActorCritic):
    """PPO with GAE. On a team it is MAPPO or IPPO, by `critic`."""

    epochs: int = count(4, "Passes over each rollout.")
    minibatches: int = count(8, "Gradient steps in each pass.")
    lam: float = number(0.95, "GAE's lambda: higher is less biased and noisier.", high=1)
    clip: float = number(0.2, "How far the probability ratio may move from 1.")
    entropy_coef: float = number(0.0, "The weight of the entropy bonus.")
    value_clip: float | None = number(None, "How far a value may move in an iteration.")
    target_kl: float | None = number(None, "Skip an iteration's remaining steps above this KL.")
    initial_std: float = number(0.6, "The first spread of Box actions, in half-ranges.", low=1e-6)
    advantage_norm: str = choice("safe", "How each rollout's advantages are normalised.", MODES)
    normalize_rewards: bool = choice(True, "Divide rewards by the spread of discounted returns.")
    critic: str = choice(
        "central",
        "What the critic sees: all (MAPPO) or its agent's part (IPPO).",
        ("central", "local"),
    )
    loss: Callable[..., Any] = code(ppo_loss, "A function like jaxrl.ppo_loss.")
    estimator: Callable[..., Any] = code(gae, "A function like jaxrl.gae.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._minibatch_size(self.rollout_steps, self.num_envs)

    def _minibatch_size(self, steps: int, envs: int) -> int:
        if steps * envs % self.minibatches:
            raise InputError(
                f"minibatches={self.minibatches} does not divide the batch of {steps * envs} "
                f"({envs} environments x {steps} rollout_steps). Change one of the three."
            )
        return steps * envs // self.minibatches

    def init(self, key: jax.Array, spec: EnvSpec) -> PPOState:
        """The state of an untrained agent."""
        if not spec.continuous:
            self._refuse_changed("initial_std", "this environment's actions are discrete")
        if not spec.agents and spec.state is None:
            self._refuse_changed("critic", "this environment has one agent and no state")
        actor_key, critic_key = jax.random.split(key)
        shared, normalize = self._shares_actors(spec), self.normalize_observations
        actor = Policy.create(
            actor_key,
            spec,
            self._torso("actor"),
            normalize=normalize,
            shared=shared,
            std=self.initial_std,
        )
        view = View.create(spec, self.critic == "central", normalize)
        critic = Critic.create(critic_key, view, self._torso("critic"), shared)
        opt_states = {
            "actor": self._optimizer("actor").init(actor.params),
            "critic": self._optimizer("critic").init(critic.params),
        }
        scale = RewardScale.start((self.num_envs, *spec.team_shape))
        return PPOState(actor, critic, opt_states, scale if self.normalize_rewards else None)

    def footprint(self, spec: EnvSpec) -> dict[str, tuple[int, str]]:
        """The bytes that learning needs beside the rollout, and how to shrink them."""
        size = self._minibatch_size(self.rollout_steps, self.num_envs)
        return {"minibatch": (size * self._activation_bytes(spec), "Raise minibatches.")}

    def value(self, state: PPOState, obs: Any) -> jax.Array:
        """The critic's values for observations with any batch axes, in the rewards' own units."""
        batch = state.actor.batch_shape(obs)
        values, _ = state.critic.apply(state.critic.view.encode(merge_leading(obs, len(batch))))
        scale = 1.0 if state.reward_scale is None else state.reward_scale.divisor
        return split_leading(values, batch) * scale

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
        size = self._minibatch_size(*rollout.reward.shape[:2])
        if state.reward_scale is not None:
            scale = state.reward_scale.add(rollout, self.gamma, axis_name)
            state = state.replace(reward_scale=scale)
            rollout = rollout.replace(reward=rollout.reward / scale.divisor)
        steps = merge_leading(rollout)
        obs = as_observation(steps.obs)
        inputs = state.actor.encode(obs), state.critic.view.encode(obs), obs.mask
        batch, statistics = self._targets(state, rollout, inputs, axis_name)
        gather = packed((inputs, batch))

        def learn(state: PPOState, rows: jax.Array) -> tuple[PPOState, Metrics]:
            inputs, batch = gather(rows)
            batch = batch.replace(transition=take(steps, rows))
            return self._learn(state, inputs, batch, progress, axis_name)

        order = permutations(key, self.epochs, size * self.minibatches).reshape(-1, size)
        state, metrics = self._until_kl(learn, state, order)
        # The statistics move last, so that the steps above saw the inputs that the actor acted on.
        state = state.replace(
            actor=state.actor.observe(obs, axis_name),
            critic=state.critic.replace(view=state.critic.view.observe(obs, axis_name)),
        )
        rates = {f"{role}_lr": self._rate(role, progress) for role in ("actor", "critic")}
        return state, {**metrics, **statistics, **rates}

    def _predict(self, state: PPOState, inputs: Any) -> Prediction:
        actor_inputs, critic_inputs, mask = inputs
        outputs, actor_features = state.actor.network.apply(state.actor.params, actor_inputs)
        value, critic_features = state.critic.apply(critic_inputs)
        distribution = state.actor.head(outputs, mask)
        return Prediction(distribution, value, actor_features, critic_features, state.params)

    def _targets(
        self, state: PPOState, rollout: Transition, inputs: Any, axis_name: str | None
    ) -> tuple[Minibatch, Metrics]:
        """The whole rollout as one flat batch with advantages, and how good its values were."""
        steps, critic = merge_leading(rollout), state.critic

        def assess(part: Any) -> Any:
            inputs, sample, next_obs = part
            now = self._predict(state, inputs)
            next_value, _ = critic.apply(critic.view.encode(next_obs))
            return (
                now.distribution.log_prob(sample),
                now.distribution.entropy(),
                now.value,
                next_value,
            )

        # One minibatch at a time, so that this needs no more memory than a gradient step.
        parts = (inputs, steps.extras["sample"], steps.next_obs)
        assessed = merge_leading(lax.map(assess, split_leading(parts, (self.minibatches, -1))))
        log_prob, entropy, value, next_value = split_leading(assessed, rollout.reward.shape[:2])

        offered = {"entropy": entropy, "rollout": rollout}
        wanted = offered.keys() & inspect.signature(self.estimator).parameters.keys()
        advantage, target = self.estimator(
            *(rollout.reward, value, next_value, rollout.terminated, rollout.truncated),
            **{"gamma": self.gamma, "lam": self.lam, **{name: offered[name] for name in wanted}},
        )
        alive = as_observation(rollout.obs).alive
        normalized = normalize_advantages(
            advantage, mode=self.advantage_norm, where=alive, axis_name=axis_name
        )
        _, missed = mean_and_variance(target - value, alive, axis_name=axis_name)
        _, spread = mean_and_variance(target, alive, axis_name=axis_name)
        statistics = {"explained_variance": jnp.where(spread > 0, 1 - missed / spread, 0)}
        batch = Minibatch(rollout.extras["sample"], log_prob, value, normalized, target, alive)
        return merge_leading(batch), statistics

    def _learn(
        self, state: PPOState, inputs: Any, batch: Minibatch, progress: Any, axis_name: str | None
    ) -> tuple[PPOState, Metrics]:
        """One gradient step for each network."""

        def objective(params: Any) -> Any:
            loss, metrics = self.loss(self, self._predict(state.with_params(params), inputs), batch)
            return weighted_by_presence((loss, metrics), batch.alive, axis_name)

        before = state.params
        (loss, metrics), grads = across(
            jax.value_and_grad(objective, has_aux=True)(before), axis_name
        )
        params, opt_states, metrics = {}, {}, {"loss": loss, **metrics}
        role: Role
        for role in ("actor", "critic"):
            params[role], opt_states[role], metrics[f"{role}_grad_norm"] = self._descend(
                *(role, before[role], state.opt_states[role], grads[role], progress),
                value=loss,
                value_fn=lambda own, role=role: across(
                    objective({**before, role: own})[0], axis_name
                ),
            )
        return state.with_params(params).replace(opt_states=opt_states), metrics

    def _until_kl(self, learn: Any, state: PPOState, order: jax.Array) -> tuple[PPOState, Metrics]:
        """Run `learn` on each minibatch until `target_kl` is passed; average the metrics."""
        if self.target_kl is None:
            state, rows = lax.scan(learn, state, order)
            return state, {
                **jax.tree.map(lambda x: x.mean(0), rows),
                "updates": jnp.float32(len(order)),
            }

        def attempt(carry: Any) -> Any:
            state, totals, tried, _ = carry
            learnt, metrics = learn(state, order[tried])
            within = ~(metrics["kl"] > self.target_kl)
            state = jax.tree.map(lambda new, old: jnp.where(within, new, old), learnt, state)
            return state, jax.tree.map(jnp.add, totals, metrics), tried + 1, within

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(learn, state, order[0])[1])
        if "kl" not in zeros:
            raise InputError("target_kl needs the loss to report a metric named 'kl'.")
        state, totals, tried, within = lax.while_loop(
            lambda carry: carry[3] & (carry[2] < len(order)), attempt, (state, zeros, 0, True)
        )
        updates = (tried - ~within).astype(jnp.float32)
        return state, {**jax.tree.map(lambda x: x / tried, totals), "updates": updates}
