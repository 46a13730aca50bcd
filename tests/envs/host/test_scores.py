import contextlib

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.wrappers import ClipReward, RecordEpisodeStatistics, TimeLimit, TransformReward

import jaxrl
from jaxrl.envs import from_gymnasium
from jaxrl.training.driver import Driver
from jaxrl.training.host.collector import HostCollector
from tests.envs.host import toys
from tests.envs.host.policies import untrained

AGENT = jaxrl.PPO(
    num_envs=2, rollout_steps=4, minibatches=1, epochs=1, actor_hidden=(4,), critic_hidden=(4,)
)


class EpisodicLife(gymnasium.Wrapper):
    """Loses a life every two steps, and resets the game only when that is over."""

    over = True

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.over else (self.unwrapped.seen, {})

    def step(self, action):
        obs, reward, self.over, truncated, info = self.env.step(action)
        return obs, reward, self.over or obs[0] % 2 == 0, truncated, info


class Monitor(gymnasium.Wrapper):
    """A recorder that is not Gymnasium's."""

    def step(self, action):
        obs, reward, over, truncated, _ = self.env.step(action)
        info = {"episode": {"r": np.array([7 * obs[0]]), "l": obs[0]}} if over else {}
        return obs, reward, over, truncated, info


class Homemade(Monitor):
    pass


def game(outer=lambda env: env, recorder=RecordEpisodeStatistics, length=5, workers=0):
    """Steps of 7, which the agent sees as 1."""

    def make():
        sevens = TransformReward(toys.Clock((length,)), lambda reward: 7 * reward)
        return outer(ClipReward(recorder(sevens), -1, 1))

    return from_gymnasium(make, workers=workers)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"recorder": Homemade},
        {"outer": EpisodicLife},
        {"outer": EpisodicLife, "workers": 2},
        {"outer": EpisodicLife, "recorder": Monitor},
        {"outer": lambda env: TimeLimit(env, 5), "length": 99},
    ],
)
def test_scores_are_those_of_the_recorders_whole_episodes(options):
    env = game(**options)
    run = jaxrl.train(AGENT, env, 0, steps=24)
    np.testing.assert_array_equal(run.metrics["episode_return"], [np.nan, 35, 35])
    np.testing.assert_array_equal(run.metrics["episode_length"], [np.nan, 5, 5])
    np.testing.assert_array_equal(run.metrics["episodes"], [0, 2, 2])
    result = jaxrl.evaluate(run.policy, env, 0, episodes=35)
    assert (result.returns == 35).all() and (result.lengths == 5).all() and result.finished.all()


def test_the_agent_learns_from_clipped_rewards_and_single_lives():
    env = game(EpisodicLife)
    with contextlib.closing(HostCollector(AGENT, env)) as collector:
        rollout = collector.collect(Driver(AGENT, env).start(jax.random.key(0), 1))[1]
    assert rollout.reward[:, 0].tolist() == [1] * 4
    assert rollout.terminated[:, 0].tolist() == [False, True] * 2


def test_an_episode_that_is_cut_has_the_recorders_score_so_far():
    env = game(EpisodicLife)
    result = jaxrl.evaluate(untrained(env), env, 0, episodes=1, max_steps=4)
    assert (result.returns[0], result.lengths[0], result.finished[0]) == (28, 4, False)


def test_a_time_limit_outside_another_recorder_is_no_lost_life():
    env = game(lambda env: TimeLimit(env, 3), Monitor)
    result = jaxrl.evaluate(untrained(env), env, 0, episodes=1, max_steps=9)
    assert (result.lengths[0], result.finished[0]) == (3, True)


def test_an_episode_entry_that_is_no_score_is_left_alone():
    last = np.zeros(2), 3, True, False, {"episode": 12}
    env = from_gymnasium(lambda: toys.Echo(result=last))
    assert jaxrl.evaluate(untrained(env), env, 0, episodes=1).returns.tolist() == [3]
