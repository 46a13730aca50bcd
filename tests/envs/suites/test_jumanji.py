import jax
import numpy as np
import pytest

import jaxrl
from tests.envs.suites.checks import KEY, assert_draws, episode, refusal

jumanji = pytest.importorskip("jumanji")


def beside(name, choose, **options):
    """Step both to the episode's end, and return each step of both."""
    env, raw = jaxrl.make(f"jumanji:{name}", **options), jumanji.make(name, **options)
    state, step, pairs = jax.jit(raw.reset)(jax.random.key_data(KEY))[0], jax.jit(raw.step), []
    for _, action, ours in episode(env, choose):
        own = np.array(np.unravel_index(action, env.joint), np.int32) if env.joint else action
        state, theirs = step(state, own)
        np.testing.assert_array_equal(ours.obs.mask.ravel(), theirs.observation.action_mask.ravel())
        np.testing.assert_allclose(ours.reward, theirs.reward)
        assert (ours.terminated | ours.truncated).all() == theirs.last()
        pairs.append((ours, theirs))
    return env, pairs


def test_snake_tells_its_time_limit_from_its_death_even_in_one_step():
    _, crashing = beside("Snake-v1", lambda *_: 0, time_limit=50)
    for ours, theirs in crashing:
        np.testing.assert_allclose(ours.obs.value["grid"], theirs.observation.grid)
    assert ours.terminated and not ours.truncated
    _, at_the_limit = beside("Snake-v1", lambda *_: 0, time_limit=len(crashing))
    assert at_the_limit[-1][0].terminated

    env, living = beside("Snake-v1", lambda _, obs: obs.mask.argmax(), time_limit=4)
    ours, theirs = living[-1]
    assert len(living) == 4 and ours.truncated and not ours.terminated and theirs.discount == 0
    assert_draws(env)


def test_agents_that_see_for_themselves_are_a_team():
    env, pairs = beside("LevelBasedForaging-v0", lambda _, obs: obs.mask.argmax(1), time_limit=3)
    ours, theirs = pairs[-1]
    assert env.spec.agents == ("agent_0", "agent_1") and env.spec.cooperative
    np.testing.assert_array_equal(ours.obs.value, theirs.observation.agents_view)
    assert ours.truncated.all() and ours.info["percent_eaten"] == theirs.extras["percent_eaten"]


def test_a_mask_over_combinations_makes_one_choice_of_them():
    env, pairs = beside("Minesweeper-v0", lambda _, obs: obs.mask.argmax())
    assert env.spec.action == jaxrl.Discrete(100) and pairs[-1][0].terminated


def test_every_id_traces_or_is_refused():
    refused = {name: refusal(f"jumanji:{name}") for name in jumanji.registered_environments()}
    assert {name for name, why in refused.items() if why} == {"Sokoban-v0"}
    assert "downloads" in refused["Sokoban-v0"]
