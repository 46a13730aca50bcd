"""What the device collector records, seen through an agent that only reports it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from tests.probes import KEY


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


@pytest.mark.parametrize("ballast", [0, 1000], ids=["resets drawn ahead", "resets on demand"])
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
