"""The settings and gradient steps that every built-in agent has."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from jaxrl.core.config import Config, choice, code, count, number, sizes
from jaxrl.core.errors import InputError
from jaxrl.core.records import Metrics
from jaxrl.core.spaces import Space
from jaxrl.core.spec import EnvSpec
from jaxrl.models.conv import Conv
from jaxrl.models.images import LAYOUTS, has_image
from jaxrl.models.policy import Policy
from jaxrl.models.torsos import ACTIVATIONS, MLP, PRECISIONS
from jaxrl.ops.moments import root

type Optimizer = Callable[[Any], optax.GradientTransformation]
type Role = Literal["actor", "critic"]
ROLES: tuple[Role, Role] = ("actor", "critic")


def adam(learning_rate: Any) -> optax.GradientTransformation:
    """Adam, run over one flat vector: a few kernels instead of a few for each array."""
    # eps_root keeps the root differentiable for a weight whose gradient is 0.
    return optax.flatten(optax.adam(learning_rate, eps=1e-5, eps_root=1e-20))


class ActorCriticState(struct.PyTreeNode):
    """Both networks, and their optimisers' states by role."""

    actor: Policy
    critic: Any
    opt_states: dict[str, Any]

    @property
    def params(self) -> dict[str, Any]:
        """Both networks' parameters, by role."""
        return {"actor": self.actor.params, "critic": self.critic.params}

    def with_params(self, params: dict[str, Any]) -> Self:
        """This state with other `params` for some roles."""
        return self.replace(
            **{role: getattr(self, role).replace(params=own) for role, own in params.items()}
        )

    def observe(self, obs: Any, axis_name: str | None = None) -> Self:
        """This state with a batch of observations added to both networks' statistics."""
        critic = self.critic.replace(view=self.critic.view.observe(obs, axis_name))
        return self.replace(actor=self.actor.observe(obs, axis_name), critic=critic)


