"""Policies that see nothing: random ones, and constant ones."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.core.records import as_observation
from jaxrl.core.spaces import Box
from jaxrl.core.spec import EnvSpec
from jaxrl.ops.distributions import Categorical


class Blind(struct.PyTreeNode):
    """A policy that obeys masks and sees nothing else.

    Given a key it acts at random. Otherwise it takes the allowed action nearest to `choice`,
    or in a Box to zero.
    """

    spec: EnvSpec = struct.field(pytree_node=False)
    choice: int = 0

    @jax.jit
    def act(self, obs: object, key: jax.Array | None = None) -> jax.Array:
        """The actions for a batch of observations."""
        seen, spec = as_observation(obs), self.spec
        batch = (len(jax.tree.leaves(seen.value)[0]), *spec.team_shape)
        shape = (*batch, spec.action_size)
        if isinstance(spec.action, Box):
            return _in_box(spec.action_box, shape, key).reshape(*batch, *spec.action.shape)
        if key is None:
            index = np.concatenate([np.arange(size) for size in spec.choices])
            logits = jnp.broadcast_to(-abs(index - self.choice), shape)
        else:
            logits = jax.random.uniform(key, shape)
        for allowed in (seen.mask, spec.action_used):
            if allowed is not None:
                logits = jnp.where(jnp.broadcast_to(allowed, shape), logits, -jnp.inf)
        chosen = Categorical(logits, spec.choices).mode().reshape(*batch, *spec.action.shape)
        return chosen + np.broadcast_to(spec.action.start, chosen.shape)


def _in_box(box: Box, shape: tuple[int, ...], key: jax.Array | None) -> jax.Array:
    """Uniform between two bounds, and otherwise normal around the allowed value nearest zero."""
    low, high, bounded = (np.broadcast_to(x, shape) for x in (box.low, box.high, box.bounded))
    rest = np.clip(0, low, high)
    if key is None:
        return jnp.asarray(rest)
    ends = np.where(bounded, low, 0), np.where(bounded, high, 0)
    inside = jax.random.uniform(key, shape, jnp.float32, *ends)
    around = rest + jax.random.normal(key, shape, jnp.float32)
    return jnp.clip(jnp.where(bounded, inside, around), low, high)
