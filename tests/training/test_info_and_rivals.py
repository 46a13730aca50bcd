import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.training.episodes import Episodes
from tests.experiments.runs import fit, stopping_after
from tests.probes import small_ppo

TAG = ("chaser_0", "chaser_1", "runner_0")


class Tag(jaxrl.Config):
    """Three steps, each of which pays 1, 3 and -2, and the runner its action too."""

    spec = jaxrl.EnvSpec(jaxrl.Box(0, 3, (1,)), jaxrl.Discrete(2), agents=TAG)

    def reset(self, key):
        return 0, jnp.zeros((3, 1))

    def step(self, key, time, action):
        time, reward = time + 1, jnp.array([1, 3, action[2] - 2])
        info = {"time": time, "nested": {"each": jnp.arange(3)}}
        return time, jaxrl.TimeStep(jnp.full((3, 1), time), reward, time == 3, info=info)


class Always:
    def __init__(self, choice):
        self.choice = choice

    def act(self, obs):
        return jnp.full((len(obs), 3), self.choice)


def test_sides_go_by_names():
    def sides(*agents, **more):
        return jaxrl.EnvSpec(jaxrl.Discrete(2), jaxrl.Discrete(2), agents=agents, **more).sides

    assert sides(*TAG) == {"chaser": (0, 1), "runner": (2,)}
    assert sides("player_1", "player_2") == {"player_1": (0,), "player_2": (1,)}
    assert sides("0", "1") == {"0": (0,), "1": (1,)}
    assert sides(*TAG, cooperative=True) == sides("alone") == sides() == {}


def test_returns_and_info_of_each_episode_match_a_plain_loop():
    rng, episodes = np.random.default_rng(0), Episodes.start(4, spec=Tag.spec)
    running = np.zeros((4, 3))
    for _ in range(3):
        rewards, score, ended = (
            rng.normal(size=(5, 4, 3)),
            rng.normal(size=(5, 4)),
            rng.random((5, 4)) < 0.2,
        )
        finished = []
        for reward, over in zip(rewards, ended, strict=True):
            running += reward
            finished += list(running[over])
            running[over] = 0
        episodes, metrics = episodes.add(rewards, ended, {"score": np.where(ended, score, np.nan)})
        own = np.mean(finished, 0)
        assert float(metrics["episode_return/chaser"]) == pytest.approx(own[:2].mean(), abs=1e-5)
        assert float(metrics["episode_return/runner"]) == pytest.approx(own[2], abs=1e-5)
        assert float(metrics["info/score"]) == pytest.approx(score[ended].mean(), abs=1e-5)


def test_they_reach_the_metrics_the_folder_and_the_report(tmp_path):
    run = fit(tmp_path, 4, small_ppo(rollout_steps=2), Tag())
    for metrics in run.metrics, jaxrl.read_history(tmp_path).metrics:
        np.testing.assert_array_equal(metrics["info/time"], [np.nan, 3, 3, np.nan])
        np.testing.assert_array_equal(metrics["info/nested/each"], [np.nan, 1, 1, np.nan])
        np.testing.assert_array_equal(metrics["episode_return/chaser"], [np.nan, 6, 6, np.nan])
    legend = jaxrl.plot_metric(run).axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["chaser", "runner"]
    page = jaxrl.report(tmp_path).read_text()
    assert 'alt="info/time"' in page and "runner</td>" in page


def test_each_agent_or_side_plays_its_own_policy():
    def runner(players):
        played = jaxrl.evaluate(players, Tag(), 0, episodes=200)
        assert (played.info["time"] == 3).all()
        return np.asarray(played.agent_returns[:, 2])

    assert (runner({"chaser": Always(0), "runner": Always(1)}) == -3).all()
    assert (runner({"chaser": "random", "runner": Always(1), "runner_0": Always(0)}) == -6).all()
    assert runner({"chaser": Always(1), "runner": "random"}).mean() == pytest.approx(-4.5, abs=0.2)
    assert (jaxrl.against_random(Always(1), Tag(), 0).agent_returns == np.array([6, -3])).all()
    for players, message in [
        ({"chaser": "random"}, "none for runner_0"),
        ({"chasers": "random"}, "Did you mean 'chaser'"),
        ({"chaser": "rand", "runner": "random"}, "or be \"random\"; got 'rand'"),
    ]:
        with pytest.raises(jaxrl.InputError, match=message):
            jaxrl.evaluate(players, Tag(), 0)


def test_an_info_that_is_no_number_is_named():
    class Wordy(Tag):
        def step(self, key, time, action):
            time, result = super().step(key, time, action)
            return time, result.replace(info={"board": jnp.zeros((3, 3))})

    with pytest.raises(jaxrl.InputError, match=r"info\['board'\] must have shape \(3,\)"):
        jaxrl.evaluate("random", Wordy(), 0)


class Late(gymnasium.Env):
    """Episodes of four steps. It reports "goal[0]" only from its fifth on."""

    observation_space, action_space = gymnasium.spaces.Discrete(5), gymnasium.spaces.Discrete(2)
    episodes = 0

    def reset(self, seed=None, options=None):
        self.time, self.episodes = 0, self.episodes + 1
        return 0, {}

    def step(self, action):
        self.time += 1
        info = {"time": self.time, "words": "a", "image": np.zeros(3)}
        return (
            self.time,
            0.0,
            self.time == 4,
            False,
            info | ({"goal[0]": True} if self.episodes > 4 else {}),
        )


@pytest.mark.parametrize("workers", [0, 2])
def test_a_number_that_a_host_reports_late_gets_a_column(workers, tmp_path):
    env = jaxrl.envs.from_gymnasium(Late, workers=workers)
    run = fit(tmp_path, 5, env=env, **stopping_after(3))
    assert {name for name in run.metrics if "info" in name} == {"info/time", "info/goal(0)"}
    jaxrl.resume(tmp_path, env=env, progress=False)  # with new environments
    metrics = jaxrl.read_history(tmp_path).metrics
    np.testing.assert_array_equal(metrics["info/goal(0)"], [np.nan, np.nan, 1, np.nan, np.nan])
    np.testing.assert_array_equal(metrics["info/time"], 4)
    info = jax.device_get(jaxrl.evaluate(run.policy, env, 0, episodes=130).info)
    assert (info["time"] == 4).all() and np.isnan(info["goal(0)"]).sum() == 128
