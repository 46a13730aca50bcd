"""Action distributions. A sample is flat: `[..., entries]`."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jax.typing import DTypeLike

from jaxrl.core.errors import InputError
from jaxrl.core.types import Array, Scalar

MASKED = -1e9  # a forbidden choice's logit: finite, so that 0 * logit is 0 in the entropy


class Distribution(struct.PyTreeNode):
    """Base of distributions. A subclass writes `mode`, `sample`, and what its agent needs more."""

    def mode(self) -> jax.Array:
        """The greedy sample, `[..., entries]`."""
        raise self._lacks("mode")

    def sample(self, key: jax.Array) -> jax.Array:
        """A random sample, `[..., entries]`."""
        raise self._lacks("sample")

    def log_prob(self, sample: jax.Array) -> jax.Array:
        """The log-probability or log-density of `sample`, summed over its entries: `[...]`."""
        raise self._lacks("log_prob")

    def entropy(self) -> jax.Array:
        """The entropy in nats, summed over entries: `[...]`."""
        raise self._lacks("entropy")

    def sample_and_log_prob(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A random sample, and its `log_prob`."""
        sample = self.sample(key)
        return sample, self.log_prob(sample)

    def from_noise(self, noise: jax.Array) -> jax.Array:
        """A sample, given what its head's `noise` drew."""
        return self.sample(noise.ravel()[0])

    def _lacks(self, method: str) -> InputError:
        return InputError(f"This agent needs a distribution with `{method}`; got {type(self)}.")


def _fold(operation: Any, x: jax.Array) -> jax.Array:
    """Reduce the first axis. A few rows are spelt out, since elementwise steps fuse into one."""
    return functools.reduce(operation, jnp.unstack(x)) if len(x) <= 8 else operation.reduce(x, 0)


def _first_best(x: jax.Array) -> jax.Array:
    """The argmax over the first axis, spelt out likewise."""
    if len(x) > 8:
        return x.argmax(0).astype(jnp.int32)
    best, index = x[0], jnp.zeros(x.shape[1:], jnp.int32)
    for i in range(1, len(x)):
        best, index = jnp.maximum(best, x[i]), jnp.where(x[i] > best, i, index)
    return index


class Categorical(Distribution):
    """Independent choices, whose `logits` lie side by side in groups of `sizes`."""

    logits: jax.Array
    sizes: tuple[int, ...] = struct.field(pytree_node=False)

    def _groups(self, x: jax.Array) -> list[jax.Array]:
        # Choices go first: reducing a short last axis is slow on a CPU.
        return jnp.split(jnp.moveaxis(x, -1, 0), np.cumsum(self.sizes)[:-1].tolist())

    def _argmax(self, scores: jax.Array) -> jax.Array:
        return jnp.stack([_first_best(x) for x in self._groups(scores)], -1)

    def _log_probs(self) -> jax.Array:
        shifted = [
            x - _fold(jnp.maximum, lax.stop_gradient(x))[None] for x in self._groups(self.logits)
        ]
        return jnp.concatenate([x - jnp.log(_fold(jnp.add, jnp.exp(x)))[None] for x in shifted])

    def log_probs(self) -> jax.Array:
        """The log-probability of every choice, laid out as the logits."""
        return jnp.moveaxis(self._log_probs(), 0, -1)

    def log_prob(self, sample: jax.Array) -> jax.Array:
        chosen = jnp.moveaxis(one_hot(sample, self.sizes, bool), -1, 0)
        return _fold(jnp.add, jnp.where(chosen, self._log_probs(), 0))

    def entropy(self) -> jax.Array:
        log_probs = self._log_probs()
        return -_fold(jnp.add, jnp.exp(log_probs) * log_probs)

    def mode(self) -> jax.Array:
        return self._argmax(self.logits)

    def from_noise(self, noise: jax.Array) -> jax.Array:
        """A sample, given standard Gumbel noise shaped like the logits."""
        return self._argmax(self.logits + noise)

    def uniform(self, noise: jax.Array) -> jax.Array:
        """Any allowed choice with equal chance, given independent noise shaped like the logits."""
        return self._argmax(jnp.where(self.logits > MASKED, noise, self.logits))

    def sample(self, key: jax.Array) -> jax.Array:
        return self.from_noise(jax.random.gumbel(key, self.logits.shape, self.logits.dtype))

    def one_hot(self, sample: jax.Array) -> jax.Array:
        """`sample` laid out as the logits, with 1 at each choice that it made."""
        return one_hot(sample, self.sizes)