class ActorCritic(Config):
    """An actor and a critic, each with its own network, optimiser and rate."""

    num_envs: int = count(16, "Parallel copies of the environment.")
    rollout_steps: int = count(128, "Steps of each copy in an iteration.")
    gamma: float = number(0.99, "Discount factor.", high=1)
    actor_lr: float = number(1e-3, "The actor's first learning rate.")
    critic_lr: float = number(2e-3, "The critic's first learning rate.")
    anneal_to: float = number(0.02, "Rates fall linearly to this share of the first; 1 keeps them.")
    max_grad_norm: float | None = number(
        0.5, "Clip each network's gradient to this; None for no limit.", low=1e-12, optional=True
    )
    actor_hidden: tuple[int, ...] = sizes((64, 64), "The widths of the actor's layers.")
    critic_hidden: tuple[int, ...] = sizes((64, 64), "The widths of the critic's layers.")
    activation: str = choice("tanh", "The hidden layers' activation.", tuple(ACTIVATIONS))
    layer_norm: bool = choice(False, "Standardise each dense layer before its activation.")
    conv_channels: int = count(16, "An image's first convolution's width; 0 for none.", minimum=0)
    image_layout: str = choice("auto", "Where an image's channels are.", LAYOUTS)
    precision: str = choice("float32", "What hidden layers compute in.", tuple(PRECISIONS))
    normalize_observations: bool = choice(True, "Standardise observations by running moments.")
    normalize_rewards: bool = choice(True, "Learn values in units of their standard deviation.")
    team_reward: str = choice(
        "mean",
        "What a cooperative team's agents maximise: the mean or sum of all rewards, or their own.",
        ("mean", "sum", "own"),
    )
    sort_sets: bool = choice(True, "Show the sets that an environment declares nearest first.")
    shared_actors: bool | None = choice(
        None,
        "Whether a team's agents share weights. None: if they are alike and cooperative.",
        (None, True, False),
    )
    actor_torso: nn.Module | None = code(None, "A Linen module in place of actor_hidden.")
    critic_torso: nn.Module | None = code(None, "A Linen module in place of critic_hidden.")
    optimizer: Optimizer = code(adam, "A function of the learning rate, such as optax.adamw.")
    actor_optimizer: Optimizer | None = code(None, "As optimizer, for the actor alone.")
    critic_optimizer: Optimizer | None = code(None, "As optimizer, for the critic alone.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for role in ROLES:
            torso = getattr(self, f"{role}_torso")
            if torso is not None:
                if not isinstance(torso, nn.Module):
                    raise InputError(
                        f"{role}_torso must be a Linen module instance; got {torso!r}."
                    )
                self._refuse_changed(f"{role}_hidden", f"{role}_torso replaces those layers")
        if self.actor_torso is not None and self.critic_torso is not None:
            for name in ("activation", "layer_norm", "conv_channels", "image_layout", "precision"):
                self._refuse_changed(name, "both networks have torsos of their own")
        if self.actor_optimizer is not None and self.critic_optimizer is not None:
            self._refuse_changed("optimizer", "both networks have optimisers of their own")

    def check(self, spec: EnvSpec) -> None:
        """Refuse settings that cannot apply to this environment."""
        if not spec.agents:
            self._refuse_changed("shared_actors", "this environment has a single agent")
        if not spec.sets:
            self._refuse_changed("sort_sets", "this environment declares no sets")
        if not self._may_pool_rewards(spec):
            self._refuse_changed("team_reward", "this environment has no cooperative team")
        spaces = [space for space in (spec.observation, spec.state) if space is not None]
        if not any(has_image(space, self.image_layout) for space in spaces):
            for name in ("conv_channels", "image_layout"):
                self._refuse_changed(name, "this environment has no images")
        if not self.conv_channels:
            self._refuse_changed("image_layout", "conv_channels=0 leaves out the convolutions")

    def _may_pool_rewards(self, spec: EnvSpec) -> bool:
        return bool(spec.agents) and spec.cooperative

    def _pools_rewards(self, spec: EnvSpec) -> bool:
        return self._may_pool_rewards(spec) and self.team_reward != "own"

    def policy(self, state: Any) -> Policy:
        """The actor, standing alone."""
        return state.actor

    def act(self, state: Any, obs: Any, key: jax.Array) -> tuple[Any, jax.Array, Any]:
        """The state, exploring actions for a batch of observations, and extras for `update`."""
        return self.act_with_noise(state, obs, self.noise(state, key, state.actor.batch_shape(obs)))

    def noise(self, state: Any, key: jax.Array, batch: tuple[int, ...]) -> Any:
        """The randomness of `act`. Collectors draw a whole rollout's at once, which is faster."""
        return state.actor.noise(key, batch)

    def act_with_noise(self, state: Any, obs: Any, noise: Any) -> tuple[Any, jax.Array, Any]:
        """`act`, given `noise` in place of a key."""
        raise NotImplementedError

    def _refuse_changed(self, name: str, reason: str) -> None:
        value = getattr(self, name)
        default = self.__dataclass_fields__[name].default
        if not isinstance(value, (jax.Array, np.ndarray)) and value != default:
            raise InputError(f"{name}={value!r} would do nothing: {reason}. Leave it out.")

    def _torso(self, role: Role, space: Space) -> nn.Module:
        if (torso := getattr(self, f"{role}_torso")) is not None:
            return torso
        hidden = getattr(self, f"{role}_hidden")
        mlp = MLP(hidden, self.activation, self.precision, self.layer_norm)
        if self.conv_channels and has_image(space, self.image_layout):
            pad = self.image_layout != "widest"  # which is how format 1's weights were trained
            return Conv(mlp, self.conv_channels, self.precision, self.image_layout, pad)
        return mlp

    def _as_seen(self, spec: EnvSpec) -> EnvSpec:
        """`spec`, checked, as the networks take it."""
        self.check(spec)
        return spec if self.sort_sets else dataclasses.replace(spec, sets=())

    def _new_actor(self, key: jax.Array, spec: EnvSpec, **more: Any) -> Policy:
        torso, shared = self._torso("actor", spec.observation), self._shares_actors(spec)
        return Policy.create(
            key, spec, torso, normalize=self.normalize_observations, shared=shared, **more
        )

    def _shares_actors(self, spec: EnvSpec) -> bool:
        if self.shared_actors is None:
            return spec.cooperative and len(set(spec.members)) <= 1
        return self.shared_actors

    def _rates(self, progress: Any) -> Metrics:
        share = 1 - progress + self.anneal_to * progress
        return {f"{role}_lr": getattr(self, f"{role}_lr") * share for role in ROLES}

    def _optimizer(self, role: Role, progress: Any = 0.0) -> optax.GradientTransformationExtraArgs:
        make = getattr(self, f"{role}_optimizer") or self.optimizer
        return optax.with_extra_args_support(make(self._rates(progress)[f"{role}_lr"]))

    def _opt_states(self, params: dict[str, Any]) -> dict[str, Any]:
        return {role: self._optimizer(role).init(params[role]) for role in ROLES}

    def _descend[State: ActorCriticState](
        self, role: Role, state: State, grads: Any, progress: Any, **extra: Any
    ) -> tuple[State, jax.Array]:
        """The state after a step of one network, and its gradient's norm before clipping.

        `extra` has the loss's `value` and `value_fn`, which line searches need.
        """
        flat = jnp.concatenate([g.ravel() for g in jax.tree.leaves(grads)])
        norm = root(jnp.square(flat).sum())
        clipped, params = grads, state.params[role]
        if self.max_grad_norm is not None:
            clipped = optax.tree.scale(jnp.minimum(1, self.max_grad_norm / (norm + 1e-12)), grads)
        updates, opt_state = self._optimizer(role, progress).update(
            clipped, state.opt_states[role], params, grad=grads, **extra
        )
        state = state.with_params({role: optax.apply_updates(params, updates)})
        return state.replace(opt_states={**state.opt_states, role: opt_state}), norm
