import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.envs import gymnax_names
from jaxrl.envs.registry import recipe
from jaxrl.experiments.job import describe_env, rebuild_env


@pytest.fixture
def gymnax():
    return pytest.importorskip("gymnax")


@pytest.fixture
def no_gymnax(monkeypatch):
    for name in ["gymnax", *(name for name in sys.modules if name.startswith("gymnax."))]:
        monkeypatch.setitem(sys.modules, name, None)


def again(env):
    return rebuild_env(Path("run"), json.loads(json.dumps(describe_env(env), allow_nan=False)))


@pytest.mark.parametrize("name", sorted(set(gymnax_names.IDS) - {"MNISTBandit-bsuite"}))
def test_every_gymnax_environment_goes_by_its_name(name, gymnax):
    assert recipe(jaxrl.make(name)) == (name, {})


def test_options_are_read_from_the_environment_as_it_is_now(gymnax):
    env = jaxrl.make("CartPole-v1", gravity=3, x_threshold=np.inf)
    env = env.replace(params=env.params.replace(gravity=np.float32(5), length=2.0))
    params = again(env).params
    assert (params.gravity, params.length, params.x_threshold) == (5, 2, np.inf)
    assert params.polemass_length == env.params.polemass_length == 0.05


def test_constructor_arguments_are_kept(gymnax):
    assert again(jaxrl.make("DeepSea-bsuite", size=3)).spec.observation.shape == (3, 3)


def test_simple_spread_is_rebuilt_after_replace():
    env = jaxrl.make("simple_spread", N=2).replace(local_ratio=0.25)
    assert again(env) == env == jaxrl.envs.SimpleSpread(N=2, local_ratio=0.25)


def test_a_host_environment_keeps_its_options():
    env = again(jaxrl.make("gymnasium:Pendulum-v1", g=3.0))
    assert env.on_host and env.make_one().unwrapped.g == 3.0


def test_what_make_cannot_build_has_no_recipe(gymnax):
    class Windy(jaxrl.envs.SimpleSpread):
        name = "gymnasium:Pendulum-v1"

    named = jaxrl.make("CartPole-v1")
    other = jaxrl.envs.from_gymnax(*gymnax.make("Acrobot-v1"))
    assert recipe(Windy()) is recipe(other) is recipe(named.replace(env=other.env)) is None


def test_equal_environments_share_a_compilation(gymnax):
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
    if options:
        pytest.importorskip("gymnax")
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.make(name, **options)


def test_our_list_of_ids_is_gymnaxs(gymnax):
    assert sorted(gymnax_names.IDS) == sorted(gymnax.registered_envs)


@pytest.mark.parametrize(("name", "twin"), gymnax_names.TWINS.items())
def test_without_gymnax_one_sentence_names_the_python_and_a_twin(name, twin, no_gymnax):
    with pytest.raises(jaxrl.JaxrlError, match=f"Python 3.14, or use gymnasium:{twin}.$") as error:
        jaxrl.make(name)
    assert ". " not in str(error.value)
    assert jaxrl.make(f"gymnasium:{twin}").on_host


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Breakout-MinAtar", "needs gymnax.* Python 3.14.$"),
        ("simple_sprad", "Did you mean 'simple_spread'"),
        ("Taxi-v4", "Did you mean 'gymnasium:Taxi-v4'"),
    ],
)
def test_without_gymnax_other_names_are_still_explained(name, message, no_gymnax):
    with pytest.raises(jaxrl.JaxrlError, match=message):
        jaxrl.make(name)


def test_a_look_alike_of_gymnax_needs_no_gymnax(no_gymnax):
    class Counter:
        default_params = ()

        def observation_space(self, params):
            return jaxrl.Box(0, 9, ())

        def action_space(self, params):
            return jaxrl.Discrete(2)

        def step(self, key, state, action, params):
            return 0, 0, 1.0, True, False, {"final_observation": state + 1}

    env = jaxrl.envs.from_gymnax(Counter())
    assert env.step(None, 4, 0) == (0, jaxrl.TimeStep(5, 1.0, True, False, {}))
    assert recipe(env) is None and again(jaxrl.make("simple_spread")).N == 3


@pytest.mark.parametrize(
    ("needs", "name", "options", "message"),
    [
        ("gymnasium", "gymnasium:FrozenLake-v1", {"map_name": "5x5"}, "map_name='5x5': KeyError"),
        ("gymnasium", "gymnasium:CartPole-v1", {"max_episode_steps": "a"}, "max_episode_steps='a'"),
        ("gymnax", "FrozenLake-misc", {"map_name": "5x5"}, "cannot be made with map_name='5x5'"),
        ("gymnax", "DeepSea-bsuite", {"size": "big"}, "cannot be made with size='big'"),
        ("pygame", "pettingzoo:pettingzoo.classic.rps_v2", {"num_actions": 2}, "num_actions=2: As"),
    ],
)
def test_any_failure_to_make_an_environment_gives_its_cause(needs, name, options, message):
    pytest.importorskip(needs)
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.make(name, **options)


_UNTOUCHED = """
import importlib.util, logging, pickle, random
import numpy as np

def state():
    root = logging.root
    return random.getstate(), pickle.dumps(np.random.get_state()), [*root.handlers], root.level

def seeding():
    from tests.envs.host import toys
    random.seed(1), np.random.seed(1), logging.warning("a root handler")
    return toys.Clock()

before = state()
import jaxrl
names = ["simple_spread", "gymnasium:CartPole-v1", "pettingzoo:pettingzoo.classic.rps_v2"]
names += ["CartPole-v1"] if importlib.util.find_spec("gymnax") else []
names += ["brax:inverted_pendulum"] if importlib.util.find_spec("brax") else []
for name in names:
    jaxrl.make(name)
    assert state() == before, name
for name in jaxrl.__all__:
    getattr(jaxrl, name)
    assert state() == before, name
jaxrl.envs.from_gymnasium(seeding)
assert state() == before
"""


def test_making_environments_leaves_the_global_generators_and_logging_alone(pytestconfig):
    command = [sys.executable, "-c", _UNTOUCHED]  # anew, since most of the harm is in imports
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
