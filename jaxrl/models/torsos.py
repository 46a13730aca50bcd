"""Dense layers and the plain torso. A torso maps encoded observations to `[batch, features]`."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.core.types import Nested
from jaxrl.models.products import product


class Precision(NamedTuple):
    """The type of a layer's arrays, and the precision of its products."""

    dtype: str
    product: lax.Precision


# Left to itself, a GPU rounds a float32 product's inputs to TF32, and a TPU to bfloat16.
PRECISIONS = {
    "float32": Precision("float32", lax.Precision.HIGHEST),
    "tensorfloat32": Precision("float32", lax.Precision.DEFAULT),
    "bfloat16": Precision("bfloat16", lax.Precision.DEFAULT),
}


ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "tanh": jnp.tanh,
    "relu": nn.relu,
    "silu": nn.silu,
}


def new_layer(key: jax.Array, inputs: int, outputs: int, scale: float) -> dict[str, jax.Array]:
    """Parameters for `dense`: an orthogonal `[outputs, inputs]` kernel and a zero bias."""
    basis = _orthonormal_rows(key, min(inputs, outputs), max(inputs, outputs))
    kernel = scale * (basis if outputs <= inputs else basis.T)
    return {"kernel": kernel, "bias": jnp.zeros(outputs, jnp.float32)}


def dense(layer: dict[str, jax.Array], *parts: jax.Array, precision: str = "float32") -> jax.Array:
    """A linear layer on `[features, batch]`, which may come in parts.

    With the batch last, XLA's CPU back end has a fast kernel for all three products of a gradient
    step, and vectorises over the batch however few the features.
    """
    kernel, bias = (layer[name].astype(parts[0].dtype) for name in ("kernel", "bias"))
    return product(PRECISIONS[precision].product, kernel, parts) + bias[:, None]


@partial(jax.jit, static_argnums=(1, 2))
def _orthonormal_rows(key: jax.Array, rows: int, columns: int) -> jax.Array:
    """Modified Gram-Schmidt on random rows.

    JAX's own initialiser calls LAPACK, and several such calls under `vmap` deadlock jaxlib 0.11.
    """

    def eliminate(i: jax.Array, x: jax.Array) -> jax.Array:
        unit = x[i] * lax.rsqrt(jnp.sum(x[i] ** 2))
        index = jnp.arange(rows)[:, None]
        along = jnp.where(index > i, jnp.sum(x * unit[None], axis=1, keepdims=True), 0)
        return jnp.where(index == i, unit[None], x - along * unit[None])

    noise = jax.random.uniform(key, (rows, columns), jnp.float32, -1, 1)
    return lax.fori_loop(0, rows, eliminate, noise)


def flatten(inputs: Nested) -> jax.Array:
    """A batch of arrays, or of dicts of arrays, as one `[batch, width]` array."""
    parts = [x.reshape(len(x), math.prod(x.shape[1:])) for x in jax.tree.leaves(inputs)]
    return jnp.concatenate(parts, axis=1)


def standardized(x: jax.Array) -> jax.Array:
    """Each column of `[features, batch]` with mean 0 and variance 1."""
    x -= x.mean(0, keepdims=True)
    return x * lax.rsqrt(jnp.square(x).mean(0, keepdims=True) + 1e-5)


class MLP(nn.Module):
    """Dense layers over the flattened observation, computed in `precision`.

    `layer_norm` standardises each layer before its activation (Ba et al., 2016), with no learnt
    gain or offset.
    """

    hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    precision: str = "float32"
    layer_norm: bool = False

    @nn.compact
    def __call__(self, inputs: Nested) -> jax.Array:
        dtype = PRECISIONS[self.precision].dtype
        parts = [flatten(x).T.astype(dtype) for x in jax.tree.leaves(inputs)]
        for i, width in enumerate(self.hidden):
            layer = self.param(f"layer_{i}", new_layer, sum(map(len, parts)), width, 2**0.5)
            x = dense(layer, *parts, precision=self.precision)
            parts = [ACTIVATIONS[self.activation](standardized(x) if self.layer_norm else x)]
        return jnp.concatenate(parts).T
