"""PPO on probes whose values and best policies are known."""

import chex
import jax
import numpy as np
import pytest

import jaxrl
from tests.probes import ANSWERS, KEY, Chain, Quiz, small_ppo

STEPS = 128 * 60


@pytest.mark.parametrize(
    ("terminates", "truncates", "values"),
    [(0, 0, [2.52, 2.8, 2]), (0, 1, [2.52, 2.8, 2]), (1, 0, [0.9, 1, 2]), (1, 1, [0.9, 1, 2])],
)
def test_values_bootstrap_from_the_last_observation_unless_terminated(
    terminates, truncates, values
):
    agent, env = small_ppo(), Chain(terminates=terminates, truncates=truncates)
    run = jaxrl.train(agent, env, KEY, steps=3 * STEPS)
    np.testing.assert_allclose(agent.value(run.state.agent, np.arange(3)), values, atol=0.05)
    assert run.metrics["explained_variance"][-1] > 0.99


@pytest.mark.parametrize(
    ("cue", "answer"),
    [("array", "box"), ("discrete", "discrete"), ("image", "discrete"), ("nested", "multi")],
)
def test_it_learns_each_kind_of_observation_and_action(cue, answer):
    env = Quiz(cue=cue, answer=answer)
    run = jaxrl.train(small_ppo(), env, KEY, steps=STEPS)
    space, answers = ANSWERS[answer]
    actions = run.policy.act(env.show(np.arange(2)))
    assert actions.dtype == space.dtype
    np.testing.assert_allclose(actions, answers, atol=0.1)
    assert run.metrics["entropy"][-1] < run.metrics["entropy"][0]
    assert not run.diverged


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_scale_of_rewards_does_not_matter(scale):
    env = Quiz(scale=scale)
    run = jaxrl.train(small_ppo(), env, KEY, steps=STEPS)
    np.testing.assert_allclose(run.policy.act(env.show(np.arange(2))), ANSWERS["box"][1], atol=0.1)


def test_it_stays_finite_without_reward_and_at_a_wild_rate():
    for agent, env in (small_ppo(), Quiz(scale=0)), (small_ppo(actor_lr=0.5, critic_lr=1), Quiz()):
        run = jaxrl.train(agent, env, KEY, steps=STEPS)
        chex.assert_tree_all_finite((run.metrics, run.policy))


@pytest.mark.parametrize(("name", "score"), [("CartPole-v1", 300), ("Pendulum-v1", -400)])
def test_bare_ppo_learns_a_discrete_and_a_continuous_task(name, score):
    pytest.importorskip("gymnax")
    env = jaxrl.make(name)
    run = jaxrl.train(jaxrl.PPO(), env, KEY, steps=150_000)
    assert jaxrl.evaluate(run.policy, env, KEY, episodes=32).returns.mean() > score


def test_the_first_gradient_step_sees_the_policy_that_acted():
    class Recording(jaxrl.PPO):
        def act(self, state, obs, key):
            state, action, extras = super().act(state, obs, key)
            log_prob = state.actor(obs).log_prob(extras["sample"])
            return state, action, {**extras, "log_prob": log_prob}

    def loss(agent, prediction, batch):
        total, metrics = jaxrl.ppo_loss(agent, prediction, batch)
        gap = abs(batch.transition.extras["log_prob"] - batch.log_prob).max()
        moments = {"mean": batch.advantage.mean(), "std": batch.advantage.std()}
        return total, {**metrics, **moments, "gap": gap}

    agent = small_ppo(Recording, epochs=1, minibatches=1, loss=loss, advantage_norm="standard")
    metrics = jaxrl.train(agent, Quiz(), KEY, steps=128 * 5).metrics
    for name, value in {"gap": 0, "kl": 0, "clip_fraction": 0, "mean": 0, "std": 1}.items():
        np.testing.assert_allclose(metrics[name], value, atol=1e-4, err_msg=name)


def test_every_step_is_used_once_in_each_epoch():
    def numbered(rewards, values, *_, **__):
        return rewards, jax.numpy.arange(128.0).reshape(8, 16)

    def loss(agent, prediction, batch):
        return 0 * prediction.value.sum(), {
            "uses": (batch.target[:, None] == np.arange(128)).sum(0)
        }

    agent = small_ppo(epochs=3, minibatches=4, estimator=numbered, loss=loss)
    metrics = jaxrl.train(agent, Quiz(), KEY, steps=128).metrics
    np.testing.assert_allclose(metrics["uses"] * 4, 1, atol=1e-6)
    assert metrics["updates"] == 12


def test_training_explores_and_stays_inside_the_bounds():
    agent, env = small_ppo(initial_std=2), Quiz()
    state, obs = jaxrl.init(agent, env, KEY, steps=1).agent, env.show(np.zeros(16, int))
    _, actions, _ = jax.jit(agent.act)(state, obs, KEY)
    assert np.ptp(actions, axis=0).tolist() == [2, 1]
    assert not np.ptp(agent.policy(state).act(obs), axis=0).any()
