"""Proximal policy optimisation (Schulman et al., 2017)."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.actor_critic import ActorCritic, Role
from jaxrl.agents.assessment import Estimator, Minibatch, Prediction
from jaxrl.agents.learner import Learner, step_together
from jaxrl.agents.on_policy import OnPolicy, OnPolicyState
from jaxrl.core.config import choice, code, count, number
from jaxrl.core.errors import InputError
from jaxrl.core.records import Transition
from jaxrl.core.spaces import Space
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics, Scalar
from jaxrl.models.critics import ValueFunction
from jaxrl.models.heads import GaussianHead, Head
from jaxrl.models.policy import Policy
from jaxrl.models.recurrent import GRU
from jaxrl.ops.moments import masked_means, masked_range
from jaxrl.ops.returns import gae

EXTREMES = {"ratio_min": "min", "ratio_max": "max"}  # the metrics that are not averaged


def ppo_loss(agent: "PPO", prediction: Prediction, batch: Minibatch) -> tuple[jax.Array, Metrics]:
    """The negative of PPO's objective (Schulman et al., 2017, equations 7 and 9).

        ratio  = pi(a | s) / pi_old(a | s)
        L_clip = min(ratio * A, clip(ratio, 1 - clip, 1 + clip) * A)
        loss   = -L_clip + value_coef * (V - target)^2 / 2 - entropy_coef * entropy

    So the paper's c1 is `value_coef / 2`. `value_clip`, which is off by default, is from its code:
    the error is then the larger of V's and of V clipped to that distance from the old value.

    Args:
        agent: Supplies `clip`, `value_clip`, `value_coef` and `entropy_coef`.
        prediction: What the networks now say of the minibatch.
        batch: What was recorded of it.

    Returns:
        The loss's mean over the agents that are present, and scalar metrics.
    """
    log_ratio = prediction.distribution.log_prob(batch.sample) - batch.log_prob
    ratio = jnp.exp(jnp.where(log_ratio > 20, 20, log_ratio))  # finite even after a wild step
    # L_clip by selection, whose gradient is cheaper: with A > 0 the minimum caps the ratio at
    # 1 + clip, and with A < 0 it floors it at 1 - clip.
    bound = 1 + jnp.where(batch.advantage > 0, agent.clip, -agent.clip)
    surrogate = jnp.where((ratio - bound) * batch.advantage > 0, bound, ratio) * batch.advantage

    error = jnp.square(prediction.value - batch.target)
    if agent.value_clip is not None:
        step = jnp.clip(prediction.value - batch.value, -agent.value_clip, agent.value_clip)
        error = jnp.maximum(error, jnp.square(batch.value + step - batch.target))

    terms = {
        "actor_loss": -surrogate,
        "critic_loss": 0.5 * error,
        "entropy": prediction.distribution.entropy(),
        "kl": ratio - 1 - log_ratio,  # unbiased, and never negative
        "clip_fraction": (jnp.abs(ratio - 1) > agent.clip).astype(ratio.dtype),
    }
    means = masked_means(terms, batch.alive)
    loss = (
        means["actor_loss"]
        - agent.entropy_coef * means["entropy"]
        + agent.value_coef * means["critic_loss"]
    )
    lowest, highest = masked_range(ratio, batch.alive, otherwise=1)
    return loss, means | {"ratio_min": lowest, "ratio_max": highest}


class PPO(OnPolicy, ActorCritic[OnPolicyState]):
    """PPO with GAE. On a team it is MAPPO or IPPO, by `critic`.

    Beyond the paper, it normalises observations, rewards and advantages, and clips gradients, as
    the authors' code does. Each can be turned off.
    """

    lam: float = number(0.95, "GAE's lambda: higher is less biased and noisier.", high=1)
    clip: float = number(0.2, "How far the probability ratio may move from 1.")
    entropy_coef: float = number(0.0, "The weight of the entropy bonus.")
    value_coef: float = number(
        1.0, "The weight of the critic's loss; it matters with shared_torso."
    )
    value_clip: float | None = number(None, "How far a value may move in an iteration.", low=1e-12)
    target_kl: float | None = number(
        None, "Skip an iteration's remaining steps above this KL.", low=1e-12
    )
    initial_std: float = number(
        0.6, "Box actions' first standard deviation, in half-ranges.", low=1e-6, constant=True
    )
    advantage_norm: str = choice(
        "safe",
        "How each rollout's advantages are normalised. safe is standard, clipped to +-10.",
        ("safe", "standard", "center", "none"),
    )
    min_advantage_std: float = number(0.05, "The least that advantages are divided by.")
    critic: str = choice(
        "central",
        "What the critic sees: all (MAPPO) or its agent's part (IPPO).",
        ("central", "local"),
    )
    shared_torso: bool = choice(False, "Make the critic a linear layer on the actor's features.")
    memory: int = count(0, "The width of a GRU after each torso; 0 for none.", minimum=0)
    head: Head | None = code(None, "A jaxrl.Head in place of the categorical or Gaussian one.")
    loss: Callable[..., tuple[jax.Array, Metrics]] = code(ppo_loss, "A function like ppo_loss.")
    estimator: Estimator = code(gae, "A function like jaxrl.gae.")

    def init(self, key: jax.Array, spec: EnvSpec) -> OnPolicyState:
        """An untrained actor and critic."""
        actor_key, critic_key = jax.random.split(key)
        head = self.head or (GaussianHead(self.initial_std) if spec.continuous else None)
        actor = self.new_policy(actor_key, spec, head)
        if self.shared_torso:
            critic = self.new_value_head(critic_key, actor)
        else:
            critic = self.new_value_function(critic_key, spec, self.critic == "central")
        optimizers = self.optimizers()
        state = OnPolicyState.create(
            Learner.create(actor, optimizers["actor"]),
            Learner.create(critic, optimizers["critic"]),
            self.num_envs,
            self.normalize_rewards,
        )
        return state.replace(noise=self.new_noise(key, spec))

    def update(
        self, state: OnPolicyState, rollout: Transition, key: jax.Array, progress: Scalar
    ) -> tuple[OnPolicyState, Metrics]:
        """Estimate advantages, then take epochs of minibatch steps (the paper's algorithm 1).

        Args:
            state: The one that collected `rollout`.
            rollout: `[time, env, (agent), ...]` steps.
            key: For the minibatches, and dropout.
            progress: From 0 to 1; it anneals the learning rates.

        Returns:
            The next state, and metrics.
        """
        settings = self.logged(state, progress)
        # `old` has pi_old, its unclipped samples, V and V of each successor, and scaled rewards.
        state, old = self.assess(state, rollout)
        reward, flags = old.rollout.reward, (old.rollout.terminated, old.rollout.truncated)

        # GAE (equation 11), with advantage + V for the critic's target.
        estimator = old.bind(self.estimator, gamma=self.gamma, lam=self.lam)
        advantage, target = estimator(reward, old.value, old.next_value, *flags)
        # On a solved task advantages are the critic's noise. Scaled up, it would undo the policy.
        min_std = self.min_advantage_std if self.floors_advantages else 0.0
        normalized = old.normalize(advantage, self.advantage_norm, min_std)
        log_prob = old.distribution.log_prob(old.sample)
        batch = Minibatch(old.sample, log_prob, old.value, normalized, target, old.alive)

        learn = partial(self.learn, key=key, progress=progress)
        stop = None if self.target_kl is None else self.exceeds_target_kl
        state, metrics = self.run_epochs(learn, state, old, batch, key, EXTREMES, stop)
        return state, metrics | settings | old.statistics(estimator, self.gamma, advantage, batch)

    def learn(
        self, state: OnPolicyState, batch: Minibatch, key: jax.Array, progress: Scalar
    ) -> tuple[OnPolicyState, Metrics]:
        """One gradient step on `loss`, for the actor and the critic."""

        def loss(actor: Policy, critic: ValueFunction) -> tuple[jax.Array, Metrics]:
            return self.loss(self, Prediction.of(actor, critic, batch.inputs), batch)

        learners: dict[str, Learner] = {"actor": state.actor, "critic": state.critic}
        optimizers = self.optimizers(progress)
        learners, metrics = step_together(learners, loss, optimizers, key, batch.alive, EXTREMES)
        return state.replace(**learners), metrics

    def exceeds_target_kl(self, metrics: Metrics) -> jax.Array:
        """Whether the policy had moved too far before the step that gave `metrics`."""
        if "kl" not in metrics:
            raise InputError("target_kl needs the loss to report a metric named 'kl'.")
        return metrics["kl"] > self.target_kl

    def torso(self, role: Role, space: Space) -> nn.Module:
        """That of `ActorCritic`, followed by a GRU if `memory` asks for one."""
        torso = super().torso(role, space)
        return GRU(torso, self.memory) if self.memory else torso

    @property
    def floors_advantages(self) -> bool:
        """Whether `min_advantage_std` applies: it is in normalised rewards, and a divisor."""
        return self.normalize_rewards and self.advantage_norm in ("safe", "standard")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.has_recurrent_torso:
            self.refuse_changed("memory", "a torso is recurrent already")
        recurrent = bool(self.memory) or self.has_recurrent_torso
        self.check_minibatches(self.rollout_steps, self.num_envs, recurrent)
        if not self.floors_advantages:
            reason = "it needs normalize_rewards, and an advantage_norm that divides"
            self.refuse_changed("min_advantage_std", reason)
        if self.shared_torso:
            for name in ("critic_hidden", "critic_torso"):
                self.refuse_changed(name, "with shared_torso the critic has no torso")
        if self.head is not None:
            self.refuse_changed("initial_std", "head replaces the Gaussian")

    def check(self, spec: EnvSpec) -> None:
        """Refuse settings that cannot apply to this environment."""
        super().check(spec)
        if not spec.continuous:
            self.refuse_changed("initial_std", "this environment's actions are discrete")
        if self.shared_torso and self.critic == "central" and (spec.agents or spec.state):
            raise InputError("With shared_torso the critic sees as the actor: pass critic='local'.")
