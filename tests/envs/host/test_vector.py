import contextlib
from functools import partial

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import TransformReward

import jaxrl
from tests.probes import small_ppo

SEEDS = [3, 11, 5]


def cartpole(**options):
    return gymnasium.make("CartPole-v1", max_episode_steps=12, **options)


def synchronous(mode, count, **options):
    return SyncVectorEnv([partial(cartpole, **options)] * count, autoreset_mode=mode)


VECTORS = {mode.name: partial(synchronous, mode) for mode in AutoresetMode} | {
    "asynchronous": lambda count: AsyncVectorEnv(
        [partial(gymnasium.make, "CartPole-v1", max_episode_steps=12)] * count, context="spawn"
    ),
    "wrapped": lambda count: TransformReward(synchronous(AutoresetMode.NEXT_STEP, count), abs),
}


def frames(env, steps=40):
    """The first environment always pushes left and falls, and the others last to the limit."""
    with contextlib.closing(env.open(len(SEEDS))) as batch:
        batch.reset(SEEDS)
        seen = [batch.frame.copy()]
        for time in range(steps):
            batch.step(np.array([0, time % 2, 1 - time % 2], np.int32))
            seen.append(batch.frame.copy())
    return np.stack(seen)


def assert_no_false_step(seen):
    steps, before = seen[1:], seen["obs"]["value0"][:-1]
    after = steps["next_obs"]["value0"]
    np.testing.assert_allclose(after[..., 0], before[..., 0] + 0.02 * before[..., 1], atol=1e-6)
    assert (steps["reward"] == 1).all() and steps["terminated"].any() and steps["truncated"].any()
    assert (abs(after[steps["terminated"]][:, 2]) > 0.2).all()
    assert (abs(steps["obs"]["value0"][steps["ended"]]) <= 0.05).all()


@pytest.mark.parametrize("make", VECTORS.values(), ids=VECTORS)
def test_each_autoreset_mode_steps_as_single_environments_do(make):
    env = jaxrl.envs.from_gymnasium_vector(make)
    seen = frames(env)
    assert_no_false_step(seen)
    np.testing.assert_array_equal(seen, frames(jaxrl.envs.from_gymnasium(cartpole)))
    assert env.spec.time_limit == 12


def test_a_simulators_own_vector_makes_no_false_step():
    make = partial(gymnasium.make_vec, "CartPole-v1", max_episode_steps=12)
    assert_no_false_step(frames(jaxrl.envs.from_gymnasium_vector(make)))


class Masked(gymnasium.Env):
    """It allows one action, which it names, and reports a score at the end of three steps."""

    observation_space = gymnasium.spaces.Dict(time=gymnasium.spaces.Discrete(4))
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        self.time = 0
        return {"time": 0}, {"action_mask": np.arange(4) == 0}

    def step(self, action):
        assert action == self.time
        self.time += 1
        info = {"action_mask": np.arange(4) == self.time} | ({"score": 7} if self.time == 3 else {})
        return {"time": self.time}, 1.0, self.time == 3, False, info


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_masks_and_info_reach_training_and_evaluation(mode):
    env = jaxrl.envs.from_gymnasium_vector(
        lambda n: SyncVectorEnv([Masked] * n, autoreset_mode=mode)
    )
    run = jaxrl.train(small_ppo(), env, 0, steps=128)
    played = jaxrl.evaluate(run.policy, env, 0, episodes=33)
    assert run.metrics["info/score"] == 7 and run.metrics["episode_return"] == 3
    assert (played.info["score"] == 7).all() and (played.lengths == 3).all()


def test_a_function_must_take_the_number_and_keep_to_it():
    with pytest.raises(jaxrl.InputError, match="must take the number of environments"):
        jaxrl.envs.from_gymnasium_vector(lambda: synchronous(AutoresetMode.SAME_STEP, 2))
    with pytest.raises(jaxrl.InputError, match=r"make_envs\(3\) must make so many; got 1"):
        jaxrl.envs.from_gymnasium_vector(lambda _: synchronous(AutoresetMode.SAME_STEP, 1)).open(3)


def test_envpool_steps_as_its_own_pools_do_but_for_their_resets():
    envpool = pytest.importorskip("envpool")
    env = jaxrl.make("envpool:CartPole-v1", max_episode_steps=12)
    seen = frames(env)
    assert_no_false_step(seen)
    for row, seed in enumerate(SEEDS):
        pool = envpool.make_gymnasium("CartPole-v1", max_episode_steps=12, seed=seed)
        np.testing.assert_array_equal(seen["obs"]["value0"][0, row], pool.reset()[0][0])
        for time, ours in enumerate(seen[1:, row]):
            obs, *outcome, _ = pool.step(np.array([[0, time % 2, 1 - time % 2][row]]))
            np.testing.assert_array_equal(ours["next_obs"]["value0"], obs[0])
            assert [ours[x] for x in ("reward", "terminated", "truncated")] == np.ravel(
                outcome
            ).tolist()
            if ours["ended"]:  # the pool's next step is its reset
                np.testing.assert_array_equal(ours["obs"]["value0"], pool.step(np.zeros(1))[0][0])

    played = [jaxrl.evaluate("random", env, seed, episodes=40).lengths for seed in (0, 0, 1)]
    assert env.spec.time_limit == 12 and played[0].max() == 12
    assert jax.numpy.array_equal(*played[:2]) and not jax.numpy.array_equal(*played[1:])
    with pytest.raises(jaxrl.InputError, match="Did you mean 'CartPole-v1'"):
        jaxrl.make("envpool:CartPol-v1")
