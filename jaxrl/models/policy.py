"""A trained policy, standing alone."""

from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.core.checks import as_array, as_key
from jaxrl.core.errors import InputError
from jaxrl.core.records import as_observation
from jaxrl.core.spaces import ArraySpace, map_space
from jaxrl.core.spec import EnvSpec
from jaxrl.models.encoding import add_moments, encode, example, start_moments, to_action
from jaxrl.models.network import Network
from jaxrl.ops.distributions import Categorical, Distribution, Gaussian
from jaxrl.ops.minibatch import merge_leading, split_leading

_FORBIDDEN = -1e9  # finite, so that 0 * logit is 0 in the entropy


class Policy(struct.PyTreeNode):
    """An actor's weights, observation statistics and action bounds. It takes raw observations."""

    params: Any
    moments: Any
    spec: EnvSpec = struct.field(pytree_node=False)
    network: Network = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls,
        key: jax.Array,
        spec: EnvSpec,
        torso: nn.Module,
        *,
        normalize: bool = True,
        shared: bool = False,
        std: Any = 1.0,
    ) -> Self:
        """An untrained policy, for an agent's `init`.

        Args:
            normalize: Whether observations are standardised by the moments that `observe` keeps.
            shared: Whether a team's agents use one set of weights.
            std: The spread of continuous actions, where their bounds are at -1 and 1.
        """
        network = Network(torso, spec.action_size, len(spec.agents), shared)
        moments = start_moments(spec.observation, spec.team_shape, normalize)
        inputs = encode(spec.observation, moments, example(spec.observation, (1, *spec.team_shape)))
        params = network.init(key, inputs, head_scale=0.01)
        if spec.continuous:
            params["log_std"] = jnp.full_like(params["head"]["bias"], jnp.log(std))
        return cls(params, moments, spec, network)

    def act(self, obs: Any, key: Any = None, mask: Any = None) -> Any:
        """The action for one observation or a batch of them: greedy, or sampled if given a key.

        `mask` is True for each allowed discrete action.
        """
        obs = as_observation(obs)
        value = map_space(lambda _, x: as_array("obs", x), self.spec.observation, obs.value)
        mask = obs.mask if mask is None else mask
        mask = None if mask is None else as_array("mask", mask)
        return _act(self, value, None if key is None else as_key(key), mask)

    def distribution(self, obs: Any) -> Distribution:
        """The distribution over flat samples, for observations with any batch axes."""
        obs = as_observation(obs)
        batch = self.batch_shape(obs)
        inputs = merge_leading(self.encode(obs), len(batch))
        outputs, _ = self.network.apply(self.params, inputs)
        return self.head(split_leading(outputs, batch), obs.mask)

    def to_action(self, sample: jax.Array) -> jax.Array:
        """A sample of `distribution` as an action that the environment accepts."""
        return to_action(self.spec, sample)

    def observe(self, obs: Any, axis_name: str | None = None) -> Self:
        """This policy with a batch of observations added to its statistics."""
        obs = as_observation(obs)
        moments = add_moments(self.spec.observation, self.moments, obs.value, obs.alive, axis_name)
        return self.replace(moments=moments)

    def encode(self, obs: Any) -> Any:
        """Observations as the torso takes them."""
        return encode(self.spec.observation, self.moments, as_observation(obs).value)

    def head(self, outputs: jax.Array, mask: Any) -> Distribution:
        """The distribution that the network's `outputs` describe."""
        used = self.spec.action_used
        if self.spec.continuous:
            if mask is not None:
                raise InputError("mask applies to discrete actions, and this policy's are a Box.")
            return Gaussian(outputs, self.params["log_std"], used)
        if mask is not None:
            if mask.shape != outputs.shape:
                raise InputError(f"mask must have shape {outputs.shape}; got {mask.shape}.")
            outputs = jnp.where(mask, outputs, _FORBIDDEN)
        if used is not None:  # lower still, in case the mask forbids everything
            outputs = jnp.where(used, outputs, 2 * _FORBIDDEN)
        return Categorical(outputs, self.spec.choices)

    def noise(self, key: jax.Array, batch: tuple[int, ...]) -> jax.Array:
        """What `distribution(obs).perturbed` takes, for observations with these batch axes."""
        draw: Any = jax.random.normal if self.spec.continuous else jax.random.gumbel
        return draw(key, (*batch, *self.spec.team_shape, self.spec.action_size), jnp.float32)

    def batch_shape(self, obs: Any) -> tuple[int, ...]:
        """The axes of `obs` that come before those of one observation."""
        batches = set()

        def measure(space: ArraySpace, x: Any) -> None:
            own = (*self.spec.team_shape, *space.shape)
            batch = x.shape[: max(x.ndim - len(own), 0)]
            if x.shape != (*batch, *own):
                raise InputError(f"obs must have shape {own}, after any batch axes; got {x.shape}.")
            batches.add(batch)

        map_space(measure, self.spec.observation, as_observation(obs).value)
        if len(batches) > 1:
            raise InputError(f"The parts of obs must have the same batch axes; got {batches}.")
        return batches.pop()


@jax.jit
def _act(policy: Policy, value: Any, key: Any, mask: Any) -> jax.Array:
    distribution = policy.distribution(as_observation(value).replace(mask=mask))
    return policy.to_action(distribution.mode() if key is None else distribution.sample(key))
