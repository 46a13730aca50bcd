import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters.partial_eval import dce_jaxpr

import jaxrl
from jaxrl.envs.gymnax_names import IDS, UNREAD
from jaxrl.envs.registry import recipe

pytest.importorskip("gymnax")


def test_cartpoles_derived_parameters_follow_and_stay_out_of_the_recipe():
    options = {"masscart": 2.0, "masspole": 1.0, "length": 3.0}
    env = jaxrl.make("CartPole-v1", **options)
    assert (env.params.total_mass, env.params.polemass_length) == (3, 3)
    assert recipe(env) == ("CartPole-v1", options)
    assert jaxrl.make("CartPole-v1", masspole=1.0, total_mass=7).params.total_mass == 7


def test_derived_parameters_follow_traced_ones():
    total = jax.vmap(lambda mass: jaxrl.make("CartPole-v1", masspole=mass).params.total_mass)
    assert total(jnp.arange(3.0)).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("CartPole-v1", {"masscart": 2, "total_mass": 9}, "only through total_mass"),
        ("Acrobot-v1", {"link_length_2": 2}, "never uses link_length_2"),
        ("Acrobot-v1", {"available_torque": [-1, 1]}, "each of Acrobot-v1's 3 actions; got 2"),
        ("DiscountingChain-bsuite", {"n_actions": 7}, "reward_timestep must have an entry"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(name, options, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.make(name, **options)


@pytest.mark.parametrize("name", sorted(set(IDS) - {"MNISTBandit-bsuite"}))  # it downloads
def test_every_other_option_reaches_what_the_agent_sees(name):
    env = jaxrl.make(name)
    action = np.zeros(env.spec.action.shape, env.spec.action.dtype)

    def episode(values):
        changed, key = env.replace(params=env.params.replace(**values)), jax.random.key(0)
        state, obs = changed.reset(key)
        step = jax.jit(changed.step)
        for _ in range(4):  # some take a few steps to pass through the state
            state, result = step(key, state, action)
        return obs, result

    values = vars(env.params)
    jaxpr = jax.make_jaxpr(episode)(values).jaxpr
    used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1]
    unread = {field for field, read in zip(sorted(values), used, strict=True) if not read}
    assert unread - {"masscart"} == set(UNREAD.get(name, ()))  # which sets total_mass
