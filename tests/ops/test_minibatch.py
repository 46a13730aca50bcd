import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxrl.ops.packing import minibatches
from jaxrl.ops.shuffling import permutations


def shuffles(count, size):
    return np.asarray(jax.jit(permutations, static_argnums=(1, 2))(jax.random.key(0), count, size))


@pytest.mark.parametrize("size", [1, 7, 64, 72, 101, 1000, 8 * 1009, 65536])
def test_each_permutation_is_a_bijection(size):
    np.testing.assert_array_equal(np.sort(shuffles(3, size)), np.tile(np.arange(size), (3, 1)))


@pytest.mark.parametrize("size", [64, 200])
def test_any_row_lands_anywhere_whatever_its_neighbour_does(size):
    orders = shuffles(4000, size)
    landings = np.stack([np.bincount(column, minlength=size) for column in orders.T])
    assert stats.chisquare(landings.ravel(), ddof=2 * size - 2).pvalue > 1e-4
    gaps = (orders[:, 1::16] - orders[:, :-1:16]) % size
    assert stats.chisquare(np.bincount(gaps.ravel())[1:]).pvalue > 1e-4


def test_a_minibatch_draws_from_times_and_copies_as_a_true_shuffle_does():
    times, copies = np.divmod(shuffles(64, 128 * 64)[:, :1024], 64)
    for drawn, kinds in (times, 128), (copies, 64):
        counts = np.stack([np.bincount(row, minlength=kinds) for row in drawn])
        expected = stats.hypergeom(128 * 64, 128 * 64 // kinds, 1024).var()
        assert counts.var() == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("most", [0, 2**22], ids=["for each minibatch", "ahead"])
def test_a_packed_gather_keeps_every_bit_and_dtype(most, monkeypatch):
    rng = np.random.default_rng(0)
    tree = {
        "floats": np.float32([np.nan, np.inf, -0.0, 1, 2, 3]),
        "integers": rng.integers(-(2**31), 2**31, (6, 2, 2), np.int32),
        "wide": rng.random((6, 100), np.float32),
        "narrow": (rng.random((6, 3)) < 0.5, rng.integers(0, 256, 6, np.uint8), None),
    }
    rows = np.array([5, 0, 0, 2, 1])
    monkeypatch.setattr("jaxrl.ops.packing._MOST_AHEAD", most)
    taken = jax.jit(lambda tree: minibatches(tree, jnp.array([rows[::-1], rows]))(1))(tree)
    chex.assert_trees_all_equal(taken, jax.tree.map(lambda x: x[rows], tree), strict=True)
