import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.training import stepping


@pytest.mark.parametrize("big", [3_000_000_000, -(10**20), np.int64(2**40), np.uint32(2**31)])
def test_a_device_environments_large_integers_become_the_right_floats(big):
    class Rich:
        spec = jaxrl.EnvSpec(jaxrl.Box(-np.inf, np.inf, (2,)), jaxrl.Discrete(2))

        def reset(self, key):
            return 0, [big, 0]

        def step(self, key, state, action):
            return state, jaxrl.TimeStep([big, action], big, True)

    keys = jax.random.split(jax.random.key(0), 1)
    first = stepping.reset(Rich(), keys)
    _, result, _ = stepping.step(Rich(), keys, first, jnp.ones(1, int))
    got = first.obs[0, 0], result.obs[0, 0], result.reward[0]
    np.testing.assert_allclose(got, float(big), 1e-6)


def test_a_state_that_would_wrap_around_is_refused():
    class Bank:
        spec = jaxrl.EnvSpec(jaxrl.Box(0, 1, ()), jaxrl.Discrete(2))

        def reset(self, key):
            return {"gold": np.int64([2**40])}, 0.0

    with pytest.raises(jaxrl.InputError, match=r"state\['gold'\] must fit 32-bit.*1099511627776"):
        stepping.reset(Bank(), jax.random.split(jax.random.key(0), 1))


def test_a_large_gymnax_option_keeps_its_value():
    pytest.importorskip("gymnax")
    env = jaxrl.make("Pendulum-v1", max_steps_in_episode=2**32)
    assert jax.jit(lambda env: env.params.max_steps_in_episode)(env) == float(2**32)
