"""Where `evaluate` cuts episodes and what it refuses, on the device and on the host alike."""

from functools import partial

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.envs import from_gymnasium
from jaxrl.training import waves
from tests.envs.host.policies import untrained

NEVER = 10**9


class Timer(jaxrl.Config):
    """Lasts one of two lengths and looks the same throughout, but for step 2's `odd` values."""

    short: float = 3.0
    long: float = 3.0
    odd_reading: float = 0.0
    odd_light: float = 5.0
    odd_reward: float = 1.0
    spec = jaxrl.EnvSpec(
        jaxrl.Dict({"reading": jaxrl.Box(-1, 1, (2,)), "light": jaxrl.Discrete(2, start=5)}),
        jaxrl.Discrete(2),
    )

    def show(self, time, where):
        reading = where(time == 2, self.odd_reading, np.zeros(2, np.float32))
        light = where(time == 2, self.odd_light, 5).astype(np.int32)
        return {"reading": reading, "light": light}, where(time == 2, self.odd_reward, 1.0)

    def reset(self, key):
        length = jnp.where(jax.random.bernoulli(key), self.short, self.long)
        return (0, length), self.show(0, jnp.where)[0]

    def step(self, key, state, action):
        time, length = state[0] + 1, state[1]
        return (time, length), jaxrl.TimeStep(*self.show(time, jnp.where), time >= length)


class HostTimer(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict(
        reading=gymnasium.spaces.Box(-1, 1, (2,)), light=gymnasium.spaces.Discrete(2, start=5)
    )
    action_space = gymnasium.spaces.Discrete(2)
    render_mode = "rgb_array"

    def __init__(self, timer):
        self.timer = timer

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = 0, self.np_random.choice([self.timer.short, self.timer.long])
        return self.timer.show(0, np.where)[0], {}

    def step(self, action):
        self.time += 1
        return *self.timer.show(self.time, np.where), self.time >= self.length, False, {}

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)


def on_host(**settings):
    return from_gymnasium(partial(HostTimer, Timer(**settings)))


@pytest.fixture(params=[Timer, on_host], ids=["device", "host"])
def make(request):
    return request.param


@pytest.fixture(scope="module")
def policy():
    return untrained(Timer())


def outcomes(policy, env, **how):
    result = jaxrl.evaluate(policy, env, 0, episodes=6, **how)
    np.testing.assert_array_equal(result.returns, result.lengths)
    return set(zip(result.lengths.tolist(), result.finished.tolist(), strict=True))


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ((NEVER, NEVER), {(1000, False)}),
        ((3, NEVER), {(3, True), (1000, False)}),
        ((400, NEVER), {(400, True), (1600, False)}),
        ((1000, 1000), {(1000, True)}),
        ((3, 2500), {(3, True), (2500, True)}),
    ],
)
def test_only_endless_episodes_are_cut(policy, make, lengths, expected, monkeypatch):
    monkeypatch.setattr(waves, "LONGEST", 3000)
    assert outcomes(policy, make(short=lengths[0], long=lengths[1])) == expected


def test_an_episode_may_last_tens_of_thousands_of_steps(policy):
    assert outcomes(policy, Timer(short=1200, long=90_000)) == {(1200, True), (90_000, True)}


def test_an_endless_task_costs_one_long_episode_and_reports_progress(policy):
    seen = []
    env = Timer(short=NEVER, long=NEVER)
    outcomes(policy, env, on_progress=lambda *counts: seen.append(counts))
    assert seen == sorted(seen) and len(seen) > 50
    assert seen[-1] == (6, 6 * 1000 + 100_000)


def test_max_steps_is_kept_to(policy, make):
    assert outcomes(policy, make(short=NEVER, long=NEVER), max_steps=1234) == {(1234, False)}


FAULTS = [
    ({"odd_reading": np.nan}, "observation must be finite; got nan"),
    ({"odd_reading": np.inf}, "observation must be finite; got inf"),
    ({"odd_light": 7}, "observation.* must be .*5.*; got 7"),
    ({"odd_light": 4}, "observation.* must be .*5.*; got 4"),
    ({"odd_reward": np.nan}, "reward must be finite; got nan"),
]


@pytest.mark.parametrize(("fault", "message"), FAULTS)
def test_a_bad_value_from_the_environment_is_named(policy, make, fault, message):
    with pytest.raises(jaxrl.InputError, match=message):
        outcomes(policy, make(**fault))


@pytest.mark.parametrize(("fault", "message"), FAULTS)
def test_render_names_it_too(policy, fault, message, tmp_path):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.render(policy, on_host(**fault), tmp_path / "a.gif")
    assert not list(tmp_path.iterdir())


def test_an_observation_after_the_end_may_be_anything(policy, make):
    env = make(short=2, long=2, odd_reading=np.nan, odd_light=0)
    assert outcomes(policy, env) == {(2, True)}


def spoilt(policy, value):
    return policy.replace(params=jax.tree.map(lambda x: x + value, policy.params))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_bad_weights_are_named(policy, make, value, tmp_path):
    message = rf"finite weights; got {value} in policy\.params"
    with pytest.raises(jaxrl.InputError, match=message):
        outcomes(spoilt(policy, value), make())
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.render(spoilt(policy, value), on_host(), tmp_path / "a.gif")


def test_a_policy_with_no_noise_has_no_bad_weights():
    env, head = (
        jaxrl.make("simple_spread", continuous_actions=True),
        jaxrl.DeterministicHead(jnp.log(0.0)),
    )
    policy = jaxrl.Policy.create(jax.random.key(0), env.spec, jaxrl.MLP((4,)), head)
    assert jaxrl.evaluate(policy, env, 0, episodes=2).finished.all()


def test_under_jit_the_scores_are_the_same_and_a_fault_is_a_nan(policy):
    traced = jax.jit(lambda policy, env: jaxrl.evaluate(policy, env, 0, episodes=6).returns)
    env = Timer(long=9.0)
    np.testing.assert_array_equal(
        traced(policy, env), jaxrl.evaluate(policy, env, 0, episodes=6).returns
    )
    assert np.isnan(traced(spoilt(policy, np.nan), env)).all()
    assert np.isnan(traced(policy, Timer(odd_light=7.0))).all()


class Idle:
    def act(self, obs):
        return jnp.zeros(len(obs["light"]), int)


def test_it_runs_under_the_debugging_flags(make):
    env = make(short=2, long=2, odd_reading=np.nan)  # a NaN that is never read
    with jax.debug_nans(True), jax.numpy_rank_promotion("raise"):
        assert outcomes(Idle(), env) == {(2, True)}


def test_a_count_beyond_memory_is_refused(policy, make):
    with pytest.raises(jaxrl.InputError, match="at most 100,000,000; got 100,000,000,000"):
        jaxrl.evaluate(policy, make(), 0, episodes=1e11)
