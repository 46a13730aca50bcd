import contextlib
from functools import partial

import gymnasium
import numpy as np
import pettingzoo
import pytest

import jaxrl
from jaxrl.core.spec import check_compatible
from jaxrl.envs import from_gymnasium, from_pettingzoo
from tests.envs.host import toys
from tests.envs.host.marks import needs_registry

SPREAD = "pettingzoo:mpe/simple_spread-v4"


@pytest.mark.parametrize("continuous", [False, True])
@needs_registry
def test_mpe2s_simple_spread_is_described_as_ours_is(continuous):
    options = {"N": 4, "continuous_actions": continuous}
    env, ours = jaxrl.make(SPREAD, **options), jaxrl.make("simple_spread", **options)
    check_compatible(ours.spec, env.spec)
    assert env.spec == ours.spec and (env.name, env.options) == (SPREAD, options)


@pytest.mark.parametrize(
    ("name", "cooperative"),
    [
        ("simple_speaker_listener_v4", True),
        ("simple_reference_v3", True),
        ("simple_tag_v4", False),
        ("simple_adversary_v3", False),
    ],
)
@needs_registry
def test_only_known_teams_are_cooperative_unless_told(name, cooperative):
    assert jaxrl.make(f"pettingzoo:mpe2.{name}").spec.cooperative is cooperative
    told = jaxrl.make(f"pettingzoo:mpe2.{name}", cooperative=not cooperative)
    assert told.spec.cooperative is not cooperative


def test_a_state_is_declared_only_where_there_is_one():
    assert from_pettingzoo(toys.Overseen).spec.state == jaxrl.Box(0, 99, (1,))
    assert from_pettingzoo(toys.Relay).spec.state is None


def test_options_reach_the_environment_and_make_one_takes_more():
    env = jaxrl.make("gymnasium:Pendulum-v1", g=2.0, max_episode_steps=7, workers=2)
    raw = env.make_one(render_mode="rgb_array")
    assert (raw.unwrapped.g, raw.spec.max_episode_steps, raw.render_mode) == (2, 7, "rgb_array")
    assert env.workers == 2 and from_gymnasium(toys.Clock).name is None


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gymnasium:Pendulum", {}, "Did you mean 'Pendulum-v1'"),
        ("gymnasium:Pendulum-v1", {"worker": 2}, "no option 'worker'. Did you mean 'workers'"),
        ("gymnasium:Pendulum-v1", {"max_steps": 2}, "Did you mean 'max_episode_steps'"),
        ("gymnasium:Pendulum-v1", {"workers": -1}, "workers must be a whole number"),
        ("gymnasium:no_such_plugin:Pong-v5", {}, "no module 'no_such_plugin'"),
        ("pettingzoo:simple spread", {}, "Expected a module's name"),
        ("pettingzoo:pettingzoo.classic.rps_v2", {"max_cycle": 2}, "Did you mean 'max_cycles'"),
    ],
)
def test_bad_names_and_options_are_explained(name, options, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.make(name, **options)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (SPREAD, {"max_cycle": 2}, "no option 'max_cycle'. Did you mean 'max_cycles'"),
        (SPREAD, {"local_ratio": 2}, "local_ratio is a proportion"),
        (SPREAD, {"cooperative": "yes"}, "cooperative must be one of"),
        ("pettingzoo:mpe2.simple_spread_v3", {}, "Did you mean 'mpe2.simple_spread_v4'"),
        ("pettingzoo:simple_spread_v4", {}, "Did you mean 'mpe2.simple_spread_v4'"),
        ("pettingzoo:mpe2/simple_spread", {}, "Did you mean 'mpe/simple_spread-v4'"),
        ("pettingzoo:mpe/simple_spread-v3", {}, "Did you mean 'mpe/simple_spread-v4'"),
        ("pettingzoo:mpe2", {}, "has no parallel_env"),
    ],
)
@needs_registry
def test_bad_registry_ids_and_mpe2_options_are_explained(name, options, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.make(name, **options)


class Old(toys.Clock):
    def reset(self, seed=None):
        return np.zeros(2)


@pytest.mark.parametrize(
    ("adapt", "make", "message"),
    [
        (from_pettingzoo, pettingzoo.AECEnv, "has no possible_agents"),
        (from_pettingzoo, toys.Clock, "has no possible_agents"),
        (from_pettingzoo, toys.Relay(), "must be a function"),
        (from_gymnasium, "CartPole-v1", "must be a function"),
        (from_gymnasium, lambda: None, "must return an environment"),
        (from_gymnasium, toys.Relay, "use from_pettingzoo"),
        (from_gymnasium, partial(gymnasium.make_vec, "CartPole-v1", 2), "not a vector"),
        (from_gymnasium, Old, r"reset must return \(observation, info\)"),
        (from_gymnasium, partial(toys.Echo, gymnasium.spaces.Text(4)), "not supported"),
    ],
)
def test_the_wrong_kind_of_environment_is_refused(adapt, make, message):
    with pytest.raises(jaxrl.InputError, match=message):
        adapt(make)


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("mpe/simple_tag-v4", "adversary_0"),
        ("mpe/simple_tag_v4", "adversary_0"),
        ("mpe/simple_tag", "adversary_0"),
        ("mpe2:mpe/simple_tag-v4", "adversary_0"),
        ("mpe2.simple_tag_v4", "adversary_0"),
        ("classic/rps-v2", "player_0"),
        ("pettingzoo.classic.rps_v2", "player_0"),
    ],
)
@pytest.mark.filterwarnings("error:The old environment creation API")
@needs_registry
def test_pettingzoo_goes_by_registry_id_or_by_module(name, first):
    spec = jaxrl.make(f"pettingzoo:{name}", max_cycles=3).spec
    assert (spec.agents[0], spec.time_limit) == (first, 3)


@needs_registry
def test_an_id_that_is_registered_here_serves_a_worker(monkeypatch):
    spec = pettingzoo.EnvSpec("Relay-v0", toys.Relay, {"joins": (0, 0, 1)})
    monkeypatch.setitem(pettingzoo.parallel_registry, spec.id, spec)
    with contextlib.closing(jaxrl.make("pettingzoo:Relay-v0", workers=1).open(1)) as batch:
        batch.reset([0])
        assert batch.frame["obs"]["alive"].tolist() == [[True, True, False]]


@pytest.mark.parametrize("name", [SPREAD, "pettingzoo:mpe2.simple_spread_v4"])
def test_without_pettingzoos_registry_the_python_that_has_it_is_named(name, monkeypatch):
    monkeypatch.delattr(pettingzoo, "make", raising=False)
    with pytest.raises(jaxrl.JaxrlError, match=r"needs PettingZoo 1\.28.* Python 3\.14"):
        jaxrl.make(name)


@pytest.mark.parametrize("module", ["pettingzoo.classic.rps_v2", "pettingzoo.classic.rps.rps"])
def test_a_module_serves_with_or_without_the_registry(module):
    assert jaxrl.make(f"pettingzoo:{module}").spec.agents == ("player_0", "player_1")
