"""A network with its parameters and its encoder."""

import dataclasses
from typing import Any, Self

import jax
from flax import struct

from jaxrl.core.records import Obs
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Nested, Params
from jaxrl.models.encoding import Encoder
from jaxrl.models.network import Network, Output
from jaxrl.models.recurrent import Carry


class Model(struct.PyTreeNode):
    """A function of raw observations, and the base of `Policy`, `ValueFunction` and `QFunction`.

    Attributes:
        key: None, except in a `Learner`'s loss. There it puts the network in training.
    """

    params: Params
    encoder: Encoder
    network: Network = struct.field(pytree_node=False)
    key: jax.Array | None = struct.field(default=None, kw_only=True)

    @classmethod
    def build(
        cls, key: jax.Array, encoder: Encoder, network: Network, *fields: Any, head_scale: float = 1
    ) -> Self:
        """An untrained model. `fields` are a subclass's own; see `Network` for `head_scale`."""
        model = cls({}, encoder, network, *fields)
        return model.replace(params=network.init(key, model.example(), head_scale))

    @property
    def spec(self) -> EnvSpec:
        """That of the environment which it is for."""
        return self.encoder.spec

    def __call__(self, obs: Obs) -> Any:
        """The outputs, `[batch, (agent), outputs]`, for a batch of observations."""
        return self.apply(self.encoder(obs)).outputs

    def apply(self, inputs: Nested, carry: Carry | None = None) -> Output:
        """The network's results for a batch of encoded inputs."""
        return self.network.apply(self.params, inputs, carry, self.key)

    def update_statistics(self, obs: Obs) -> Self:
        """This model with a batch of observations in its encoder's running statistics."""
        return self.replace(encoder=self.encoder.update(obs))

    def member(self, index: int) -> Self:
        """One member of an ensemble, by itself."""
        params = jax.tree.map(lambda x: x[index], self.params)
        return self.replace(params=params, network=dataclasses.replace(self.network, ensemble=0))

    def example(self) -> Nested:
        """One input of the network, as a batch."""
        return self.encoder.example()
