"""A dense layer's product, laid out for XLA's fastest CPU kernels, in its gradient too."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

_barrier = lax.optimization_barrier


def product(precision: lax.Precision, kernel: jax.Array, parts: tuple[jax.Array, ...]) -> jax.Array:
    """`kernel @ concatenate(parts)`, for parts of `[features, batch]`."""
    if jax.default_backend() == "cpu":  # on a GPU the barriers only cost
        return _on_cpu(precision, kernel, parts)
    return jnp.matmul(kernel, jnp.concatenate(parts), precision=precision)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _on_cpu(precision: lax.Precision, kernel: jax.Array, parts: tuple[jax.Array, ...]) -> jax.Array:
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
