import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import InputError
from jaxrl.core.checks import as_count, as_key


@pytest.mark.parametrize("value", [500_000, 5e5, np.int64(500_000), np.array(5e5)])
def test_a_count_may_be_any_whole_number(value):
    assert repr(as_count("steps", value)) == "500000"


@pytest.mark.parametrize("value", [0, -1, 1.5, True, "5", None, [5], float("inf"), float("nan")])
def test_other_counts_are_refused_by_name(value):
    with pytest.raises(InputError, match="steps must be a whole number of at least 1"):
        as_count("steps", value)


def test_a_traced_count_is_refused():
    with pytest.raises(InputError, match="cannot be traced"):
        jax.jit(lambda n: as_count("steps", n))(3)


@pytest.mark.parametrize("seed", [7, 2**32 - 1])
def test_seeds_and_both_kinds_of_key_agree(seed):
    for key in seed, np.int64(seed), jax.random.PRNGKey(seed), np.array(jax.random.PRNGKey(seed)):
        assert as_key(key) == jax.random.key(seed)


def test_what_is_not_one_key_is_refused():
    for key in jax.random.split(jax.random.key(0)), jnp.zeros(2), None, 0.5, True:
        with pytest.raises(InputError, match="one PRNG key"):
            as_key(key)
    for seed in -1, 2**32:  # they would wrap around to other seeds
        with pytest.raises(InputError, match="integer seed"):
            as_key(seed)
