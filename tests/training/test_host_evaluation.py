from functools import partial

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.envs import from_gymnasium, from_pettingzoo
from tests.envs.host import toys
from tests.envs.host.marks import needs_registry
from tests.envs.host.policies import untrained

UNEVEN = partial(toys.Clock, (1, 9))


class Idle:
    """A policy in plain NumPy."""

    def __init__(self, team=()):
        self.team = team

    def act(self, obs):
        return np.zeros((len(getattr(obs, "value", obs)), *self.team), int)


def test_short_episodes_are_not_favoured():
    result = jaxrl.evaluate(Idle(), from_gymnasium(UNEVEN), 0, episodes=1000)
    assert result.finished.all() and result.agent_returns is None
    np.testing.assert_array_equal(result.returns, result.lengths)
    assert set(result.lengths.tolist()) == {1, 9} and abs(result.returns.mean() - 5) < 0.4


def test_max_steps_cuts_an_episode_and_the_next_starts_afresh():
    result = jaxrl.evaluate(Idle(), from_gymnasium(UNEVEN), 0, episodes=70, max_steps=4)
    assert set(zip(result.lengths.tolist(), result.finished.tolist(), strict=True)) == {
        (1, True),
        (4, False),
    }


def test_results_follow_the_key_and_not_the_workers():
    here, there, other = (
        jaxrl.evaluate(Idle(), from_gymnasium(UNEVEN, workers=workers), key, episodes=40).lengths
        for workers, key in ((0, 0), (2, 0), (0, 1))
    )
    assert (here == there).all() and (here != other).any()


def test_agents_that_leave_early_earn_nothing_more():
    result = jaxrl.evaluate(Idle((3,)), from_pettingzoo(toys.Relay), 0, episodes=33)
    np.testing.assert_array_equal(result.agent_returns, [[2, 6, 12]] * 33)
    np.testing.assert_allclose(result.returns, 20 / 3, 1e-6)


@needs_registry
def test_an_idle_team_scores_the_same_in_mpe2_and_on_the_device():
    host, device = (
        jaxrl.evaluate(Idle((3,)), jaxrl.make(name, max_cycles=1), 0, episodes=episodes).returns
        for name, episodes in (("pettingzoo:mpe2.simple_spread_v4", 500), ("simple_spread", 20_001))
    )
    assert abs(host.mean() - device.mean()) < 4 * host.std() / 500**0.5
    assert device.shape == (20_001,) and len(np.unique(device)) > 19_000  # its waves differ


def test_memory_is_carried_through_an_episode_and_no_further():
    class Counting(Idle):
        def initial_memory(self, batch):
            return np.zeros(batch)

        def step(self, memory, obs):
            np.testing.assert_array_equal(memory[0], obs[0, 0])
            return memory + 1, self.act(obs)

    result = jaxrl.evaluate(Counting(), from_gymnasium(toys.Clock), 0, episodes=40)
    assert (result.lengths == 3).all()


def test_evaluation_has_noise_only_when_asked():
    env = jaxrl.make("gymnasium:Pendulum-v1", max_episode_steps=5)
    policy, raw, seeds = untrained(env), env.make_one(), []

    class Watched(type(raw)):
        def reset(self, *, seed):
            seeds.append(seed)
            return super().reset(seed=seed)

    watched = from_gymnasium(lambda: Watched(env.make_one(), 5))
    greedy = jaxrl.evaluate(policy, watched, 0, episodes=1).returns
    obs, total = raw.reset(seed=seeds[-1])[0], 0
    for _ in range(5):
        obs, reward, *_ = raw.step(policy.act(obs))
        total += reward
    np.testing.assert_allclose(greedy, total, 1e-5)
    assert jaxrl.evaluate(policy, env, 0, episodes=1, greedy=False).returns != greedy


@pytest.mark.parametrize("greedy", [True, False])
def test_masks_are_obeyed(greedy):
    env = from_pettingzoo(toys.Gates)
    assert (jaxrl.evaluate(untrained(env), env, 0, episodes=4, greedy=greedy).returns == 3).all()


def test_misuse_is_refused():
    env = from_gymnasium(toys.Clock)
    with pytest.raises(jaxrl.InputError, match="outside jit"):
        jax.jit(lambda: jaxrl.evaluate(Idle(), env, 0))()
    with pytest.raises(jaxrl.InputError, match=r"shape \(4,\); got \(4, 2\)"):
        jaxrl.evaluate(Idle((2,)), env, 0, episodes=4)
    with pytest.raises(jaxrl.InputError, match="The policy is for"):
        jaxrl.evaluate(untrained(from_pettingzoo(toys.Gates)), env, 0)
