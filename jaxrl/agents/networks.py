"""The settings that every agent's networks share."""

import dataclasses

import flax.linen as nn

from jaxrl.agents.agent import Agent
from jaxrl.agents.learner import MakeOptimizer, adam
from jaxrl.core.config import choice, code, count, number
from jaxrl.core.spaces import Space
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Scalar
from jaxrl.models.conv import Conv
from jaxrl.models.images import LAYOUTS, has_image
from jaxrl.models.torsos import ACTIVATIONS, MLP, PRECISIONS

# The settings that only the built-in torso reads.
OF_TORSO = ("activation", "layer_norm", "conv_channels", "image_layout", "precision")


class Networks[State](Agent[State]):
    """Base of `ActorCritic` and `ValueBased`: layers, normalisation and optimisers."""

    anneal_to: float = number(
        0.02, "Learning rates fall linearly to this share of the first.", constant=True
    )
    max_grad_norm: float | None = number(
        0.5, "Clip each network's gradient to this; None for no limit.", low=1e-12, optional=True
    )
    activation: str = choice("tanh", "The hidden layers' activation.", tuple(ACTIVATIONS))
    layer_norm: bool = choice(False, "Standardise each dense layer before its activation.")
    conv_channels: int = count(16, "An image's first convolution's width; 0 for none.", minimum=0)
    image_layout: str = choice("auto", "Where an image's channels are.", LAYOUTS)
    precision: str = choice("float32", "What hidden layers compute in.", tuple(PRECISIONS))
    normalize_observations: bool = choice(True, "Standardise observations by running statistics.")
    normalize_rewards: bool = choice(True, "Learn values in units of their standard deviation.")
    sort_sets: bool = choice(True, "Show the sets that an environment declares nearest first.")
    shared_actors: bool | None = choice(
        None,
        "Whether a team's agents share weights. None: if alike, and cooperative or taking turns.",
        (None, True, False),
    )
    optimizer: MakeOptimizer = code(adam, "A function of the learning rate, such as optax.adamw.")

    def check(self, spec: EnvSpec) -> None:
        """Refuse settings that cannot apply to this environment."""
        if not spec.agents:
            self.refuse_changed("shared_actors", "this environment has a single agent")
        if not spec.sets:
            self.refuse_changed("sort_sets", "this environment declares no sets")
        spaces = [space for space in (spec.observation, spec.state) if space is not None]
        if not any(has_image(space, self.image_layout) for space in spaces):
            for name in ("conv_channels", "image_layout"):
                self.refuse_changed(name, "this environment has no images")
        if not self.conv_channels:
            self.refuse_changed("image_layout", "conv_channels=0 leaves out the convolutions")

    def layers(self, hidden: tuple[int, ...], space: Space) -> nn.Module:
        """Dense layers of these widths, behind convolutions if `space` holds an image."""
        mlp = MLP(hidden, self.activation, self.precision, self.layer_norm)
        if self.conv_channels and has_image(space, self.image_layout):
            plain = self.image_layout == "widest"  # which is how format 1's weights were trained
            how = self.precision, self.image_layout, not plain, self.layer_norm and not plain
            return Conv(mlp, self.conv_channels, *how)
        return mlp

    def annealed(self, name: str, progress: Scalar) -> Scalar:
        """The learning rate `name` at `progress`. A schedule is not annealed too."""
        rate, share = getattr(self, name), 1 - progress + self.anneal_to * progress
        return rate if name in self.schedules else rate * share

    def seen(self, spec: EnvSpec) -> EnvSpec:
        """`spec`, checked, as the networks are to see it."""
        self.check(spec)
        return spec if self.sort_sets else dataclasses.replace(spec, sets=())

    def shares_weights(self, spec: EnvSpec) -> bool:
        """Whether a team's agents act by one set of weights."""
        if self.shared_actors is None:
            return (spec.cooperative or spec.turn_based) and len(set(spec.members)) <= 1
        return self.shared_actors
