import re

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.ops.replay import ReplayBuffer
from tests.probes import KEY, small_maddpg

SPEC = jaxrl.EnvSpec(jaxrl.Box(0, np.inf, (1,)), jaxrl.Discrete(1000))


def rollout(start):
    """Two steps of three copies, each of whose parts tells its number."""
    n = start + np.arange(6).reshape(2, 3)
    obs = np.float32(n[..., None])
    return jaxrl.Transition(obs, n, np.float32(n), obs + 3, n % 2 == 0, n % 3 == 0)


@pytest.mark.parametrize("on_host", [False, True])
def test_it_holds_the_latest_whole_steps_as_it_wraps_around(on_host):
    replay = ReplayBuffer.create(SPEC, 6, 3, on_host=on_host)
    add = ReplayBuffer.add if on_host else jax.jit(ReplayBuffer.add)
    for added in range(6, 49, 6):
        replay = add(replay, rollout(added - 6))
        steps = replay.take(np.arange(replay.filled * 3), rollout(0))
        n = np.asarray(steps.action)
        assert sorted(n) == list(range(max(added - 18, 0), added))
        numbers = [steps.obs.value[:, 0], steps.reward, steps.next_obs.value[:, 0] - 3]
        np.testing.assert_array_equal(numbers, [n] * 3)
        np.testing.assert_array_equal([steps.terminated, steps.truncated], [n % 2 == 0, n % 3 == 0])


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize(("start", "total"), [(6, 4 + 7 + 10), (1000, 4)])
def test_merged_steps_cross_into_the_next_rollout_only_if_it_follows_on(on_host, start, total):
    replay, never = ReplayBuffer.create(SPEC, 6, 3, on_host=on_host), np.zeros((2, 3), bool)
    for steps in rollout(0), rollout(start):
        replay = replay.add(steps.replace(terminated=never, truncated=never))
    assert replay.take(np.array([4]), rollout(0), 3).reward[0] == total


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize("team", [(), (2,)])
def test_merged_steps_stop_at_any_end_and_at_a_gap(on_host, team):
    rng, shape = np.random.default_rng(0), (10, 3, *team)
    spec = jaxrl.EnvSpec(SPEC.observation, SPEC.action, agents=("a", "b") if team else ())
    obs, later = rng.random((2, *shape, 1), np.float32)
    reward, (stops, cuts) = rng.random(shape, np.float32), rng.random((2, *shape)) < 0.1
    steps = jaxrl.Transition(obs, np.zeros(shape, int), reward, later, stops, cuts)
    replay = ReplayBuffer.create(spec, 10, 3, on_host=on_host)
    for part in slice(5), slice(5, 10):
        replay = replay.add(like := jax.tree.map(lambda x, part=part: x[part], steps))
    merged = replay.take(np.arange(30).reshape(10, 3), like, 4, 0.5)
    for t, env in np.ndindex(10, 3):
        last = t
        while last < t + 3 and last % 5 < 4 and not (stops | cuts)[last, env].any():
            last += 1
        total = sum(0.5 ** (u - t) * reward[u, env] for u in range(t, last + 1))
        np.testing.assert_allclose(merged.reward[t, env], total, rtol=1e-6)
        assert (merged.discount[t, env] == 0.5 ** (last + 1 - t) * ~merged.terminated[t, env]).all()
        np.testing.assert_array_equal(merged.obs.value[t, env], obs[t, env])
        np.testing.assert_array_equal(merged.next_obs.value[t, env], later[last, env])
        np.testing.assert_array_equal(merged.terminated[t, env], stops[last, env])


def test_a_host_replay_is_written_in_place():
    before = ReplayBuffer.create(SPEC, 6, 3, on_host=True)
    arrays = (jax.tree.leaves(replay.steps) for replay in (before, before.add(rollout(0))))
    assert all(old is new for old, new in zip(*arrays, strict=True))


def test_training_never_copies_a_device_replay():
    agent, env = small_maddpg(buffer_size=16 * 8 * 1001), jaxrl.make("simple_spread")
    train = jax.jit(lambda key: jaxrl.train(agent, env, key, steps=1000).state)
    compiled = train.lower(KEY).compile()
    loops, _, _ = compiled.as_text().partition("\nENTRY")
    # On a GPU, the first zeros are written once and copied to arrays of the same shape.
    loops = re.sub(r"(?ms)^%fused_broadcast\S* .*?^}", "", loops)
    assert re.search(r"\[8008,16\b.* dynamic-update-slice\(", loops)
    assert not re.findall(r"= \w+\[(?:8008,16|128128)\b\S* copy\(", loops)
    memory = compiled.memory_analysis()
    assert memory.temp_size_in_bytes < memory.output_size_in_bytes / 4


def test_samples_cover_what_is_stored_and_nothing_else():
    rows, _ = small_maddpg().draw(KEY, 20)
    assert np.unique(rows).tolist() == list(range(20))


def test_a_rollout_of_another_shape_is_refused():
    for slots, envs in (5, 3), (6, 4):
        with pytest.raises(jaxrl.InputError, match="does not fit"):
            ReplayBuffer.create(SPEC, slots, envs, on_host=True).add(rollout(0))


@pytest.mark.parametrize("on_host", [False, True])
def test_samples_cover_the_filled_slots_and_no_others(on_host):
    spec = jaxrl.EnvSpec(jaxrl.Box(0, 9, (1,)), jaxrl.Discrete(2))
    reward, never = np.float32([[1, 2, 3], [4, 5, 6]]), np.zeros((2, 3), bool)
    obs = reward[..., None]
    steps = jaxrl.Transition(obs, np.zeros((2, 3), np.int32), reward, obs, never, never)
    replay = ReplayBuffer.create(spec, 8, 3, on_host=on_host).add(steps)
    batch = replay.sample(KEY, 200, steps, gamma=0.5)
    assert set(batch.reward.tolist()) == {1, 2, 3, 4, 5, 6}
    np.testing.assert_array_equal(batch.obs.value[:, 0], batch.reward)
    np.testing.assert_array_equal(batch.discount, 0.5)
