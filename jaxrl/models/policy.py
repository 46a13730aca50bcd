"""A trained policy, standing alone."""

from collections.abc import Mapping
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.core import team
from jaxrl.core.checks import as_array, as_key, is_traced
from jaxrl.core.errors import InputError
from jaxrl.core.records import Observation, as_observation
from jaxrl.core.spaces import ArraySpace, map_space
from jaxrl.core.spec import EnvSpec
from jaxrl.models import validity
from jaxrl.models.encoding import (
    add_moments,
    arranged,
    encode,
    example,
    first_mean,
    start_moments,
    to_action,
)
from jaxrl.models.network import Network
from jaxrl.models.recurrent import Past
from jaxrl.ops.distributions import Categorical, Distribution, Gaussian
from jaxrl.ops.minibatch import merge_leading, split_leading

_FORBIDDEN = -1e9  # finite, so that 0 * logit is 0 in the entropy


class Policy(struct.PyTreeNode):
    """An actor's weights, observation statistics and action bounds. It takes raw observations.

    A policy that is `squash`ed passes its outputs through tanh, and explores with a set `log_std`;
    any other learns its own among its `params`.
    """

    params: Any
    moments: Any
    spec: EnvSpec = struct.field(pytree_node=False)
    network: Network = struct.field(pytree_node=False)
    squash: bool = struct.field(pytree_node=False, default=False)
    log_std: Any = None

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
        squash: bool = False,
    ) -> Self:
        """An untrained policy, for an agent's `init`.

        Args:
            normalize: Whether observations are standardised by the moments that `observe` keeps.
            shared: Whether a team's agents use one set of weights.
            std: The spread of continuous actions, where their bounds are at -1 and 1.
            squash: Whether continuous actions pass through tanh, and `std` is not learnt.
        """
        network = Network(torso, spec.action_size, len(spec.agents), shared)
        # With shared weights, moments of each agent's own would erase what tells them apart.
        moments = start_moments(spec.observation, () if shared else spec.team_shape, normalize)
        inputs = encode(spec.observation, moments, example(spec.observation, (1, *spec.team_shape)))
        params = network.init(key, inputs, head_scale=0.01)
        if squash:
            return cls(params, moments, spec, network, True, jnp.log(jnp.float32(std)))
        if spec.continuous:
            bias, aim = params["head"]["bias"], first_mean(spec.action_box)
            aim = aim.mean(0) if aim.ndim > bias.ndim else aim  # unequal agents, shared weights
            params["head"]["bias"] = jnp.broadcast_to(aim, bias.shape).astype(bias.dtype)
            params["log_std"] = jnp.full_like(bias, jnp.log(std))
        return cls(params, moments, spec, network)

    def act(self, obs: Any, key: Any = None, mask: Any = None) -> Any:
        """The action for one observation, a batch, or PettingZoo's `{agent: observation}`.

        It is greedy, or sampled if given a key. `mask` is True for each allowed discrete action.
        Observations from the host get actions that a host environment accepts as they are.
        """
        if self.network.memory_size:
            raise InputError(
                "This policy has memory. Start with memory = policy.initial_memory(), and call "
                "memory, action = policy.step(memory, obs)."
            )
        return self.step(None, obs, key=key, mask=mask)[1]

    def initial_memory(self, batch: tuple[int, ...] = ()) -> jax.Array | None:
        """The memory that `step` starts from, or None for a policy without."""
        return self.network.initial_memory(batch)

    def step(
        self, memory: Any, obs: Any, reset: Any = False, key: Any = None, mask: Any = None
    ) -> tuple[Any, Any]:
        """`act` with memory: `(memory, action)`. `reset` is True where `obs` starts an episode."""
        names = list(obs) if team.is_team_dict(self.spec, obs) else None
        if names is not None:
            obs, mask = team.pack(self.spec, obs, mask), None
        elif not self.spec.agents and isinstance(obs, Mapping):
            obs, own = team.split_mask(self.spec, obs)
            mask = own if mask is None else mask
        obs = as_observation(obs)
        value = map_space(lambda _, x: as_array("obs", x), self.spec.observation, obs.value)
        mask = obs.mask if mask is None else mask
        mask = None if mask is None else as_array("mask", mask)
        past = None
        if self.network.memory_size:
            past = Past(as_array("memory", memory), as_array("reset", reset))
        elif memory is not None:
            raise InputError("This policy has no memory: pass None, as initial_memory() gives.")
        obs = Observation(value, mask, alive=obs.alive)
        memory, action, bad = _step(self, obs, past, None if key is None else as_key(key))
        if not is_traced(bad) and bad:
            validity.check_weights(self)
            validity.check_observations(self.spec, jax.device_get(obs), name="obs")
            raise InputError("The policy's outputs are NaN. Its memory and obs must be finite.")
        if names is not None:
            return memory, team.unpack(self.spec, action, names)
        on_device = is_traced(action) or isinstance(jax.tree.leaves(value)[0], jax.Array)
        return memory, action if on_device else team.to_host(self.spec, action)

    def distribution(self, obs: Any) -> Distribution:
        """The distribution over flat samples, for observations with any batch axes."""
        return self.recall(obs, None)[1]

    def recall(self, obs: Any, past: Past | None) -> tuple[Any, Distribution]:
        """The memory after one step, and `distribution`. `past` may lack the batch axes."""
        obs = as_observation(obs)
        batch = self.batch_shape(obs)
        if past is not None:
            whole = (*batch, *self.spec.team_shape, self.network.memory_size)
            if past.memory.shape not in (whole, whole[len(batch) :]) or past.first.shape not in (
                batch,
                (),
            ):
                raise InputError(
                    f"For this obs, memory must have shape {whole} and reset {batch}, with or "
                    f"without the batch axes; got {past.memory.shape} and {past.first.shape}."
                )
            past = Past(
                jnp.broadcast_to(past.memory, whole).astype(jnp.float32),
                jnp.broadcast_to(past.first, batch),
            )
        inputs, past = merge_leading((self.encode(obs), past), len(batch))
        outputs, features = split_leading(self.network.apply(self.params, inputs, past), batch)
        return None if past is None else features, self.head(outputs, obs.mask)

    def to_action(self, sample: jax.Array) -> jax.Array:
        """A sample of `distribution` as an action that the environment accepts."""
        return to_action(self.spec, sample)

    def observe(self, obs: Any, axis_name: str | None = None) -> Self:
        """This policy with a batch of observations added to its statistics."""
        value, alive = arranged(self.spec, obs), as_observation(obs).alive
        moments = add_moments(self.spec.observation, self.moments, value, alive, axis_name)
        return self.replace(moments=moments)

    def encode(self, obs: Any) -> Any:
        """Observations as the torso takes them."""
        return encode(self.spec.observation, self.moments, arranged(self.spec, obs))

    def head(self, outputs: jax.Array, mask: Any) -> Distribution:
        """The distribution that the network's `outputs` describe."""
        used = self.spec.action_used
        if self.spec.continuous:
            if mask is not None:
                raise InputError("mask applies to discrete actions, and this policy's are a Box.")
            if self.squash:
                return Gaussian(jnp.tanh(outputs), self.log_std, used)
            return Gaussian(outputs, self.params["log_std"], used)
        if mask is not None:
            if mask.shape != outputs.shape:
                raise InputError(f"mask must have shape {outputs.shape}; got {mask.shape}.")
            outputs = jnp.where(mask, outputs, _FORBIDDEN)
        if used is not None:  # lower still, in case the mask forbids everything
            outputs = jnp.where(jnp.broadcast_to(used, outputs.shape), outputs, 2 * _FORBIDDEN)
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
def _step(
    policy: Policy, obs: Observation, past: Past | None, key: jax.Array | None
) -> tuple[jax.Array | None, jax.Array, jax.Array]:
    """The memory, the action, and whether bad values led to it."""
    memory, distribution = policy.recall(obs, past)
    sample = distribution.mode() if key is None else distribution.sample(key)
    bad = validity.has_bad_observation(policy.spec, obs, kept_axes=0)
    for x in jax.tree.leaves(distribution):
        bad |= jnp.isnan(x).any()
    return memory, policy.to_action(sample), bad
