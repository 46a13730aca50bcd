"""The dense layer's hand-written derivative, against plain arithmetic."""

import chex
import jax
import numpy as np
import pytest

from jaxrl.models.torsos import dense


@pytest.mark.parametrize("batch", [3, 40])
@pytest.mark.parametrize("outputs", [1, 5, 33])
def test_dense_has_the_derivatives_of_a_product(outputs, batch):
    rng = np.random.default_rng(0)
    kernel, x = (rng.standard_normal(shape, np.float32) for shape in ((outputs, 4), (4, batch)))
    layer = {"kernel": kernel, "bias": kernel[:, 0]}

    def derivatives(apply):
        def loss(layer, x):
            return jax.numpy.sin(apply(layer, x)).sum()

        # Forward over reverse, as in a natural gradient's Hessian-vector product.
        return jax.jit(lambda *at: jax.jvp(jax.grad(loss, (0, 1)), at, at))(layer, x)

    plain = derivatives(lambda layer, x: layer["kernel"] @ x + layer["bias"][:, None])
    chex.assert_trees_all_close(derivatives(dense), plain, rtol=1e-4, atol=1e-3)
