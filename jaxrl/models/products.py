"""A dense layer's product, in the form that XLA compiles best for each platform."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxrl.ops.platforms import per_platform

_barrier = lax.optimization_barrier
_FEW_INPUTS, _FEW_OUTPUTS = 8, 2


type Parts = tuple[jax.Array, ...]


@partial(jax.jit, static_argnums=0)
def product(precision: lax.Precision, kernel: jax.Array, parts: Parts) -> jax.Array:
    """`kernel @ concatenate(parts)`, for parts of `[features, batch]`."""
    cpu, accelerator = partial(_on_cpu, precision), partial(_on_accelerator, precision)
    return per_platform(kernel, parts, cpu=cpu, accelerator=accelerator)


def _on_accelerator(precision: lax.Precision, kernel: jax.Array, parts: Parts) -> jax.Array:
    """Narrow products are sums, which like their gradients share their neighbours' kernels."""
    x = jnp.concatenate(parts)
    weights, rows = (a.astype(jnp.promote_types(a.dtype, jnp.float32)) for a in (kernel, x))
    if 0 < len(x) <= _FEW_INPUTS:
        terms = [weights[:, i, None] * rows[i, None] for i in range(len(x))]
        return sum(terms[1:], terms[0]).astype(x.dtype)
    if 0 < len(kernel) <= _FEW_OUTPUTS:
        return jnp.stack([(row[:, None] * rows).sum(0) for row in weights]).astype(x.dtype)
    return jnp.matmul(kernel, x, precision=precision)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _on_cpu(precision: lax.Precision, kernel: jax.Array, parts: Parts) -> jax.Array:
    x, matmul = jnp.concatenate(parts), partial(jnp.matmul, precision=precision)
    if isinstance(x.shape[1], int) and x.shape[1] < 16:  # too few to fill a vector: batch first
        return _barrier(matmul(_barrier(x.T), _barrier(kernel.T))).T
    return matmul(kernel, x)


def _on_cpu_jvp(precision: lax.Precision, primals: tuple, tangents: tuple) -> Any:
    """The product rule, with barriers that keep transposes out of the backward products.

    XLA would fold them in, and its CPU kernels for transposed operands are half as fast.
    """
    (kernel, parts), (d_kernel, d_parts) = primals, tangents
    is_head, terms, matmul = len(kernel) < 32, [], partial(jnp.matmul, precision=precision)
    if not isinstance(d_kernel, SymbolicZero):
        # A narrow kernel's gradient is fastest with its short side last.
        x, d_kernel = jnp.concatenate(parts), _barrier(d_kernel.T).T if is_head else d_kernel
        terms.append(matmul(d_kernel, _barrier(x) if len(x) < 8 else x))
    # With one output XLA would drop the product, and redo the loss's gradient for each input.
    wide, end = jnp.pad(kernel, ((0, int(len(kernel) == 1)), (0, 0))), 0
    for part, d_part in zip(parts, d_parts, strict=True):
        start, end = end, end + len(part)
        if not isinstance(d_part, SymbolicZero):  # an actor needs no gradient for observations
            terms.append(matmul(_barrier(wide[:, start:end].T).T, d_part)[: len(kernel)])
    tangent = sum(terms[1:], terms[0])
    # A head's gradient arrives with the batch first.
    return _on_cpu(precision, kernel, parts), _barrier(tangent) if is_head else tangent


_on_cpu.defjvp(_on_cpu_jvp, symbolic_zeros=True)
