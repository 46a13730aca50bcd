"""How a team's action values make up the value that is learnt."""

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.core.records import Batch, Obs, Transition, as_observation
from jaxrl.ops.cooperation import pooled


class Mixer(struct.PyTreeNode):
    """With `vdn`, the agents' values add up to that of their mean reward (Sunehag et al., 2018).

    Without, each agent learns by itself from its own reward, as a single agent does.
    """

    vdn: bool = struct.field(pytree_node=False)

    def __call__(self, values: jax.Array, obs: Obs) -> jax.Array:
        """`[..., (agent)]` values; with `vdn` each is the sum over the agents that are present."""
        if not self.vdn:
            return values
        total = values.sum(-1, keepdims=True, where=as_observation(obs).alive)
        return jnp.broadcast_to(total, values.shape)

    def pool[Steps: Transition](self, steps: Steps) -> Steps:
        """`steps` with the rewards and the episode ends that those values are of."""
        if not self.vdn:
            return steps
        successor = as_observation(steps.next_obs)
        going = ~jnp.logical_or(steps.terminated, steps.truncated)
        present = ~steps.terminated if successor.alive is None else successor.alive
        # An agent that is truncated alone has left: the others' values stand for the team's.
        present = present & ~(going.any(-1, keepdims=True) & steps.truncated)
        steps = pooled(steps, "mean").replace(next_obs=successor.replace(alive=present))
        if isinstance(steps, Batch):  # the team goes on while any agent does
            discount = steps.discount.max(-1, keepdims=True)
            return steps.replace(discount=jnp.broadcast_to(discount, steps.reward.shape))
        return steps
