"""The settings and gradient steps that every built-in agent has."""

from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl.core.config import Config, choice, code, count, number, sizes
from jaxrl.core.errors import InputError
from jaxrl.core.spec import EnvSpec
from jaxrl.models.policy import Policy
from jaxrl.models.torsos import ACTIVATIONS, MLP

Optimizer = Callable[[Any], optax.GradientTransformation]
Role = Literal["actor", "critic"]


def adam(learning_rate: Any) -> optax.GradientTransformation:
    """Adam, run over one flat vector: a few kernels instead of a few for each array."""
    return optax.flatten(optax.adam(learning_rate, eps=1e-5))


class ActorCritic(Config):
    """An actor and a critic, each with its own network, optimiser and rate."""

    num_envs: int = count(16, "Parallel copies of the environment.")
    rollout_steps: int = count(128, "Steps of each copy in an iteration.")
    gamma: float = number(0.99, "Discount factor.", high=1)
    actor_lr: float = number(1e-3, "The actor's first learning rate.")
    critic_lr: float = number(2e-3, "The critic's first learning rate.")
    anneal_to: float = number(0.02, "Rates fall linearly to this share of the first; 1 keeps them.")
    max_grad_norm: float | None = number(
        0.5, "Clip each network's gradient to this.", optional=True
    )
    actor_hidden: tuple[int, ...] = sizes((64, 64), "The widths of the actor's layers.")
    critic_hidden: tuple[int, ...] = sizes((64, 64), "The widths of the critic's layers.")
    activation: str = choice("tanh", "The hidden layers' activation.", tuple(ACTIVATIONS))
    normalize_observations: bool = choice(True, "Standardise observations by running moments.")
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
        for role in ("actor", "critic"):
            torso = getattr(self, f"{role}_torso")
            if torso is not None:
                if not isinstance(torso, nn.Module):
                    raise InputError(
                        f"{role}_torso must be a Linen module instance; got {torso!r}."
                    )
                self._refuse_changed(f"{role}_hidden", f"{role}_torso replaces those layers")
        if self.actor_torso is not None and self.critic_torso is not None:
            self._refuse_changed("activation", "both networks have torsos of their own")
        if self.actor_optimizer is not None and self.critic_optimizer is not None:
            self._refuse_changed("optimizer", "both networks have optimisers of their own")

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
        sample = state.actor.distribution(obs).perturbed(noise)
        return state, state.actor.to_action(sample), {"sample": sample}

    def _refuse_changed(self, name: str, reason: str) -> None:
        value = getattr(self, name)
        if not isinstance(value, jax.Array) and value != self.__dataclass_fields__[name].default:
            raise InputError(f"{name}={value!r} would do nothing: {reason}. Leave it out.")

    def _torso(self, role: Role) -> nn.Module:
        torso = getattr(self, f"{role}_torso")
        return MLP(getattr(self, f"{role}_hidden"), self.activation) if torso is None else torso

    def _activation_bytes(self, spec: EnvSpec) -> int:
        """A low estimate of what a gradient keeps for each step of its batch."""
        return 4 * (max(len(spec.agents), 1) * sum(self.actor_hidden) + sum(self.critic_hidden))

    def _shares_actors(self, spec: EnvSpec) -> bool:
        if not spec.agents:
            self._refuse_changed("shared_actors", "this environment has a single agent")
        if self.shared_actors is None:
            return spec.cooperative and not spec.members
        return self.shared_actors

    def _rate(self, role: Role, progress: Any) -> Any:
        return getattr(self, f"{role}_lr") * (1 - progress + self.anneal_to * progress)

    def _optimizer(self, role: Role, progress: Any = 0.0) -> optax.GradientTransformationExtraArgs:
        make = getattr(self, f"{role}_optimizer") or self.optimizer
        return optax.with_extra_args_support(make(self._rate(role, progress)))

    def _descend(
        self, role: Role, params: Any, opt_state: Any, grads: Any, progress: Any, **extra: Any
    ) -> tuple[Any, Any, jax.Array]:
        """New parameters and optimiser state, and the gradient's norm before clipping.

        `extra` has the loss's `value` and `value_fn`, which line searches need.
        """
        norm = jnp.linalg.norm(jnp.concatenate([g.ravel() for g in jax.tree.leaves(grads)]))
        clipped = grads
        if self.max_grad_norm is not None:
            scale = jnp.minimum(1, self.max_grad_norm / (norm + 1e-12))
            clipped = optax.tree.scale(scale, grads)
        optimizer = self._optimizer(role, progress)
        updates, opt_state = optimizer.update(clipped, opt_state, params, grad=grads, **extra)
        return optax.apply_updates(params, updates), opt_state, norm
