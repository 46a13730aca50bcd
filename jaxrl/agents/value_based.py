"""The settings of a Q-network that acts epsilon-greedily, and what they describe."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.learner import Optimizer
from jaxrl.agents.networks import OF_TORSO, Networks
from jaxrl.core.config import choice, code, number, sizes
from jaxrl.core.errors import InputError
from jaxrl.core.spaces import Space
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics, Scalar
from jaxrl.models.heads import DuelingHead, EpsilonGreedyHead
from jaxrl.models.mixing import Mixer
from jaxrl.models.modules import Torso
from jaxrl.models.policy import Policy
from jaxrl.models.recurrent import as_torso


class ValueBased[State](Networks[State]):
    """Settings for one Q-network. It has no algorithm: see `DQN` and `PQN`."""

    activation: str = "relu"
    layer_norm: bool = True
    max_grad_norm: float | None = 10.0
    lr: float = number(2e-3, "The first learning rate.")
    hidden: tuple[int, ...] = sizes((64, 64), "The widths of the layers.")
    torso: Torso | None = code(None, "A Linen or NNX module in place of hidden.")
    dueling: bool = choice(False, "Learn each action's advantage apart from the state's value.")
    epsilon: float = number(0.02, "The share of random actions, once it has fallen from 1.", high=1)
    exploration_fraction: float = number(
        0.2, "The share of the run over which it falls.", high=1, constant=True
    )
    mixer: str | None = choice(
        None,
        "Whether a team's values add up, or each agent learns alone. None: vdn if cooperative.",
        (None, "vdn", "independent"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.torso is not None:
            vars(self)["torso"] = as_torso("torso", self.torso)
            for name in ("hidden", *OF_TORSO):
                self.refuse_changed(name, "torso replaces those layers")
        if "lr" in self.schedules:
            self.refuse_changed("anneal_to", "lr is a schedule")
        if "epsilon" in self.schedules:
            self.refuse_changed("exploration_fraction", "epsilon is a schedule")

    def check(self, spec: EnvSpec) -> None:
        """Refuse a Box of actions, and settings that cannot apply."""
        if spec.continuous:
            raise InputError(
                f"{type(self).__name__} needs discrete actions; got {spec.action}. "
                "Use SAC, TD3 or PPO."
            )
        super().check(spec)
        if not spec.agents:
            self.refuse_changed("mixer", "this environment has a single agent")

    def q_torso(self, space: Space) -> nn.Module:
        """The Q-network's torso, for inputs from `space`."""
        return (
            self.layers(self.hidden, space) if self.torso is None else as_torso("torso", self.torso)
        )

    def new_q_network(self, key: jax.Array, spec: EnvSpec) -> Policy:
        """An untrained one. A call gives an `EpsilonGreedy`, which holds the actions' values."""
        head = (DuelingHead if self.dueling else EpsilonGreedyHead)(epsilon=jnp.float32(1))
        how = {"normalize": self.normalize_observations, "shared": self.shares_weights(spec)}
        return Policy.create(key, self.seen(spec), self.q_torso(spec.observation), head, **how)

    def new_mixer(self, spec: EnvSpec) -> Mixer:
        """How a team's values combine."""
        vdn = spec.cooperative if self.mixer is None else self.mixer == "vdn"
        return Mixer(vdn and bool(spec.agents))

    def q_optimizer(self, progress: Scalar = 0.0) -> Optimizer:
        """The Q-network's, with its learning rate annealed to `progress`."""
        return Optimizer(self.annealed("lr", progress), self.max_grad_norm, self.optimizer)

    def epsilon_at(self, progress: Scalar) -> jax.Array:
        """The share of random actions at `progress`. A schedule is taken as it is."""
        left = 0.0
        if "epsilon" not in self.schedules:
            left = jnp.maximum(1 - progress / jnp.maximum(self.exploration_fraction, 1e-9), 0)  # type: ignore[assignment]
        return jnp.asarray(self.epsilon + left * (1 - self.epsilon), jnp.float32)

    def logged(self, state: State, progress: Scalar) -> Metrics:
        now = self.at(state)
        own: dict = {"lr": now.annealed("lr", progress), "epsilon": now.epsilon_at(progress)}
        return super().logged(state, progress) | own


def with_epsilon(q: Policy, epsilon: Scalar) -> Policy:
    """`q`, taking this share of its sampled actions at random."""
    return q.replace(head=q.head.replace(epsilon=jnp.asarray(epsilon, jnp.float32)))
