import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.envs import from_gymnax
from tests.probes import KEY, small_ppo

gymnax = pytest.importorskip("gymnax")
wrappers = pytest.importorskip("gymnax.wrappers")
CartPole, LogWrapper = gymnax.environments.CartPole, wrappers.LogWrapper
NAMES = [name for name in gymnax.registered_envs if name != "MNISTBandit-bsuite"]  # it downloads


def play(env, steps):
    """The time steps of one copy that always takes action 0, without any reset."""
    action = jnp.zeros(env.spec.action.shape, env.spec.action.dtype)
    advance = jax.jit(lambda env, state: env.step(KEY, state, action))
    state, _ = env.reset(KEY)
    for _ in range(steps):
        state, result = advance(env, state)
        yield result


@pytest.mark.parametrize("name", NAMES)
def test_every_environment_fits_the_training_loop(name):
    env, agent = jaxrl.make(name), small_ppo()
    run = jax.eval_shape(lambda: jaxrl.train(agent, env, KEY, steps=1))
    chex.assert_shape(run.metrics["episode_return"], (1,))
    chex.assert_shape(run.state.envs.value.obs, (agent.num_envs, *env.spec.observation.shape))


@pytest.mark.parametrize("name", [name for name in NAMES if name != "Seaquest-MinAtar"])  # slow
def test_steps_and_boundaries_are_gymnaxs_own(name):
    theirs, params = gymnax.make(name)
    params = params.replace(max_steps_in_episode=type(params.max_steps_in_episode)(12))
    ours, space = from_gymnax(theirs, params), theirs.action_space(params)

    @jax.jit
    def both(key, state):
        action = space.sample(key)
        _, later, reward, terminated, truncated, info = theirs.step(key, state, action, params)
        terminated |= truncated & (name == "DiscountingChain-bsuite")
        expected = jaxrl.TimeStep(info["final_observation"], reward, terminated, truncated)
        later = jax.tree.map(lambda new, old: new.astype(old.dtype), later, state)
        result = ours.step(jax.random.split(key)[0], state, action)[1]
        return later, result.replace(info=None), expected

    state, ends = jax.tree.map(np.asarray, ours.reset(KEY)[0]), 0
    for key in jax.random.split(KEY, 30):
        state, result, expected = jax.device_get(both(key, state))
        chex.assert_trees_all_close(result, expected, atol=1e-5)
        ends += int(result.terminated | result.truncated)
    assert ends >= 2


@pytest.mark.parametrize("wrap", [lambda env: env, LogWrapper, wrappers.FlattenObservationWrapper])
def test_pendulums_step_200_is_truncated_and_shows_its_true_successor(wrap):
    env, params = gymnax.make("Pendulum-v1")
    results = list(play(from_gymnax(wrap(env), params), 200))
    assert [bool(result.truncated) for result in results] == [False] * 199 + [True]
    assert not any(result.terminated for result in results)
    *_, unlimited = play(from_gymnax(wrap(env), params.replace(max_steps_in_episode=999)), 200)
    chex.assert_trees_all_close(results[-1].obs, unlimited.obs)


@pytest.mark.parametrize("wrap", [lambda env: env, LogWrapper])
def test_discounting_chains_end_is_a_termination(wrap):
    *_, last = play(from_gymnax(wrap(gymnax.make("DiscountingChain-bsuite")[0])), 100)
    assert last.terminated


def test_an_overridden_step_is_used():
    class Doubled(CartPole):
        def step(self, *arguments):
            obs, state, reward, *rest = super().step(*arguments)
            return obs, state, 2 * reward, *rest

    assert next(play(from_gymnax(Doubled()), 1)).reward == 2


class OneFlag(CartPole):
    """As environments for gymnax before 1.0 are written."""

    def step_env(self, key, state, action, params):
        obs, state, reward, done, info = super().step_env(key, state, action, params)
        return obs, state, reward, done | (state.time >= params.max_steps_in_episode), info

    def step(self, key, state, action, params):
        obs, state, reward, terminated, truncated, _ = super().step(key, state, action, params)
        return obs, state, reward, terminated | truncated, {}


@pytest.mark.parametrize("limit", [3, 500])
def test_one_done_flag_is_split_and_the_last_observation_recovered(limit):
    params = CartPole().default_params.replace(max_steps_in_episode=limit)
    old, new = (play(from_gymnax(env, params), 20) for env in (OneFlag(), CartPole()))
    for result, expected in zip(old, new, strict=True):
        chex.assert_trees_all_close(result, expected)
        if result.terminated or result.truncated:
            break
    assert (result.terminated, result.truncated) == (limit == 500, limit == 3)


def test_parameters_are_leaves_and_instances_are_interchangeable():
    assert jax.tree.structure(jaxrl.make("Pendulum-v1")) == jax.tree.structure(
        jaxrl.make("Pendulum-v1", g=3)
    )

    def speed(g):
        env = jaxrl.make("Pendulum-v1", g=g)
        return env.step(KEY, env.reset(KEY)[0], jnp.zeros(1))[1].obs[2]

    none, some, double = jax.jit(jax.vmap(speed))(np.array([0.0, 5, 10])).tolist()
    assert double - some == pytest.approx(some - none, rel=1e-4) != 0


def test_bad_input_is_named():
    with pytest.raises(jaxrl.InputError, match=r"from_gymnax\(\*gymnax.make"):
        from_gymnax(gymnax.make("CartPole-v1"))
    with pytest.raises(jaxrl.InputError, match="params must be like"):
        from_gymnax(CartPole(), {"gravity": 1.0})
    with pytest.raises(jaxrl.InputError, match="Did you mean 'CartPole-v1'"):
        jaxrl.make("cartpole")
    with pytest.raises(jaxrl.InputError, match="cannot be traced"):
        jax.jit(lambda torque: jaxrl.make("Pendulum-v1", max_torque=torque))(1.0)
