"""The settings of an actor and a critic, and the networks and optimisers that they describe."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.learner import MakeOptimizer, Optimizer
from jaxrl.agents.networks import OF_TORSO, Networks
from jaxrl.core.config import choice, code, number, sizes
from jaxrl.core.errors import InputError
from jaxrl.core.records import PerEnv
from jaxrl.core.spaces import Space
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics, Scalar
from jaxrl.models.critics import QFunction, ValueFunction
from jaxrl.models.encoding import Encoder
from jaxrl.models.heads import Head
from jaxrl.models.modules import Torso
from jaxrl.models.network import Network
from jaxrl.models.policy import Policy
from jaxrl.models.recurrent import RecurrentTorso, as_torso
from jaxrl.models.torsos import MLP
from jaxrl.ops.reward_scale import ValueScale

type Role = Literal["actor", "critic"]
ROLES: tuple[Role, Role] = ("actor", "critic")


class ActorCritic[State](Networks[State]):
    """Settings for an actor and a critic, each with its own network and optimiser.

    It has no algorithm. An agent inherits it beside `OnPolicy` or `OffPolicy`.
    """

    actor_lr: float = number(1e-3, "The actor's first learning rate.")
    critic_lr: float = number(2e-3, "The critic's first learning rate.")
    actor_hidden: tuple[int, ...] = sizes((64, 64), "The widths of the actor's layers.")
    critic_hidden: tuple[int, ...] = sizes((64, 64), "The widths of the critic's layers.")
    critic: str | None = choice(
        None,
        "One critic for the team, or one for each agent. None: team if known to be cooperative.",
        (None, "team", "per_agent"),
    )
    team_reward: str = choice(
        "mean",
        "What a cooperative team's agents maximise: the mean or sum of all rewards, or their own.",
        ("mean", "sum", "own"),
    )
    noise_correlation: float | None = number(
        None,
        "The correlation of a Box's exploration noise from one step to the next. None is white.",
        high=0.9999,
    )
    actor_torso: Torso | None = code(None, "A Linen or NNX module in place of actor_hidden.")
    critic_torso: Torso | None = code(None, "A Linen or NNX module in place of critic_hidden.")
    actor_optimizer: MakeOptimizer | None = code(None, "As optimizer, for the actor alone.")
    critic_optimizer: MakeOptimizer | None = code(None, "As optimizer, for the critic alone.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for role in ROLES:
            if (torso := getattr(self, name := f"{role}_torso")) is not None:
                vars(self)[name] = as_torso(name, torso)
                self.refuse_changed(f"{role}_hidden", f"{name} replaces those layers")
        if self.actor_torso is not None and self.critic_torso is not None:
            for name in OF_TORSO:
                self.refuse_changed(name, "both networks have torsos of their own")
        if self.actor_optimizer is not None and self.critic_optimizer is not None:
            self.refuse_changed("optimizer", "both networks have optimisers of their own")
        if self.schedules.keys() >= {"actor_lr", "critic_lr"}:
            self.refuse_changed("anneal_to", "both learning rates are schedules")
        if self.critic == "team" and self.team_reward == "own":
            raise InputError("team_reward='own' needs a critic for each agent; got critic='team'.")

    def check(self, spec: EnvSpec) -> None:
        """Refuse settings that cannot apply to this environment."""
        super().check(spec)
        if not spec.agents and (spec.state is None or self.critic != "local"):
            self.refuse_changed("critic", "this environment has a single agent")
        if not spec.continuous:
            self.refuse_changed("noise_correlation", "this environment's actions are discrete")
        if not self._cooperates(spec):
            self.refuse_changed("team_reward", "this environment has no cooperative team")

    @property
    def has_recurrent_torso(self) -> bool:
        """Whether `actor_torso` or `critic_torso` is recurrent."""
        return any(isinstance(x, RecurrentTorso) for x in (self.actor_torso, self.critic_torso))

    def torso(self, role: Role, space: Space) -> nn.Module:
        """The torso of the "actor" or the "critic", for inputs from `space`."""
        if (torso := getattr(self, f"{role}_torso")) is not None:
            return torso
        return self.layers(getattr(self, f"{role}_hidden"), space)

    def new_policy(self, key: jax.Array, spec: EnvSpec, head: Head | None) -> Policy:
        """An untrained actor; see `Policy.create`."""
        torso, normalize = self.torso("actor", spec.observation), self.normalize_observations
        shared = self.shares_weights(spec)
        return Policy.create(key, self.seen(spec), torso, head, normalize=normalize, shared=shared)

    def new_noise(self, key: jax.Array, spec: EnvSpec) -> PerEnv | None:
        """The state's `noise`: each environment's last, if it is correlated."""
        if self.noise_correlation is None:
            return None
        shape = (self.num_envs, *spec.team_shape, spec.action_size)
        return PerEnv(jax.random.normal(jax.random.fold_in(key, 2), shape, jnp.float32))

    def correlated(self, state: State, noise: jax.Array) -> tuple[State, jax.Array]:
        """An autoregressive process, `z = rho * z + sqrt(1 - rho^2) * noise`, of variance 1."""
        if (rho := self.noise_correlation) is None:
            return state, noise
        noise = rho * state.noise.value + jnp.sqrt(1 - rho**2) * noise  # type: ignore[attr-defined]
        return state.replace(noise=PerEnv(noise)), noise  # type: ignore[attr-defined]

    def new_value_function(self, key: jax.Array, spec: EnvSpec, central: bool) -> ValueFunction:
        """An untrained critic of states, or if not `central` of each agent's own observation."""
        agents, shared = len(spec.agents), self.shares_weights(spec)
        encoder = self._encoder(spec, central, shared)
        torso = self.torso("critic", encoder.space)
        network = Network(torso, max(agents, 1)) if central else Network(torso, 1, agents, shared)
        return ValueFunction.build(key, encoder, network, self._team_reward(spec))

    def new_value_head(self, key: jax.Array, actor: Policy) -> ValueFunction:
        """An untrained critic that is a linear layer on the features of `actor`'s torso."""
        network = Network(MLP(()), 1, actor.network.agents, actor.network.shared)
        encoder, width = Encoder.create(actor.spec, normalize=False), actor.params["head"]["kernel"]
        return ValueFunction.build(
            key, encoder, network, self._team_reward(actor.spec), width.shape[-1]
        )

    def new_q_function(self, key: jax.Array, spec: EnvSpec, ensemble: int = 0) -> QFunction:
        """An untrained critic of states and actions; see `Network` for `ensemble`."""
        name, encoder = type(self).__name__, self._encoder(spec, True, False)
        if spec.continuous and not spec.action_box.bounded.all():
            raise InputError(
                f"{name} squashes actions into their bounds, and {spec.action_box} lacks some. "
                "Give the action space finite bounds, or use PPO."
            )
        if self.has_recurrent_torso:
            raise InputError(
                f"{name} replays single steps, so a torso cannot have memory. Use PPO."
            )
        team_reward = self._team_reward(spec)
        each = spec.team_shape if self.critic == "per_agent" or team_reward is None else ()
        network = Network(self.torso("critic", encoder.space), 1, sum(each), ensemble=ensemble)
        scale = ValueScale.start(each, spec.continuous) if self.normalize_rewards else None
        return QFunction.build(key, encoder, network, team_reward, scale)

    def optimizers(self, progress: Scalar = 0.0) -> dict[str, Optimizer]:
        """The "actor"'s and the "critic"'s, with learning rates annealed to `progress`."""
        return {
            role: Optimizer(
                self.annealed(f"{role}_lr", progress),
                self.max_grad_norm,
                getattr(self, f"{role}_optimizer") or self.optimizer,
            )
            for role in ROLES
        }

    def logged(self, state: State, progress: Scalar) -> Metrics:
        optimizers = self.at(state).optimizers(progress).items()
        rates: dict = {f"{role}_lr": optimizer.learning_rate for role, optimizer in optimizers}
        return super().logged(state, progress) | rates

    def _encoder(self, spec: EnvSpec, central: bool, shared: bool) -> Encoder:
        return Encoder.create(
            self.seen(spec),
            normalize=self.normalize_observations,
            shared=shared,
            central=central,
            image_layout=self.image_layout,
        )

    def _cooperates(self, spec: EnvSpec) -> bool:
        return bool(spec.agents) and (spec.cooperative or self.critic == "team")

    def _team_reward(self, spec: EnvSpec) -> str | None:
        return self.team_reward if self._cooperates(spec) and self.team_reward != "own" else None
