"""A policy, standing alone."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxrl.core import team
from jaxrl.core.checks import as_array, as_key, is_traced
from jaxrl.core.errors import InputError
from jaxrl.core.records import Obs, Observation, as_observation
from jaxrl.core.spaces import ArraySpace, map_space
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Array, ArrayLike, Seed
from jaxrl.models import validity
from jaxrl.models.actions import from_action, to_action
from jaxrl.models.encoding import Encoder
from jaxrl.models.heads import CategoricalHead, GaussianHead, Head
from jaxrl.models.model import Model
from jaxrl.models.modules import Torso
from jaxrl.models.network import Network, Output
from jaxrl.models.recurrent import Carry, as_torso
from jaxrl.ops.distributions import Distribution
from jaxrl.ops.minibatch import merge_leading, split_leading

type Mask = ArrayLike | Mapping[str, ArrayLike] | None


class Policy(Model):
    """An encoder, a network and a head. It takes raw observations, and needs no agent."""

    head: Head

    @classmethod
    def create(
        cls,
        key: jax.Array,
        spec: EnvSpec,
        torso: Torso,
        head: Head | None = None,
        *,
        normalize: bool = True,
        shared: bool = False,
    ) -> Self:
        """An untrained policy, for an agent's `init`.

        Args:
            key: Draws its weights.
            spec: The environment's.
            torso: A Linen or NNX module from encoded observations to `[batch, features]`.
            head: By default a `GaussianHead` for a Box, and otherwise a `CategoricalHead`.
            normalize: Whether observations are standardised; see `update_statistics`.
            shared: Whether a team's agents use one set of weights.
        """
        head = head or (GaussianHead() if spec.continuous else CategoricalHead())
        if not isinstance(head, Head):
            raise InputError(f"head must be an instance of jaxrl.Head; got {head!r}.")
        encoder = Encoder.create(spec, normalize=normalize, shared=shared)
        network = Network(as_torso("torso", torso), head.size(spec), len(spec.agents), shared)
        policy = cls.build(key, encoder, network, head, head_scale=0.01)
        params, head = head.init(policy.params, spec)
        return policy.replace(params=params, head=head)

    def act(self, obs: Obs | ArrayLike, key: Seed | None = None, mask: Mask = None) -> Any:
        """Choose actions.

        Args:
            obs: One observation, a batch, or PettingZoo's `{agent: observation}`.
            key: Samples the actions. Without it they are greedy.
            mask: True for each allowed discrete action, `[..., (agent), choices]`.

        Returns:
            Actions in the form of `obs`. For NumPy arrays they suit a host environment.
        """
        if self.network.state_size:
            raise InputError(
                "This policy has memory. Start with memory = policy.initial_memory(), and call "
                "memory, action = policy.step(memory, obs)."
            )
        return self.step(None, obs, key=key, mask=mask)[1]

    def initial_memory(self, batch: tuple[int, ...] = ()) -> jax.Array | None:
        """The recurrent state that `step` starts from, `[*batch, (agent), size]`, or None."""
        return self.network.initial_state(batch)

    def step(
        self,
        memory: ArrayLike | None,
        obs: Any,
        reset: ArrayLike = False,
        key: Seed | None = None,
        mask: Any = None,
    ) -> tuple[Any, Any]:
        """`act` for a recurrent policy. `reset` is True where `obs` starts an episode.

        Returns:
            The recurrent state to pass next as `memory`, and the actions.
        """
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
        carry = None
        if self.network.state_size:
            carry = Carry(as_array("memory", memory), as_array("reset", reset))
        elif memory is not None:
            raise InputError("This policy has no memory: pass None, as initial_memory() gives.")

        obs = Observation(value, mask, alive=obs.alive)
        memory, action, bad = _step(self, obs, carry, None if key is None else as_key(key))
        if not is_traced(bad) and bad:
            validity.check_weights(self)
            validity.check_observations(self.spec, jax.device_get(obs), name="obs")
            raise InputError("The policy's outputs are NaN. Its memory and obs must be finite.")
        if names is not None:
            return memory, team.unpack(self.spec, action, names)
        on_device = is_traced(action) or isinstance(jax.tree.leaves(value)[0], jax.Array)
        return memory, action if on_device else team.to_host(self.spec, action)

    def distribution(self, obs: Obs) -> Any:
        """The head's `Distribution`, for observations with any batch axes. A call gives it too."""
        return self.from_outputs(self.forward(obs).outputs, as_observation(obs).mask)

    __call__ = distribution

    def forward(self, obs: Obs, carry: Carry | None = None) -> Output:
        """The network's results for one step, with any batch axes. `carry` may lack those."""
        batch = self.batch_shape(obs)
        if carry is not None:
            whole = (*batch, *self.spec.team_shape, self.network.state_size)
            state, reset = carry
            if state.shape not in (whole, whole[len(batch) :]) or reset.shape not in (batch, ()):
                raise InputError(
                    f"For this obs, memory must have shape {whole} and reset {batch}, with or "
                    f"without the batch axes; got {state.shape} and {reset.shape}."
                )
            state = jnp.broadcast_to(state, whole).astype(jnp.float32)
            carry = Carry(state, jnp.broadcast_to(reset, batch))
        inputs, carry = merge_leading((self.encoder(obs), carry), len(batch))
        return split_leading(self.apply(inputs, carry), batch)

    def from_outputs(self, outputs: jax.Array, mask: Array | None) -> Any:
        """The `Distribution` that the network's `outputs` describe, under an action mask."""
        if mask is not None and self.spec.continuous:
            raise InputError("mask applies to discrete actions, and this policy's are a Box.")
        return self.head(outputs, self.params, self.spec, mask)

    def to_action(self, sample: jax.Array) -> jax.Array:
        """A sample of `distribution` as an action that the environment accepts."""
        return to_action(self.spec, sample)

    def from_action(self, action: jax.Array) -> jax.Array:
        """Actions as `[..., (agent), action_size]`: one-hot, or with their bounds at -1 and 1."""
        return from_action(self.spec, action)

    def noise(self, key: jax.Array, batch: tuple[int, ...]) -> jax.Array:
        """What `distribution(obs).from_noise` takes, for observations with these batch axes."""
        return self.head.noise(key, (*batch, *self.spec.team_shape, self.spec.action_size))

    def batch_shape(self, obs: Obs) -> tuple[int, ...]:
        """The axes of `obs` that come before those of one observation."""
        batches = set()

        def measure(space: ArraySpace, x: Array) -> None:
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
    policy: Policy, obs: Observation, carry: Carry | None, key: jax.Array | None
) -> tuple[jax.Array | None, jax.Array, jax.Array]:
    """The recurrent state, the action, and whether bad values led to it."""
    outputs, _, state = policy.forward(obs, carry)
    distribution: Distribution = policy.from_outputs(outputs, obs.mask)
    sample = distribution.mode() if key is None else distribution.sample(key)
    bad = validity.has_bad_observation(policy.spec, obs, kept_axes=0)
    for x in jax.tree.leaves(distribution):
        bad |= jnp.isnan(x).any()
    return state, policy.to_action(sample), bad
