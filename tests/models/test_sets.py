"""Sets of landmarks or teammates reach the networks nearest first."""

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.models import sets
from tests.envs.host.marks import needs_registry

BOX, CHOICE = jaxrl.Box(-9, 9, (17,)), jaxrl.Discrete(2)


def test_sorting_equals_numpys_with_ties():
    spec = jaxrl.EnvSpec(BOX, CHOICE, sets=[(1, 4, 2), (10, 2, 3)])
    obs = np.random.default_rng(0).integers(-2, 3, (50, 3, 17)).astype(np.float32)
    expected = obs.copy()
    for start, count, width in spec.sets:
        run = slice(start, start + count * width)
        things = obs[..., run].reshape(50, 3, count, width)
        order = np.argsort((things**2).sum(-1), kind="stable")
        expected[..., run] = np.take_along_axis(things, order[..., None], 2).reshape(50, 3, -1)
    np.testing.assert_array_equal(jax.jit(sets.sort_sets, static_argnums=0)(spec, obs), expected)


@pytest.mark.parametrize("sort_sets", [True, False])
def test_the_order_of_landmarks_matters_only_if_unsorted(sort_sets):
    env = jaxrl.make("simple_spread", continuous_actions=True)
    agent = jaxrl.PPO(sort_sets=sort_sets)
    state = jax.jit(agent.init, static_argnums=1)(jax.random.key(0), env.spec)
    world, obs = env.reset(jax.random.key(1))
    swapped = env.observe(world.replace(landmarks=world.landmarks[::-1]))
    assert np.array_equal(state.actor.model.act(obs), state.actor.model.act(swapped)) == sort_sets
    assert np.array_equal(agent.value(state, obs), agent.value(state, swapped)) == sort_sets


@needs_registry
def test_mpe2_declares_the_same_sets_as_our_simple_spread():
    theirs = jaxrl.make("pettingzoo:mpe2.simple_spread_v4", N=4)
    assert theirs.spec.sets == jaxrl.make("simple_spread", N=4).spec.sets == ((4, 4, 2), (12, 3, 2))


@pytest.mark.parametrize("sets", [(1, 4, 2), [(10, 4, 2)], [(0, 4, 2), (7, 2, 2)], [(0, 0, 2)]])
def test_sets_that_do_not_fit_are_refused(sets):
    with pytest.raises(jaxrl.InputError, match="sets must be"):
        jaxrl.EnvSpec(BOX, CHOICE, sets=sets)
