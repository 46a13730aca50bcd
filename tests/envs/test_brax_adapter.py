import importlib.metadata

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.envs.brax_adapter import make_brax
from tests.probes import small_ppo

brax = pytest.importorskip("brax.envs", reason="needs the brax extra")


def play(env, push, steps):
    def advance(state, _):
        return env.step(jax.random.key(0), state, jnp.full(1, push))

    return jax.lax.scan(advance, env.reset(jax.random.key(3))[0], length=steps)[1]


def test_steps_equal_braxs_and_a_fall_terminates():
    env = jaxrl.make("brax:inverted_pendulum", backend="positional")
    ours = play(env, 1.0, 20)
    theirs = brax.get_environment("inverted_pendulum", backend="positional")

    def advance(state, _):
        state = theirs.step(state, jnp.ones(1))
        return state, (state.obs, state.done)

    obs, done = jax.lax.scan(advance, jax.jit(theirs.reset)(jax.random.key(3)), length=20)[1]
    np.testing.assert_allclose(ours.obs, obs, atol=1e-4)
    np.testing.assert_array_equal(ours.terminated, done)
    assert ours.terminated.any() and not ours.truncated.any()
    assert (env.name, env.options) == ("brax:inverted_pendulum", {"backend": "positional"})


@pytest.mark.parametrize("batch_size", [None, 4])
def test_a_wrapped_time_limit_truncates_with_the_true_last_observation(batch_size):
    env = jaxrl.envs.from_brax(brax.create("fast", episode_length=3, batch_size=batch_size))
    steps = play(env, 1.0, 3)
    np.testing.assert_array_equal(steps.truncated, [False, False, True])
    assert not steps.terminated.any()
    assert (np.diff(np.ravel(steps.obs[:, 1])) > 0).all()  # the speed: a reset would zero it


def test_training_sees_whole_episodes_and_hides_privileged_state_from_the_policy():
    env = make_brax("fast", episode_length=4, asymmetric_obs=True, obs_mode="dict_state")
    assert env.spec.observation == jaxrl.Dict({"state": jaxrl.Box(-np.inf, np.inf, (2,))})
    assert env.spec.state.shape == (4,)
    run = jaxrl.train(small_ppo(), env, 0, steps=256)
    np.testing.assert_array_equal(run.metrics["episode_length"], [4, 4])
    assert run.policy.act({"state": np.zeros(2)}).shape == (1,)


def test_an_own_wrapper_is_kept():
    class Doubled(brax.Wrapper):
        def step(self, state, action):
            state = self.env.step(state, action)
            return state.replace(reward=2 * state.reward)

    plain = play(make_brax("fast"), 1.0, 3).reward
    doubled = jaxrl.envs.from_brax(brax.training.wrap(Doubled(brax.get_environment("fast"))))
    np.testing.assert_allclose(play(doubled, 1.0, 3).reward, 2 * plain)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: make_brax("hoper"), "Did you mean 'hopper'"),
        (lambda: jaxrl.make("brax:inverted_pendulum", speed=2), "speed"),
        (lambda: jaxrl.make("brax:swimmer"), "Swimmer cannot step with JAX .*a_min"),
        (lambda: make_brax("fast", episode_length=0), "episode_length must be"),
        (lambda: jaxrl.envs.from_brax("ant"), "must be a Brax environment"),
        (lambda: jaxrl.envs.from_brax(brax.create("fast", action_repeat=2)), "action_repeat"),
        (lambda: jaxrl.envs.from_brax(brax.Wrapper(brax.create("fast"))), "AutoResetWrapper"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(jaxrl.InputError, match=message):
        build()


@pytest.mark.parametrize("method", ["__init__", "reset", "step"])
def test_mujoco_4_is_named_as_the_cause(method, monkeypatch):
    def fail(*_):
        raise AttributeError("'MjModel' object has no attribute 'geom_solmix'")

    jaxrl.envs.brax_adapter.BraxEnv.step.clear_cache()  # it may know the unbroken class
    monkeypatch.setattr(brax._envs["fast"], method, fail)
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "4.2.0")
    with pytest.raises(jaxrl.JaxrlError, match=r"needs MuJoCo below 4, and 4\.2\.0 is installed"):
        jaxrl.make("brax:fast")


def test_only_a_parameter_that_the_backend_reads_is_drawn():
    env = make_brax("inverted_pendulum", backend="positional")
    with pytest.raises(jaxrl.InputError, match="never reads body_mass,"):
        jaxrl.envs.randomize(env, body_mass=(1, 5), **{"link.inertia.mass": (1, 5)})
