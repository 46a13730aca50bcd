"""The settings of an actor and a critic, and the networks and optimisers that they describe."""

import dataclasses
from typing import Literal

import flax.linen as nn
import jax

from jaxrl.agents.agent import Agent
from jaxrl.agents.learner import MakeOptimizer, Optimizer, adam
from jaxrl.core.config import choice, code, count, number, sizes
from jaxrl.core.errors import InputError
from jaxrl.core.spaces import Space
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics, Scalar
from jaxrl.models.conv import Conv
from jaxrl.models.critics import QFunction, ValueFunction
from jaxrl.models.encoding import Encoder
from jaxrl.models.heads import Head
from jaxrl.models.images import LAYOUTS, has_image
from jaxrl.models.modules import Torso
from jaxrl.models.network import Network
from jaxrl.models.policy import Policy
from jaxrl.models.recurrent import RecurrentTorso, as_torso
from jaxrl.models.torsos import ACTIVATIONS, MLP, PRECISIONS
from jaxrl.ops.reward_scale import ValueScale

type Role = Literal["actor", "critic"]
ROLES: tuple[Role, Role] = ("actor", "critic")


class ActorCritic[State](Agent[State]):
    """Settings for an actor and a critic, each with its own network and optimiser.

    It has no algorithm. An agent inherits it beside `OnPolicy` or `OffPolicy`.
    """

    actor_lr: float = number(1e-3, "The actor's first learning rate.")
    critic_lr: float = number(2e-3, "The critic's first learning rate.")
    anneal_to: float = number(
        0.02, "Learning rates fall linearly to this share of the first.", constant=True
    )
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
    normalize_observations: bool = choice(True, "Standardise observations by running statistics.")
    normalize_rewards: bool = choice(True, "Learn values in units of their standard deviation.")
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
    sort_sets: bool = choice(True, "Show the sets that an environment declares nearest first.")
    shared_actors: bool | None = choice(
        None,
        "Whether a team's agents share weights. None: if they are alike and cooperative.",
        (None, True, False),
    )
    actor_torso: Torso | None = code(None, "A Linen or NNX module in place of actor_hidden.")
    critic_torso: Torso | None = code(None, "A Linen or NNX module in place of critic_hidden.")
    optimizer: MakeOptimizer = code(adam, "A function of the learning rate, such as optax.adamw.")
    actor_optimizer: MakeOptimizer | None = code(None, "As optimizer, for the actor alone.")
    critic_optimizer: MakeOptimizer | None = code(None, "As optimizer, for the critic alone.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for role in ROLES:
            if (torso := getattr(self, name := f"{role}_torso")) is not None:
                vars(self)[name] = as_torso(name, torso)
                self.refuse_changed(f"{role}_hidden", f"{name} replaces those layers")
        if self.actor_torso is not None and self.critic_torso is not None:
            for name in ("activation", "layer_norm", "conv_channels", "image_layout", "precision"):
                self.refuse_changed(name, "both networks have torsos of their own")
        if self.actor_optimizer is not None and self.critic_optimizer is not None:
            self.refuse_changed("optimizer", "both networks have optimisers of their own")
        if self.schedules.keys() >= {"actor_lr", "critic_lr"}:
            self.refuse_changed("anneal_to", "both learning rates are schedules")
        if self.critic == "team" and self.team_reward == "own":
            raise InputError("team_reward='own' needs a critic for each agent; got critic='team'.")

    def check(self, spec: EnvSpec) -> None:
        """Refuse settings that cannot apply to this environment."""
        if not spec.agents:
            self.refuse_changed("shared_actors", "this environment has a single agent")
            if spec.state is None or self.critic != "local":
                self.refuse_changed("critic", "this environment has a single agent")
        if not spec.sets:
            self.refuse_changed("sort_sets", "this environment declares no sets")
        if not self._cooperates(spec):
            self.refuse_changed("team_reward", "this environment has no cooperative team")
        spaces = [space for space in (spec.observation, spec.state) if space is not None]
        if not any(has_image(space, self.image_layout) for space in spaces):
            for name in ("conv_channels", "image_layout"):
                self.refuse_changed(name, "this environment has no images")
        if not self.conv_channels:
            self.refuse_changed("image_layout", "conv_channels=0 leaves out the convolutions")

    @property
    def has_recurrent_torso(self) -> bool:
        """Whether `actor_torso` or `critic_torso` is recurrent."""
        return any(isinstance(x, RecurrentTorso) for x in (self.actor_torso, self.critic_torso))

    def torso(self, role: Role, space: Space) -> nn.Module:
        """The torso of the "actor" or the "critic", for inputs from `space`."""
        if (torso := getattr(self, f"{role}_torso")) is not None:
            return torso
        mlp = MLP(getattr(self, f"{role}_hidden"), self.activation, self.precision, self.layer_norm)
        if self.conv_channels and has_image(space, self.image_layout):
            pad = self.image_layout != "widest"  # which is how format 1's weights were trained
            return Conv(mlp, self.conv_channels, self.precision, self.image_layout, pad)
        return mlp

    def new_policy(self, key: jax.Array, spec: EnvSpec, head: Head | None) -> Policy:
        """An untrained actor; see `Policy.create`."""
        torso, normalize = self.torso("actor", spec.observation), self.normalize_observations
        shared = self._shares_actors(spec)
        return Policy.create(key, self._seen(spec), torso, head, normalize=normalize, shared=shared)

    def new_value_function(self, key: jax.Array, spec: EnvSpec, central: bool) -> ValueFunction:
        """An untrained critic of states, or if not `central` of each agent's own observation."""
        agents, shared = len(spec.agents), self._shares_actors(spec)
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
        share, optimizers = 1 - progress + self.anneal_to * progress, {}
        for role in ROLES:
            rate, make = getattr(self, f"{role}_lr"), getattr(self, f"{role}_optimizer")
            rate = rate if f"{role}_lr" in self.schedules else rate * share
            optimizers[str(role)] = Optimizer(rate, self.max_grad_norm, make or self.optimizer)
        return optimizers

    def logged(self, state: State, progress: Scalar) -> Metrics:
        optimizers = self.at(state).optimizers(progress).items()
        rates: dict = {f"{role}_lr": optimizer.learning_rate for role, optimizer in optimizers}
        return super().logged(state, progress) | rates

    def _seen(self, spec: EnvSpec) -> EnvSpec:
        self.check(spec)
        return spec if self.sort_sets else dataclasses.replace(spec, sets=())

    def _encoder(self, spec: EnvSpec, central: bool, shared: bool) -> Encoder:
        return Encoder.create(
            self._seen(spec),
            normalize=self.normalize_observations,
            shared=shared,
            central=central,
            image_layout=self.image_layout,
        )

    def _cooperates(self, spec: EnvSpec) -> bool:
        return bool(spec.agents) and (spec.cooperative or self.critic == "team")

    def _team_reward(self, spec: EnvSpec) -> str | None:
        return self.team_reward if self._cooperates(spec) and self.team_reward != "own" else None

    def _shares_actors(self, spec: EnvSpec) -> bool:
        if self.shared_actors is None:
            return spec.cooperative and len(set(spec.members)) <= 1
        return self.shared_actors
