from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import normalize_advantages

close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5)
X = np.random.default_rng(0).normal(3, 2, (6, 50))


def standard(x):
    return (x - x.mean()) / x.std()


def test_each_mode_works_over_the_whole_batch():
    expected = {"none": X, "center": X - X.mean(), "standard": standard(X), "safe": standard(X)}
    for mode, result in expected.items():
        close(normalize_advantages(X, mode=mode), result)


def test_safe_is_the_default_and_clips_outliers():
    x = np.zeros(X.shape)
    x[0, 0] = 1
    assert normalize_advantages(x).max() == 10
    close(normalize_advantages(x, mode="standard").max(), np.sqrt(299))


def test_safe_does_not_magnify_a_spread_below_eps():
    tiny = standard(X) * 1e-10
    close(normalize_advantages(tiny), tiny, atol=1e-15)
    close(normalize_advantages(tiny, eps=1e-12), standard(X))


@pytest.mark.parametrize("mode", ["safe", "standard"])
def test_min_std_limits_how_far_advantages_are_magnified(mode):
    close(normalize_advantages(X, mode=mode, min_std=1), standard(X))
    close(normalize_advantages(X / 100, mode=mode, min_std=0.5), (X - X.mean()) / 50)


@pytest.mark.parametrize("mode", ["safe", "standard"])
def test_constant_advantages_give_zeros_and_finite_gradients(mode):
    for value in 0.0, 0.1, -1234.567:
        x = jnp.full(X.shape, value)
        close(normalize_advantages(x, mode=mode), 0)
        chex.assert_tree_all_finite(jax.grad(lambda x: normalize_advantages(x, mode=mode)[0, 0])(x))
    assert normalize_advantages([5], mode=mode) == 0


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_extreme_scales_survive_squaring(scale):
    close(normalize_advantages(X * scale, eps=0), standard(X))


def test_a_large_mean_does_not_swamp_the_spread():
    x = np.float32(X + 1e6)
    close(normalize_advantages(x), standard(np.float64(x)))


@pytest.mark.parametrize("mode", ["safe", "standard", "center"])
def test_a_nan_is_not_hidden(mode):
    assert np.isnan(normalize_advantages(np.where(X > 8, np.nan, X), mode=mode)).all()


def test_where_leaves_entries_out_even_nan():
    where = X > 2
    result = np.asarray(normalize_advantages(np.where(where, X, np.nan), where=where.astype(int)))
    close(result[where], standard(X[where]))
    assert not result[~where].any()
    assert not normalize_advantages(X, where=X > 99).any()


def test_a_named_axis_joins_the_batch():
    close(jax.vmap(partial(normalize_advantages, axis_name="i"), axis_name="i")(X), standard(X))
    close(jax.vmap(normalize_advantages)(X), [standard(row) for row in X])


def test_half_precision_and_integers_become_float32():
    for x in np.float16([-60000, 60000]), [1, 3]:
        chex.assert_trees_all_close(normalize_advantages(x), jnp.float32([-1, 1]))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"mode": "std"}, "mode must be one of"),
        ({"eps": -1}, "eps must be at least 0"),
        ({"eps": "1e-8"}, "eps must hold real numbers"),
        ({"min_std": -1}, "min_std must be at least 0"),
        ({"min_std": 1, "mode": "center"}, "min_std would do nothing"),
        ({"where": [True]}, "where has shape"),
        ({"advantages": []}, "must not be empty"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(jaxrl.InputError, match=message):
        normalize_advantages(**{"advantages": X, **given})
