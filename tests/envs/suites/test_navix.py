import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.core.memory import nbytes
from tests.envs.suites.checks import KEY, assert_draws, episode, refusal

navix = pytest.importorskip("navix")
RIGHT, FORWARD = 1, 2
TO_THE_GOAL = [FORWARD, FORWARD, RIGHT, FORWARD, FORWARD]


@pytest.mark.parametrize("view", ["symbolic", "rgb_first_person"])
def test_beside_navix_through_the_goal_and_the_time_limit(view):
    env = jaxrl.make("navix:Navix-Empty-5x5-v0", max_steps=8, observation_fn=view)
    raw = navix.make(
        "Navix-Empty-5x5-v0", max_steps=8, observation_fn=getattr(navix.observations, view)
    )
    reset, step = jax.jit(raw.reset), jax.jit(raw.step)
    for moves, reached in (TO_THE_GOAL, True), ([RIGHT] * 8, False):
        theirs, steps = reset(KEY), list(episode(env, lambda time, _, moves=moves: moves[time]))
        for _, action, ours in steps:
            theirs = step(theirs, action)
            np.testing.assert_array_equal(ours.obs, theirs.observation)
            assert ours.reward == theirs.reward
            assert ours.truncated + 2 * ours.terminated == theirs.step_type
        assert len(steps) == len(moves) and ours.terminated == reached == ours.info["is_success"]
        assert ours.truncated != reached
    assert (nbytes(jax.eval_shape(env.reset, KEY)) < 2000) == (view == "symbolic")
    assert_draws(env)


def test_every_id_traces():
    assert not any(refusal(f"navix:{name}") for name in navix.registry())
