"""Heads: what turns a network's outputs into a distribution over actions.

Continuous samples have their Box's bounds at -1 and 1.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.core.errors import InputError
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Array, Params, Scalar
from jaxrl.models.actions import first_mean
from jaxrl.ops.distributions import (
    MASKED,
    Categorical,
    Distribution,
    EpsilonGreedy,
    Gaussian,
    TanhGaussian,
)

SATURATED = 2.65  # where tanh passes 0.99


class Head(struct.PyTreeNode):
    """Base of heads. A subclass writes `__call__`, and `size` if it needs more outputs."""

    def size(self, spec: EnvSpec) -> int:
        """How many outputs the network must have. It may refuse `spec` with an `InputError`."""
        return spec.action_size

    def init(self, params: Params, spec: EnvSpec) -> tuple[Params, Self]:
        """The network's first parameters with any of the head's own added, and the head to keep."""
        return params, self

    def __call__(
        self, outputs: jax.Array, params: Params, spec: EnvSpec, mask: Array | None
    ) -> Distribution:
        """The distribution for `[..., (agent), size]` outputs. `mask` marks allowed choices."""
        raise NotImplementedError

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """What `from_noise` takes, for actions of `[..., action_size]`. By default, keys."""
        return jax.random.split(key, shape[:-1])


class CategoricalHead(Head):
    """The outputs are logits."""

    def size(self, spec: EnvSpec) -> int:
        if spec.continuous:
            raise InputError(f"{type(self).__name__} needs discrete actions; got {spec.action}.")
        return spec.action_size

    def __call__(
        self, outputs: jax.Array, params: Params, spec: EnvSpec, mask: Array | None
    ) -> Distribution:
        return masked_choices(outputs, spec, mask)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.gumbel(key, shape, jnp.float32)


class EpsilonGreedyHead(CategoricalHead):
    """The outputs are the actions' values; see `EpsilonGreedy`."""

    epsilon: Scalar = 0.05
    temperature: Scalar = 0.0

    def __call__(
        self, outputs: jax.Array, params: Params, spec: EnvSpec, mask: Array | None
    ) -> Distribution:
        return EpsilonGreedy(masked_choices(outputs, spec, mask), self.epsilon, self.temperature)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return super().noise(key, (*shape[:-1], shape[-1] + 1))


class DuelingHead(EpsilonGreedyHead):
    """The outputs are advantages A and then V, for Q = V + A - mean(A) (Wang et al., 2016)."""

    def size(self, spec: EnvSpec) -> int:
        return super().size(spec) + 1

    def __call__(
        self, outputs: jax.Array, params: Params, spec: EnvSpec, mask: Array | None
    ) -> Distribution:
        advantages, value = outputs[..., :-1], outputs[..., -1:]
        centred = advantages - advantages.mean(-1, keepdims=True)
        return super().__call__(value + centred, params, spec, mask)


class _NormalHead(Head):
    def size(self, spec: EnvSpec) -> int:
        if not spec.continuous:
            raise InputError(f"{type(self).__name__} needs a Box of actions; got {spec.action}.")
        return spec.action_size

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.normal(key, shape, jnp.float32)


class GaussianHead(_NormalHead):
    """The outputs are means. The standard deviation is a parameter, which starts at `std`."""

    std: Scalar | None = 1.0

    def init(self, params: Params, spec: EnvSpec) -> tuple[Params, Self]:
        assert self.std is not None
        bias, mean = params["head"]["bias"], first_mean(spec.action_box)
        mean = mean.mean(0) if mean.ndim > bias.ndim else mean  # unequal agents, shared weights
        head = params["head"] | {"bias": jnp.broadcast_to(mean, bias.shape).astype(bias.dtype)}
        log_std = jnp.full_like(bias, jnp.log(self.std))
        return params | {"head": head, "log_std": log_std}, self.replace(std=None)

    def __call__(
        self, outputs: jax.Array, params: Params, spec: EnvSpec, mask: Array | None
    ) -> Distribution:
        return Gaussian(outputs, params["log_std"], spec.action_used)


class DeterministicHead(_NormalHead):
    """The action is tanh of the outputs. Samples add Gaussian noise of `exp(log_std)`."""

    log_std: jax.Array

    def __call__(
        self, outputs: jax.Array, params: Params, spec: EnvSpec, mask: Array | None
    ) -> Distribution:
        return Gaussian(jnp.tanh(outputs), self.log_std, spec.action_used)


class TanhGaussianHead(_NormalHead):
    """The outputs are a `TanhGaussian`'s means, and its log standard deviations within [-10, 2]."""

    def size(self, spec: EnvSpec) -> int:
        return 2 * super().size(spec)

    def __call__(
        self, outputs: jax.Array, params: Params, spec: EnvSpec, mask: Array | None
    ) -> Distribution:
        mean, log_std = jnp.split(outputs, 2, axis=-1)
        return TanhGaussian(Gaussian(mean, jnp.clip(log_std, -10, 2), spec.action_used))


HEADS = (
    CategoricalHead,
    EpsilonGreedyHead,
    DuelingHead,
    GaussianHead,
    DeterministicHead,
    TanhGaussianHead,
)


def masked_choices(logits: jax.Array, spec: EnvSpec, mask: Array | None) -> Categorical:
    """The choices of `logits`, less those that `mask` forbids and a team's padding."""
    if mask is not None:
        if mask.shape != logits.shape:
            raise InputError(f"mask must have shape {logits.shape}; got {mask.shape}.")
        if spec.turn_based:  # a player that waits passes, by its first choice
            first = np.concatenate([np.arange(size) == 0 for size in spec.choices])
            mask = jnp.where(mask.any(-1, keepdims=True), mask, np.broadcast_to(first, mask.shape))
        logits = jnp.where(mask, logits, MASKED)
    if spec.action_used is not None:  # lower still, in case the mask forbids everything
        logits = jnp.where(jnp.broadcast_to(spec.action_used, logits.shape), logits, 2 * MASKED)
    return Categorical(logits, spec.choices)
