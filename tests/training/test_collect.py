"""What the device collector records, seen through an agent that only reports it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from tests.probes import KEY, small_ppo


class Witness(jaxrl.Config):
    num_envs: int = 5
    rollout_steps: int = 7

    def init(self, key, spec):
        return ()

    def act(self, state, obs, key):
        return state, jax.random.uniform(key, (self.num_envs, 1)), None

    def update(self, state, rollout, key, progress):
        return state, {**vars(rollout), "extras": progress}

    def policy(self, state):
        return state


class Dice(jaxrl.Config):
    """Shows the time and a number for the episode, pays the action, and ends at random or at 4."""

    ballast: int = 0
    spec = jaxrl.EnvSpec(jaxrl.Box(0, 4, (2,)), jaxrl.Box(0, 1, (1,)))

    def reset(self, key):
        obs = jnp.array([0, jax.random.uniform(key)])
        return (obs, jnp.zeros(self.ballast)), obs

    def step(self, key, state, action):
        obs = state[0].at[0].add(1)
        result = jaxrl.TimeStep(obs, action[0], jax.random.bernoulli(key, 0.2), obs[0] == 4)
        return (obs, state[1]), result


@pytest.mark.parametrize("ballast", [0, 1000], ids=["small states", "large states"])
def test_steps_join_up_and_each_episode_is_new(ballast):
    metrics = jaxrl.train(Witness(), Dice(ballast=ballast), KEY, steps=35 * 20).metrics
    np.testing.assert_allclose(metrics.pop("extras"), np.linspace(0, 1, 20), atol=1e-6)
    obs, action, reward, next_obs, terminated, truncated = (
        np.concatenate(np.asarray(metrics[name]))
        for name in ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    )
    ended = (terminated | truncated)[:-1]
    np.testing.assert_array_equal(next_obs, obs + np.float32([1, 0]))  # never a reset
    np.testing.assert_array_equal(obs[1:][~ended], next_obs[:-1][~ended])
    np.testing.assert_array_equal(obs[1:, :, 0] == 0, ended)
    np.testing.assert_array_equal(truncated, next_obs[..., 0] == 4)
    np.testing.assert_array_equal(reward, action[..., 0])

    assert len(np.unique(obs[..., 1])) == 5 + ended.sum()
    assert len(np.unique(action)) > 0.99 * action.size
    assert terminated.mean() == pytest.approx(0.2, abs=0.05)
    assert terminated.all(1).mean() < 0.05


class Wide(Witness):
    num_envs: int = 64
    rollout_steps: int = 32

    def act(self, state, obs, key):
        return state, jnp.zeros((self.num_envs, 1)), None


@pytest.mark.parametrize(("limit", "states"), [(None, 4 * 64), (2, 16 * 64)])
def test_large_states_are_reset_from_a_pool_that_the_time_limit_sizes(limit, states):
    class Limited(Dice):
        spec = dataclasses.replace(Dice.spec, time_limit=limit)

    metrics = jaxrl.train(Wide(), Limited(ballast=100), KEY, steps=1).metrics
    obs, ended = metrics["obs"][0], (metrics["terminated"] | metrics["truncated"])[0]
    np.testing.assert_array_equal(obs[1:, :, 0] == 0, ended[:-1])
    starts = [np.asarray(obs[1:, i, 1])[ended[:-1, i]] for i in range(64)]
    assert all(len(set(own)) == len(own) for own in starts)  # no environment repeats a start
    assert len(set(np.concatenate(starts))) == min(states, ended[:-1].sum())


class Clock(jaxrl.Config):
    """Shows the time, pays 1 for each step, and is truncated after 16."""

    spec = jaxrl.EnvSpec(jaxrl.Box(0, 16, ()), jaxrl.Discrete(2), time_limit=16)

    def reset(self, key):
        return 0, 0

    def step(self, key, time, action):
        return time + 1, jaxrl.TimeStep(time + 1, 1, False, time + 1 == 16)


@pytest.mark.parametrize(
    ("envs", "stagger", "phases"), [(256, None, 16), (256, False, 1), (16, None, 1), (16, True, 16)]
)
def test_staggering_spreads_the_phases_and_reports_only_whole_episodes(envs, stagger, phases):
    agent = small_ppo(num_envs=envs, rollout_steps=6, stagger=stagger)
    run = jaxrl.train(agent, Clock(), KEY, steps=envs * 6 * 8)
    _, counts = np.unique(run.state.envs.value.obs, return_counts=True)
    assert counts.tolist() == [envs // phases] * phases
    ended = run.metrics["episodes"] > 0
    for name in "episode_return", "episode_length":
        np.testing.assert_array_equal(run.metrics[name][ended], 16)
    # One that was cut at 1 to 15 steps has room for two whole episodes in 48, and not three.
    assert run.metrics["episodes"].sum() == 2 * envs + envs // phases


def test_staggering_is_refused_without_a_time_limit_and_on_the_host():
    for env in Dice(), jaxrl.make("gymnasium:CartPole-v1"):
        with pytest.raises(jaxrl.InputError, match="stagger=True needs"):
            jaxrl.train(small_ppo(stagger=True), env, KEY, steps=1)
