"""Activations whose gradient needs only their result. JAX's own keep a second array."""

import jax
import jax.numpy as jnp


@jax.custom_jvp
def tanh(x: jax.Array) -> jax.Array:
    """The hyperbolic tangent."""
    return jnp.tanh(x)


@jax.custom_jvp
def relu(x: jax.Array) -> jax.Array:
    """`max(x, 0)`, with a gradient of 0 at 0."""
    return jnp.maximum(x, 0)


tanh.defjvps(lambda tangent, y, _: tangent * (1 - y * y))
relu.defjvps(lambda tangent, y, _: jnp.where(y > 0, tangent, 0))
