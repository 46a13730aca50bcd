import jax
import pytest

from jaxrl.training.compiling import jit as program


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.vmap, jax.checkpoint])
def test_a_program_runs_alone_and_inside_any_transformation(wrap, monkeypatch):
    x = jax.numpy.arange(3.0)
    monkeypatch.setenv("XLA_FLAGS", "")
    double = program(lambda x: 2 * x)
    assert wrap(double)(x).tolist() == [0, 2, 4]
    assert wrap(lambda y: y + double(x).sum())(x).tolist() == [6, 7, 8]
    assert jax.grad(lambda x: wrap(double)(x).sum())(x).tolist() == [2, 2, 2]
