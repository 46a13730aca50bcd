import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxrl
from jaxrl.envs import randomize, registry
from jaxrl.envs.extras import import_extra
from jaxrl.envs.registry import recipe
from tests.probes import KEY
from tests.training.toys import Climber, compilations


class Wage(jaxrl.Config):
    """Three steps, each of which pays `wage`."""

    wage: float = jaxrl.number(1.0, "")
    spec = jaxrl.EnvSpec(jaxrl.Box(0, 4, (1,)), jaxrl.Box(-np.inf, np.inf, (1,)))

    def reset(self, key):
        return 0.0, jnp.zeros(1)

    def step(self, key, time, action):
        info = {"wage": self.wage}
        return time + 1, jaxrl.TimeStep(time[None], self.wage, time >= 2, info=info)

    def render(self, time):
        return np.full((4, 6, 3), 60 * int(time), np.uint8)


def test_a_parameter_is_drawn_for_each_episode_and_kept_through_it():
    played = jaxrl.evaluate("random", randomize(Wage(), wage=(2, 4)), 0, episodes=500)
    wages = np.asarray(played.info["wage"])
    np.testing.assert_allclose(played.returns, 3 * wages, rtol=1e-6)
    np.testing.assert_allclose(np.quantile(wages, [0, 0.5, 1]), [2, 3, 4], atol=0.15)

    env = randomize(Wage(), wage=lambda key: jax.random.uniform(key))
    returns = jaxrl.train(Climber(num_envs=1, rollout_steps=3), env, 0, steps=30).metrics[
        "episode_return"
    ]
    assert len(np.unique(returns)) == 10


def test_gymnaxs_parameters_are_drawn_with_what_follows_and_the_ranges_are_stored():
    pytest.importorskip("gymnax")
    env = jaxrl.make("CartPole-v1", gravity=5.0, randomize={"masspole": [0.5, 2]})
    assert recipe(env) == ("CartPole-v1", {"gravity": 5.0, "randomize": {"masspole": (0.5, 2.0)}})
    (drawn, inner), _ = env.reset(KEY)
    plain = jaxrl.make("CartPole-v1", gravity=5.0, masspole=float(drawn["masspole"]))
    ours, theirs = env.step(KEY, (drawn, inner), 1)[1], plain.step(KEY, inner, 1)[1]
    np.testing.assert_allclose(ours.obs, theirs.obs, rtol=1e-5)
    assert randomize(plain, max_steps_in_episode=(5, 9)).spec.time_limit is None


def test_ranges_add_up_and_a_later_value_takes_the_place_of_its_own():
    pytest.importorskip("gymnax")
    env = randomize(randomize(jaxrl.make("Pendulum-v1", g=3.0), g=(8, 12)), m=(1, 2))
    assert recipe(env)[1] == {"randomize": {"g": (8, 12), "m": (1, 2)}}
    for fixed in registry.variants(env)({"g": 20.0}), env.with_parameters(g=20.0):
        assert recipe(fixed)[1] == {"g": 20, "randomize": {"m": (1, 2)}}
    assert recipe(registry.variants(env)({"randomize": None}))[1] == {}
    with pytest.raises(jaxrl.InputError, match="g has both a value and a range"):
        jaxrl.make("Pendulum-v1", g=3.0, randomize={"g": (8, 12)})


@pytest.mark.parametrize(
    ("env", "parameters", "message"),
    [
        (Wage(), {"wages": (1, 2)}, "Did you mean 'wage'"),
        (Wage(), {"wage": (2, 1)}, r"wage must be \(low, high\)"),
        (Wage(), {"wage": (-1, 1)}, "wage must be at least 0"),
        (Wage(), {}, "needs a parameter"),
        (jaxrl.make("simple_spread"), {"N": (2, 4)}, "N sets a size"),
        (jaxrl.make("gymnasium:Pendulum-v1"), {"g": (2, 4)}, "needs a device environment"),
    ],
)
def test_what_cannot_be_drawn_is_refused(env, parameters, message):
    with pytest.raises(jaxrl.InputError, match=message):
        randomize(env, **parameters)


def test_a_registered_suite_is_made_stored_and_swept_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_SUITES", dict(registry._SUITES))
    jaxrl.envs.register("pay", lambda name, factor=1: Wage(wage=factor * len(name)))
    env = jaxrl.make("pay:abc")
    with compilations("_sweep_chunk") as compiled:
        grid = {"env.factor": [1, 2]}
        runs = jaxrl.fit_sweep(Climber(), env, 0, steps=64, grid=grid, out=tmp_path, progress=False)
    assert [row.iqm for row in runs.summary("info/wage").rows] == [3, 6] and len(compiled) <= 2
    assert jaxrl.load_env(tmp_path).wage == 3
    assert jaxrl.load_env(tmp_path / "policies/env.factor=2,seed=0").wage == 6
    with pytest.raises(jaxrl.InputError, match="one of jaxrl's own"):
        jaxrl.envs.register("brax", Wage)


def test_a_missing_extra_is_one_sentence():
    with pytest.raises(jaxrl.JaxrlError, match=r"^absent is not installed, [^\n]*'\.\[navix\]'$"):
        import_extra("absent.envs", "navix")


@pytest.mark.parametrize(
    "name",
    [
        *("own", "CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0"),
        *("MountainCarContinuous-v0", "Breakout-MinAtar", "FourRooms-misc"),
    ],
)
def test_a_device_environment_is_drawn(name, tmp_path):
    if name != "own":
        pytest.importorskip("gymnax")
    env = randomize(Wage(), wage=(0, 1)) if name == "own" else jaxrl.make(name)
    policy = jax.jit(lambda: jaxrl.Policy.create(KEY, env.spec, jaxrl.MLP(())))()
    with Image.open(jaxrl.render(policy, env, tmp_path / "a.gif", episodes=2, max_steps=3)) as gif:
        assert gif.n_frames > 1 and 200 <= max(gif.size) <= 480
        assert name == "own" or np.asarray(gif.convert("L")).std() > 3
