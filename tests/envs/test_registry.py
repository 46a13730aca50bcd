import json

import gymnax
import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.envs.registry import recipe
from jaxrl.experiments.job import describe_env, rebuild_env


def again(env):
    return rebuild_env(json.loads(json.dumps(describe_env(env), allow_nan=False)))


@pytest.mark.parametrize("name", sorted(set(gymnax.registered_envs) - {"MNISTBandit-bsuite"}))
def test_every_gymnax_environment_goes_by_its_name(name):
    assert recipe(jaxrl.make(name)) == (name, {})


def test_options_are_read_from_the_environment_as_it_is_now():
    env = jaxrl.make("CartPole-v1", gravity=3, x_threshold=np.inf)
    env = env.replace(params=env.params.replace(gravity=np.float32(5), length=2.0))
    params = again(env).params
    assert (params.gravity, params.length, params.x_threshold) == (5, 2, np.inf)


def test_constructor_arguments_are_kept():
    assert again(jaxrl.make("DeepSea-bsuite", size=3)).spec.observation.shape == (3, 3)


def test_simple_spread_is_rebuilt_after_replace():
    env = jaxrl.make("simple_spread", N=2).replace(local_ratio=0.25)
    assert again(env) == env == jaxrl.envs.SimpleSpread(N=2, local_ratio=0.25)


def test_a_host_environment_keeps_its_options():
    env = again(jaxrl.make("gymnasium:Pendulum-v1", g=3.0))
    assert env.on_host and env.make_one().unwrapped.g == 3.0


def test_what_make_cannot_build_has_no_recipe():
    class Windy(jaxrl.envs.SimpleSpread):
        name = "gymnasium:Pendulum-v1"

    named = jaxrl.make("CartPole-v1")
    other = jaxrl.envs.from_gymnax(*gymnax.make("Acrobot-v1"))
    assert recipe(Windy()) is recipe(other) is recipe(named.replace(env=other.env)) is None


def test_equal_environments_share_a_compilation():
    first, second = (jaxrl.make("DeepSea-bsuite", size=3) for _ in range(2))
    assert jax.tree.structure(first) == jax.tree.structure(second)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("simple-spread", {}, "Did you mean 'simple_spread'"),
        ("gym:CartPole-v1", {}, "Did you mean 'gymnasium:'"),
        ("simple_spread", {"n": 2}, "Did you mean 'N'"),
    ],
)
def test_a_wrong_name_gets_the_nearest(name, options, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.make(name, **options)
