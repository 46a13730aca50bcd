"""Critics, and what they see of an observation."""

from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.core.records import as_observation
from jaxrl.core.spaces import Space
from jaxrl.core.spec import EnvSpec
from jaxrl.models.encoding import add_moments, arranged, encode, example, start_moments
from jaxrl.models.images import has_image
from jaxrl.models.network import Network
from jaxrl.models.recurrent import Past
from jaxrl.models.torsos import flatten
from jaxrl.ops.reward_scale import ValueScale


class View(struct.PyTreeNode):
    """Encodes observations for a critic.

    A central view is the environment's state, or else all agents' observations side by side.
    A local view is each agent's own observation.
    """

    moments: Any
    spec: EnvSpec = struct.field(pytree_node=False)
    central: bool = struct.field(pytree_node=False)
    layout: str = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls, spec: EnvSpec, central: bool, normalize: bool, layout: str, shared: bool = False
    ) -> Self:
        """A view that has seen nothing yet. `shared` says that one network judges each agent."""
        view = cls(None, spec, central, layout)
        team = () if shared and not central else view.team
        return view.replace(moments=start_moments(view.space, team, normalize))

    @property
    def _reads_state(self) -> bool:
        return self.central and self.spec.state is not None

    @property
    def space(self) -> Space:
        """The space of what it reads."""
        return self.spec.state if self.central and self.spec.state else self.spec.observation

    @property
    def team(self) -> tuple[int, ...]:
        """The agent axis of what it reads."""
        return () if self._reads_state else self.spec.team_shape

    def _read(self, obs: Any) -> Any:
        return obs.state if self._reads_state else arranged(self.spec, obs)

    def example(self) -> Any:
        """One encoded observation, as a batch."""
        zeros = example(self.space, (1, *self.team))
        return self.encode(as_observation(zeros).replace(state=zeros))

    def encode(self, obs: Any) -> Any:
        """A batch of observations as the critic's torso takes it."""
        obs = as_observation(obs)
        inputs = encode(self.space, self.moments, self._read(obs))
        if not (self.central and self.team):
            return inputs
        if obs.alive is not None:
            inputs = jax.tree.map(
                lambda x: jax.vmap(jax.vmap(jnp.where))(obs.alive, x, jnp.zeros_like(x)), inputs
            )
        # A team's images keep their shape, and its agent axis counts as channels.
        images = has_image(self.space, self.layout)
        return inputs if images else flatten(jax.vmap(flatten, 1, 1)(inputs))

    def observe(self, obs: Any, axis_name: str | None = None) -> Self:
        """This view with a batch of observations added to its statistics."""
        obs = as_observation(obs)
        seen, alive = self._read(obs), None if self._reads_state else obs.alive
        return self.replace(moments=add_moments(self.space, self.moments, seen, alive, axis_name))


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

    def example(self) -> Any:
        """One input of the network, as a batch."""
        return self.view.example()

    def apply(self, inputs: Any, past: Past | None = None) -> tuple[jax.Array, jax.Array]:
        """`[batch, (agent)]` values and the torso's features, for encoded observations."""
        values, features = self.network.apply(self.params, inputs, past)
        return values.reshape(len(values), *self.view.spec.team_shape), features


class ActionCritic(struct.PyTreeNode):
    """Q of a central view and all agents' actions: one for the team, or one for each agent.

    Values are in the rewards' own units. With a `scale`, the network's outputs are of unit size.
    """

    params: Any
    view: View
    scale: ValueScale | None
    network: Network = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls, key: jax.Array, view: View, torso: nn.Module, per_agent: bool, scaled: bool
    ) -> Self:
        """An untrained critic."""
        spec = view.spec
        scale = ValueScale.start(spec.team_shape if per_agent else ()) if scaled else None
        critic = cls(None, view, scale, Network(torso, 1, len(spec.agents) if per_agent else 0))
        return critic.replace(params=critic.network.init(key, critic.example()))

    def example(self) -> Any:
        """One input of the network, as a batch."""
        spec = self.view.spec
        return self._inputs(self.view.example(), jnp.zeros((1, *spec.team_shape, spec.action_size)))

    def apply(self, seen: Any, actions: jax.Array) -> jax.Array:
        """`[batch]` or `[batch, agent]` values of encoded observations and actions.

        `actions` is `[batch, (agent), size]`, or `[batch, critic, agent, size]` to show each
        agent's critic other actions.
        """
        outputs = self.network.apply(self.params, self._inputs(seen, actions))[0][..., 0]
        return outputs if self.scale is None else self.scale.to_value(outputs)

    def normalize(self, differences: jax.Array) -> jax.Array:
        """A batch of differences between values, in the units of the network's outputs."""
        return differences if self.scale is None else differences / self.scale.divisor[None]

    def rescale(
        self, reward: jax.Array, discount: jax.Array, where: jax.Array | None, axis_name: str | None
    ) -> Self:
        """This critic with a batch of steps added to its `scale`."""
        return self.replace(scale=self.scale and self.scale.add(reward, discount, where, axis_name))

    def _inputs(self, seen: Any, actions: jax.Array) -> Any:
        def for_each(x: jax.Array) -> jax.Array:
            critics = self.network.agents
            return jnp.repeat(x[:, None], critics, axis=1) if critics else x

        joint = (
            actions.reshape(*actions.shape[:2], -1)
            if actions.ndim == 4
            else for_each(flatten(actions))
        )
        return {"action": joint, "observation": jax.tree.map(for_each, seen)}
