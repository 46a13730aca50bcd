"""Our simple_spread against mpe2's."""

import chex
import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.envs.simple_spread import World
from tests.envs.host.marks import needs_registry
from tests.probes import KEY

step = jax.jit(lambda env, world, action: env.step(KEY, world, action))


def world_of(theirs, time):
    world = theirs.unwrapped.world
    position, landmarks = (
        [e.state.p_pos for e in group] for group in (world.agents, world.landmarks)
    )
    velocity = [agent.state.p_vel for agent in world.agents]
    return World(*np.float32([position, velocity, landmarks]), np.int32(time))


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("n", [1, 3, 6])
@needs_registry
def test_it_matches_mpe2_step_for_step(n, continuous):
    from mpe2 import simple_spread_v4

    options = {"N": n, "local_ratio": 0.3, "max_cycles": 20, "continuous_actions": continuous}
    ours, theirs = jaxrl.make("simple_spread", **options), simple_spread_v4.parallel_env(**options)
    names, rng, collisions = theirs.possible_agents, np.random.default_rng(n), 0
    spaces = {name: (theirs.observation_space(name), theirs.action_space(name)) for name in names}
    more = {"cooperative": True, "sets": ours.spec.sets, "time_limit": 20}
    assert ours.spec == jaxrl.EnvSpec.of_team(spaces, **more)
    for seed, room in enumerate([1, 0.3, 0.2, 0.1]):
        theirs.reset(seed=seed)
        for agent in theirs.unwrapped.world.agents:
            agent.state.p_pos *= room  # a crowd collides
        for time in range(20):
            action = rng.random((n, 5), np.float32) if continuous else rng.integers(0, 5, n)
            world, result = step(ours, world_of(theirs, time), action)
            actions = dict(
                zip(names, action.copy() if continuous else action.tolist(), strict=True)
            )
            obs, reward, terminated, truncated = (
                np.array([part[name] for name in names]) for part in theirs.step(actions)[:4]
            )
            np.testing.assert_allclose(result.obs, obs, atol=2e-5)
            np.testing.assert_allclose(result.reward, reward, atol=2e-5)
            np.testing.assert_array_equal(terminated, result.terminated)
            np.testing.assert_array_equal(truncated, result.truncated)
            chex.assert_trees_all_close(world, world_of(theirs, time + 1), atol=2e-5)
            collisions += np.ptp(reward) > 0
        assert result.truncated
    assert collisions > 0 or n == 1


def test_continuous_actions_are_clipped():
    env = jaxrl.make("simple_spread", continuous_actions=True)
    world, action = env.reset(KEY)[0], np.random.default_rng(0).normal(0.5, 2, (3, 5))
    chex.assert_trees_all_equal(step(env, world, action), step(env, world, action.clip(0, 1)))


def test_agents_at_one_point_collide_and_stay_finite():
    world = World(*np.zeros((3, 3, 2), np.float32), np.int32(0))
    world, result = step(jaxrl.make("simple_spread", local_ratio=1), world, np.zeros(3, int))
    chex.assert_tree_all_finite((world, result))
    assert result.reward.tolist() == [-2, -2, -2]


def test_episodes_start_at_rest_and_spread_evenly():
    worlds, _ = jax.vmap(jaxrl.make("simple_spread").reset)(jax.random.split(KEY, 2000))
    places = np.concatenate([worlds.position, worlds.landmarks], 1).reshape(2000, 12)
    assert not worlds.velocity.any()
    assert 0.99 < abs(places).max() <= 1
    np.testing.assert_allclose(places.T @ places / 2000, np.eye(12) / 3, atol=0.03)
