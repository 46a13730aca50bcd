"""Dense layers, against plain arithmetic and Flax."""

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest

from jaxrl.models.torsos import MLP, dense


@pytest.mark.parametrize("batch", [3, 40])
@pytest.mark.parametrize("outputs", [1, 5, 33])
@pytest.mark.usefixtures("exact_products")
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


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.05)])
@pytest.mark.usefixtures("exact_products")
def test_layer_norm_is_flaxs(precision, tolerance):
    x = np.random.default_rng(0).standard_normal((20, 4), np.float32)
    x[0] = 0  # a layer with no spread
    mlp = MLP((8, 6), "relu", precision, layer_norm=True)
    features, variables = mlp.init_with_output(jax.random.key(0), x)
    norm = nn.LayerNorm(1e-5, use_bias=False, use_scale=False)
    for layer in variables["params"].values():
        x = nn.relu(norm.apply({}, x @ layer["kernel"].T + layer["bias"]))
    np.testing.assert_allclose(np.float32(features), x, atol=tolerance)
