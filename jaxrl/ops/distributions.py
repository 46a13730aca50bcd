"""Action distributions. A sample is flat: `[..., entries]`.

Sampling takes its noise as an argument, so that a whole rollout's can be drawn at once.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax


def _fold(operation: Any, x: jax.Array) -> jax.Array:
    """Reduce the first axis. A few rows are spelt out, since elementwise steps fuse into one."""
    return functools.reduce(operation, jnp.unstack(x)) if len(x) <= 8 else operation.reduce(x, 0)


class Categorical(struct.PyTreeNode):
    """Independent choices, whose logits lie side by side in groups of `sizes`."""

    logits: jax.Array
    sizes: tuple[int, ...] = struct.field(pytree_node=False)

    def _groups(self, x: jax.Array) -> list[jax.Array]:
        # Choices go first: reducing a short last axis is slow on a CPU.
        return jnp.split(jnp.moveaxis(x, -1, 0), np.cumsum(self.sizes)[:-1].tolist())

    def _log_probs(self) -> jax.Array:
        shifted = [
            x - _fold(jnp.maximum, lax.stop_gradient(x))[None] for x in self._groups(self.logits)
        ]
        return jnp.concatenate([x - jnp.log(_fold(jnp.add, jnp.exp(x)))[None] for x in shifted])

    def log_probs(self) -> jax.Array:
        """The log-probability of every choice, laid out as the logits."""
        return jnp.moveaxis(self._log_probs(), 0, -1)

    def log_prob(self, sample: jax.Array) -> jax.Array:
        """The log-probability of `sample`, summed over its entries."""
        chosen = jnp.moveaxis(one_hot(sample, self.sizes, bool), -1, 0)
        return _fold(jnp.add, jnp.where(chosen, self._log_probs(), 0))

    def entropy(self) -> jax.Array:
        """The entropy in nats, summed over entries."""
        log_probs = self._log_probs()
        return -_fold(jnp.add, jnp.exp(log_probs) * log_probs)

    def mode(self) -> jax.Array:
        """The most likely sample."""
        return self.perturbed(0.0)

    def perturbed(self, noise: Any) -> jax.Array:
        """A sample, given standard Gumbel noise shaped like the logits."""
        choices = [x.argmax(0) for x in self._groups(self.logits + noise)]
        return jnp.stack(choices, -1).astype(jnp.int32)

    def sample(self, key: jax.Array) -> jax.Array:
        """A random sample."""
        return self.perturbed(jax.random.gumbel(key, self.logits.shape, self.logits.dtype))


class Gaussian(struct.PyTreeNode):
    """Independent normal entries. Those where `used` is False are padding and count for nothing."""

    mean: jax.Array
    log_std: jax.Array
    used: Any = None

    def _total(self, terms: jax.Array) -> jax.Array:
        terms = self._each(terms)
        return (terms if self.used is None else jnp.where(self._each(self.used), terms, 0)).sum(-1)

    def _each(self, x: jax.Array) -> jax.Array:
        return jnp.broadcast_to(x, self.mean.shape)

    def log_prob(self, sample: jax.Array) -> jax.Array:
        """The log-density of `sample`, summed over its entries."""
        z = (sample - self.mean) * self._each(jnp.exp(-self.log_std))
        return self._total(-0.5 * z**2 - self._each(self.log_std) - 0.5 * math.log(2 * math.pi))

    def entropy(self) -> jax.Array:
        """The differential entropy in nats, summed over entries."""
        return self._total(self.log_std + 0.5 * math.log(2 * math.pi * math.e))

    def mode(self) -> jax.Array:
        """The mean."""
        return self.mean

    def perturbed(self, noise: Any) -> jax.Array:
        """A sample, given standard normal noise shaped like the mean."""
        return self.mean + self._each(jnp.exp(self.log_std)) * noise

    def sample(self, key: jax.Array) -> jax.Array:
        """A random sample."""
        return self.perturbed(jax.random.normal(key, self.mean.shape, self.mean.dtype))


Distribution = Categorical | Gaussian


def one_hot(sample: Any, sizes: tuple[int, ...], dtype: Any = jnp.float32) -> jax.Array:
    """`[..., entries]` of integers as `[..., sum(sizes)]`, each entry one-hot in its own group."""
    choice = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes])
    entry = sample if len(sizes) == 1 else sample[..., np.repeat(np.arange(len(sizes)), sizes)]
    return (entry == choice.reshape(*[1] * (entry.ndim - 1), -1)).astype(dtype)