class EpsilonGreedy(Distribution):
    """With chance `epsilon` any allowed choice, and otherwise one at `temperature`.

    Attributes:
        choices: Its logits are the actions' values, with a very low one where forbidden.
        temperature: 0 takes the best choice, and 1 samples from the softmax.
    """

    choices: Categorical
    epsilon: Scalar
    temperature: Scalar

    def mode(self) -> jax.Array:
        return self.choices.mode()

    def value(self, chosen: jax.Array) -> jax.Array:
        """The value of one-hot actions, summed over a MultiDiscrete's entries; 0 if forbidden."""
        values = self.choices.logits
        return jnp.where((chosen > 0) & (values > MASKED), values, 0).sum(-1)

    def best(self) -> jax.Array:
        """The greedy actions, one-hot."""
        return self.choices.one_hot(self.mode())

    def from_noise(self, noise: jax.Array) -> jax.Array:
        """A sample, given standard Gumbel noise for each choice and for one more."""
        gumbel, chance = noise[..., :-1], jnp.exp(-jnp.exp(-noise[..., -1:]))
        usual = self.choices.from_noise(self.temperature * gumbel)
        return jnp.where(chance < self.epsilon, self.choices.uniform(gumbel), usual)

    def sample(self, key: jax.Array) -> jax.Array:
        *batch, size = self.choices.logits.shape
        return self.from_noise(jax.random.gumbel(key, (*batch, size + 1), jnp.float32))


class Gaussian(Distribution):
    """Independent normal entries. Those where `used` is False are padding and count for nothing."""

    mean: jax.Array
    log_std: jax.Array
    used: Array | None = None

    def total(self, terms: jax.Array) -> jax.Array:
        """The sum of `terms` over the entries that are used."""
        terms = self._each(terms)
        return (terms if self.used is None else jnp.where(self._each(self.used), terms, 0)).sum(-1)

    def _each(self, x: jax.Array) -> jax.Array:
        return jnp.broadcast_to(x, self.mean.shape)

    def log_prob(self, sample: jax.Array) -> jax.Array:
        z = (sample - self.mean) * self._each(jnp.exp(-self.log_std))
        return self.total(-0.5 * z**2 - self._each(self.log_std) - 0.5 * math.log(2 * math.pi))

    def entropy(self) -> jax.Array:
        return self.total(self.log_std + 0.5 * math.log(2 * math.pi * math.e))

    def mode(self) -> jax.Array:
        return self.mean

    def from_noise(self, noise: jax.Array) -> jax.Array:
        """A sample, given standard normal noise shaped like the mean."""
        return self.mean + self._each(jnp.exp(self.log_std)) * noise

    def sample(self, key: jax.Array) -> jax.Array:
        return self.from_noise(jax.random.normal(key, self.mean.shape, self.mean.dtype))


class TanhGaussian(Distribution):
    """`tanh(u)` for a Gaussian `u` (Haarnoja et al., 2018, appendix C). Samples have gradients."""

    gaussian: Gaussian

    def mode(self) -> jax.Array:
        return jnp.tanh(self.gaussian.mean)

    def from_noise(self, noise: jax.Array) -> jax.Array:
        """A sample, given standard normal noise shaped like the mean."""
        return jnp.tanh(self.gaussian.from_noise(noise))

    def sample(self, key: jax.Array) -> jax.Array:
        return jnp.tanh(self.gaussian.sample(key))

    def sample_and_log_prob(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        u = self.gaussian.sample(key)
        return jnp.tanh(u), self._log_prob(u)

    def log_prob(self, sample: jax.Array) -> jax.Array:
        return self._log_prob(jnp.arctanh(jnp.clip(sample, -1 + 1e-6, 1 - 1e-6)))

    def _log_prob(self, u: jax.Array) -> jax.Array:
        log_slope = 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))  # log(1 - tanh(u)^2), stably
        return self.gaussian.log_prob(u) - self.gaussian.total(log_slope)


def one_hot(sample: Array, sizes: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> jax.Array:
    """`[..., entries]` of integers as `[..., sum(sizes)]`, each entry one-hot in its own group."""
    choice = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes])
    entry = sample if len(sizes) == 1 else sample[..., np.repeat(np.arange(len(sizes)), sizes)]
    return (entry == choice.reshape(*[1] * (entry.ndim - 1), -1)).astype(dtype)
