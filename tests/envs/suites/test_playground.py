import jax
import numpy as np
import pytest

import jaxrl
from tests.envs.suites.checks import KEY, episode

playground = pytest.importorskip("mujoco_playground")


def test_beside_playground_through_the_time_limit_and_a_termination():
    env = jaxrl.make("playground:CartpoleBalance", episode_length=5)
    raw = playground.registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    theirs, step = jax.jit(raw.reset)(KEY), jax.jit(raw.step)
    # The task ends early only if its physics does.
    for push, length in (0.5, 5), (np.nan, 1):
        steps, state = list(episode(env, lambda *_, push=push: [push])), theirs
        for _, action, ours in steps:
            state = step(state, action)
            np.testing.assert_allclose(ours.obs, state.obs, atol=1e-5)
            np.testing.assert_allclose(ours.reward, state.reward, atol=1e-5)
            assert ours.terminated == state.done and ours.info.keys() == state.metrics.keys()
        assert len(steps) == length and ours.truncated == (length == 5) != ours.terminated


def test_the_models_parameters_are_drawn_for_each_episode():
    def gravity(key):
        return jax.random.uniform(key, minval=-20, maxval=-1) * np.array([0, 0, 1])

    env = jaxrl.envs.randomize(jaxrl.make("playground:PendulumSwingup"), **{"opt.gravity": gravity})

    @jax.jit
    def fall(key):
        """One start, so that only what was drawn differs."""
        state = env.reset(key)[0][0], env.reset(KEY)[0][1]
        return state[0]["opt.gravity"][2], env.step(key, state, np.zeros(1))[0][1][0].data.qacc[0]

    (g, a), (h, b) = map(fall, jax.random.split(KEY))
    assert g != h and (a - b) / (g - h) != 0 and abs(a / b - g / h) < 0.1


def test_every_id_traces_or_is_refused():
    refused = {}
    for name in playground.registry.ALL_ENVS:
        try:
            jaxrl.make(f"playground:{name}")  # which traces a reset and a step
        except jaxrl.JaxrlError as error:
            refused[name] = str(error)
    own = {name for name, why in refused.items() if "downloads" not in why}
    assert own <= {"ReacherEasy", "ReacherHard"}  # they call a method that MuJoCo has dropped
    assert not any("\n" in why for why in refused.values())
