from functools import partial

import jax
import numpy as np

import jaxrl
from jaxrl.ops.reward_scale import RewardScale
from jaxrl.ops.running import Moments
from tests.probes import on_two_shards

close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)
RNG = np.random.default_rng(0)
BATCHES = np.float32(
    RNG.normal([1000, 0, -3], [1, 5, 0.1], (4, 25, 3)) + np.arange(4)[:, None, None]
)
PRESENT = RNG.random(BATCHES.shape) < 0.6
add = jax.jit(Moments.update)


def assert_describes(moments, x, where=True):
    x, axes = np.float64(x), tuple(range(x.ndim - moments.mean.ndim))
    close(moments.mean, x.mean(axes, where=where))
    close(moments.variance, x.var(axes, where=where))
    close(moments.count, np.ones_like(x).sum(axes, where=where))


def test_running_moments_are_those_of_all_batches():
    moments = Moments.start((3,))
    for batch in BATCHES:
        moments = add(moments, batch)
    assert_describes(moments, BATCHES)


def test_absent_entries_count_for_nothing():
    moments = add(Moments.start((3,)), BATCHES[0], np.zeros((25, 3), bool))
    close(moments.normalize(np.float32([1, 2, 3])), [1, 2, 3])
    for batch, present in zip(np.where(PRESENT, BATCHES, np.nan), PRESENT, strict=True):
        moments = add(moments, batch, present)
    assert_describes(moments, BATCHES, PRESENT)


def test_devices_with_unequal_counts_agree_on_the_whole():
    halves = (x.reshape(2, -1, 3) for x in (BATCHES, PRESENT))
    assert_describes(on_two_shards(Moments.start((3,)).update, *halves), BATCHES, PRESENT)


def test_a_constant_feature_normalises_to_zero_and_a_surprise_is_clipped():
    moments = add(Moments.start((3,)), np.broadcast_to(np.float32([0, 0.1, -2]), (2500, 3)))
    close(moments.normalize(np.float32([0, 0.1, -2])), 0, atol=0.05)
    close(moments.normalize(np.float32([5, -5, 2000])), [10, -10, 10])


def test_reward_scale_follows_discounted_sums_across_rollouts():
    rewards, (terminated, truncated) = RNG.normal(size=(30, 4)), RNG.random((2, 30, 4)) < 0.1
    terminated[9, 0] = True  # on a rollout's last step
    sums, running = [], np.zeros(4)
    for reward, ended in zip(rewards, terminated | truncated, strict=True):
        sums.append(0.9 * running + reward)
        running = np.where(ended, 0, sums[-1])
    scale = RewardScale.start((4,))
    for part in np.split(np.arange(30), 3):
        rollout = jaxrl.Transition(0, 0, rewards[part], 0, terminated[part], truncated[part])
        scale = jax.jit(RewardScale.update)(scale, rollout, 0.9)
    assert_describes(scale.moments, np.array(sums))


def test_rewards_that_never_vary_get_a_sane_divisor():
    ends = np.ones((10, 4), bool)
    for reward, divisor in (0.0, 1), (50.0, 5):
        rollout = jaxrl.Transition(0, 0, np.full((10, 4), reward), 0, ends, ends)
        close(jax.jit(RewardScale.update)(RewardScale.start((4,)), rollout, 0.9).divisor, divisor)
