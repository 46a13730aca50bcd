import gymnasium
import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.core.spec import check_compatible
from jaxrl.envs import from_gymnasium, from_pettingzoo
from jaxrl.envs.registry import recipe
from tests.envs.host import toys


@pytest.mark.parametrize(
    ("needs", "name", "options", "limit"),
    [
        ("jaxrl", "simple_spread", {"max_cycles": 7}, 7),
        ("gymnax", "CartPole-v1", {}, 500),
        ("gymnax", "CartPole-v1", {"max_steps_in_episode": np.inf}, None),
        ("gymnax", "BernoulliBandit-misc", {}, 100),  # a float there
        ("gymnax", "DeepSea-bsuite", {"size": 3}, 3),
        ("brax", "brax:fast", {"episode_length": 9}, 9),
        ("gymnasium", "gymnasium:Pendulum-v1", {}, 200),
        ("gymnasium", "gymnasium:Pendulum-v1", {"max_episode_steps": -1}, None),
        ("gymnasium", "gymnasium:CliffWalking-v1", {}, None),
        ("pettingzoo.env_registry", "pettingzoo:mpe/simple_spread-v4", {"max_cycles": 8}, 8),
        ("pettingzoo.env_registry", "pettingzoo:sisl/pursuit", {"max_cycles": 6}, 6),
        ("pygame", "pettingzoo:pettingzoo.classic.rps_v2", {}, 15),
    ],
)
def test_every_adapter_gives_the_time_limit(needs, name, options, limit):
    pytest.importorskip(needs)
    assert jaxrl.make(name, **options).spec.time_limit == limit


def test_the_shortest_of_several_limits_holds_and_none_is_invented():
    limited = gymnasium.wrappers.TimeLimit
    assert from_gymnasium(lambda: limited(limited(toys.Clock(), 4), 9)).spec.time_limit == 4
    assert from_pettingzoo(toys.Relay).spec.time_limit is None


def test_a_policy_may_act_under_another_limit_and_a_bad_limit_is_refused():
    short, long = (jaxrl.make("simple_spread", max_cycles=n).spec for n in (5, 50))
    check_compatible(short, long)
    with pytest.raises(jaxrl.InputError, match="time_limit must be a whole number"):
        jaxrl.EnvSpec(short.observation, short.action, time_limit=0)


def test_a_gymnax_limit_follows_replaced_params_and_is_unknown_when_traced():
    pytest.importorskip("gymnax")
    env, seen = jaxrl.make("Pendulum-v1"), []
    short = env.replace(params=env.params.replace(max_steps_in_episode=9))
    assert short.spec.time_limit == 9
    assert recipe(short) == ("Pendulum-v1", {"max_steps_in_episode": 9})

    def trace(env, x):
        for field in ("g", "max_steps_in_episode"):
            seen.append(env.replace(params=env.params.replace(**{field: x})).spec.time_limit)
            seen.append(jaxrl.make("Pendulum-v1", **{field: x}).spec.time_limit)

    jax.eval_shape(trace, env, 5)
    assert seen == [200, 200, None, None]
