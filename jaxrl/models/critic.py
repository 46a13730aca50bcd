"""A critic, and what it sees of an observation."""

from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.core.records import as_observation
from jaxrl.core.spaces import Space
from jaxrl.core.spec import EnvSpec
from jaxrl.models.encoding import add_moments, encode, example, start_moments
from jaxrl.models.network import Network
from jaxrl.models.torsos import flatten


class View(struct.PyTreeNode):
    """Encodes observations for a critic.

    A central view is the environment's state, or else all agents' observations side by side.
    A local view is each agent's own observation.
    """

    moments: Any
    spec: EnvSpec = struct.field(pytree_node=False)
    central: bool = struct.field(pytree_node=False)

    @classmethod
    def create(cls, spec: EnvSpec, central: bool, normalize: bool) -> Self:
        """A view that has seen nothing yet."""
        view = cls(None, spec, central)
        return view.replace(moments=start_moments(view._space, view._team, normalize))

    @property
    def _reads_state(self) -> bool:
        return self.central and self.spec.state is not None

    @property
    def _space(self) -> Space:
        return self.spec.state if self._reads_state else self.spec.observation  # type: ignore[return-value]

    @property
    def _team(self) -> tuple[int, ...]:
        return () if self._reads_state else self.spec.team_shape

    def example(self) -> Any:
        """One encoded observation, as a batch."""
        zeros = example(self._space, (1, *self._team))
        return self.encode(as_observation(zeros).replace(state=zeros))

    def encode(self, obs: Any) -> Any:
        """A batch of observations as the critic's torso takes it."""
        obs = as_observation(obs)
        inputs = encode(self._space, self.moments, obs.state if self._reads_state else obs.value)
        if not (self.central and self._team):
            return inputs
        each = jax.vmap(flatten, 1, 1)(inputs)
        return flatten(each if obs.alive is None else jnp.where(obs.alive[..., None], each, 0))

    def observe(self, obs: Any, axis_name: str | None = None) -> Self:
        """This view with a batch of observations added to its statistics."""
        obs = as_observation(obs)
        seen, alive = (obs.state, None) if self._reads_state else (obs.value, obs.alive)
        return self.replace(moments=add_moments(self._space, self.moments, seen, alive, axis_name))


class Critic(struct.PyTreeNode):
    """State values, one for each agent."""

    params: Any
    view: View
    network: Network = struct.field(pytree_node=False)

    @classmethod
    def create(cls, key: jax.Array, view: View, torso: nn.Module, shared: bool) -> Self:
        """An untrained critic. A central one is a single network with an output for each agent."""
        agents = len(view.spec.agents)
        central = Network(torso, max(agents, 1))
        network = central if view.central else Network(torso, 1, agents, shared)
        return cls(network.init(key, view.example()), view, network)

    def apply(self, inputs: Any) -> tuple[jax.Array, jax.Array]:
        """`[batch, (agent)]` values and the torso's features, for encoded observations."""
        values, features = self.network.apply(self.params, inputs)
        return values.reshape(len(values), *self.view.spec.team_shape), features
