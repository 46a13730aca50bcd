"""An accelerator's forms give a CPU's results. Each is forced on whatever device JAX finds."""

from types import SimpleNamespace

import chex
import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.models.products import product
from tests.probes import KEY, Team, small_ppo, small_td3, weights_of


@pytest.fixture
def in_both_forms(monkeypatch):
    def run(fn):
        for form in "cpu", "default":
            chosen = SimpleNamespace(platform_dependent=lambda *x, f=form, **fns: fns[f](*x))
            monkeypatch.setattr("jaxrl.ops.platforms.lax", chosen)
            jax.clear_caches()
            yield fn()

    yield lambda fn: list(run(fn))
    jax.clear_caches()


@pytest.mark.parametrize(("outputs", "inputs"), [(20, 3), (2, 20), (1, 1), (20, 20)])
def test_a_product_and_its_gradients_are_those_of_float64(outputs, inputs, in_both_forms):
    rng = np.random.default_rng(0)
    w, x, dy = (rng.normal(size=s) for s in ((outputs, inputs), (inputs, 30), (outputs, 30)))

    @jax.jit
    def ours(w, x, dy):
        y, back = jax.vjp(lambda w, x: product(jax.lax.Precision.HIGHEST, w, (x,)), w, x)
        return y, *back(dy)

    for result in in_both_forms(lambda: jax.device_get(ours(w, x, dy))):
        chex.assert_trees_all_close(result, (w @ x, dy @ x.T, w.T @ dy), atol=2e-5)


@pytest.mark.parametrize(
    ("agent", "env"),
    [(small_ppo(rollout_steps=10), Team()), (small_td3(), Team(continuous=True))],
    ids=["PPO", "TD3"],
)
def test_training_is_the_same(agent, env, in_both_forms):
    def train():
        run = jax.jit(lambda key: jaxrl.train(agent, env, key, steps=128 * 3))(KEY)
        return weights_of(run.state.agent), run.metrics

    chex.assert_trees_all_close(*in_both_forms(train), atol=1e-3, rtol=1e-3)
