"""TD3: updates against the paper's equations in float64, and probes with known answers."""

import chex
import jax
import numpy as np
import optax
import pytest

import jaxrl
from tests.agents.settings import assert_each_number_matters
from tests.agents.test_maddpg_learn import BATCH, SPEC, STEPS, N, descend, network, targets_of
from tests.probes import KEY, Chain, Quiz, Team, small_td3, weights_of, with_weights


def expected_update(agent, params, targets, noise, delayed):
    team, taken = agent.critic == "team", 2 * STEPS.action - 1
    critics = [...] if team else range(N)

    def outputs(actors, obs):
        return np.stack([network(actors, obs[:, i], i) for i in range(N)], 1)

    def twins(critic, obs, actions, i):
        inputs = np.concatenate([actions.reshape(BATCH, -1), obs.reshape(BATCH, -1)], 1)
        return np.stack([network(critic, inputs, (twin, i))[:, 0] for twin in range(2)])

    def y(i):
        smoothing = np.clip(0.2 * noise, -0.3, 0.3)
        action = np.clip(np.tanh(outputs(targets["actor"], STEPS.next_obs)) + smoothing, -1, 1)
        value = twins(targets["critic"], STEPS.next_obs, action, i).min(0)
        reward = STEPS.reward.mean(1) if team else STEPS.reward[:, i]
        return reward + agent.gamma * ~STEPS.terminated[:, 0] * value

    def critic_loss(critic):
        return np.mean([(twins(critic, STEPS.obs, taken, i) - y(i)) ** 2 for i in critics])

    def actor_loss(actors):
        own, values = outputs(actors, STEPS.obs), []
        for i in critics:
            actions = taken.copy()
            actions[:, i] = np.tanh(own[:, i])
            values.append(twins(critic, STEPS.obs, actions, i)[0])
        return agent.output_penalty * np.mean(own**2) - np.mean(values)

    critic = descend(critic_loss, params["critic"], agent.critic_lr)
    if delayed:
        return params | {"critic": critic}, targets
    new = {"critic": critic, "actor": descend(actor_loss, params["actor"], agent.actor_lr)}
    return new, jax.tree.map(lambda a, b: agent.tau * a + (1 - agent.tau) * b, new, targets)


@pytest.mark.parametrize("critic", ["team", "per_agent"])
def test_three_updates_equal_the_float64_calculation(critic):
    plain = {"optimizer": optax.sgd, "max_grad_norm": None, "normalize_observations": False}
    sizes = {"actor_hidden": (3,), "critic_hidden": (4,), "actor_lr": 0.3, "critic_lr": 0.1}
    own = {"critic": critic, "target_noise_clip": 0.15, "output_penalty": 0.05}
    agent = small_td3(**plain, **sizes, **own, normalize_rewards=False)
    state, rng = jax.jit(agent.init, static_argnums=1)(KEY, SPEC), np.random.default_rng(1)
    expected = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape), (weights_of(state),) * 2)
    state, learn = with_weights(state, *expected), jax.jit(agent.learn)
    noise = np.float64(jax.random.normal(jax.random.split(KEY)[0], (BATCH, N, 2)))
    for delayed in False, True, False:
        state, _ = learn(state, STEPS, KEY)
        expected = expected_update(agent, *expected, noise, delayed)
        ours = jax.device_get((weights_of(state), targets_of(state)))
        chex.assert_trees_all_close(ours, expected, atol=2e-5, rtol=2e-5)


@pytest.mark.parametrize("delay", [2, 3], ids=["dividing an iteration's steps", "not"])
def test_q_bootstraps_unless_terminated_and_the_actor_is_delayed(delay):
    for terminates, values in (0, [2.52, 2.8, 2]), (1, [0.9, 1, 2]):
        run = jaxrl.train(
            small_td3(policy_delay=delay), Chain(terminates=terminates), KEY, steps=128 * 61
        )
        state, obs = run.state.agent, jax.numpy.arange(3)
        q = state.critic.model.to_value(state.critic(obs, run.policy.act(obs)))
        np.testing.assert_allclose(q, [values] * 2, atol=0.05)
        assert (state.critic.count, state.actor.count) == (960, 960 // delay)


def test_a_team_learns_with_padding_and_an_agent_that_leaves():
    env = Team(continuous=True, junk=np.nan)
    run = jaxrl.train(small_td3(critic_hidden=(32, 32)), env, KEY, steps=128 * 100)
    scores = jaxrl.evaluate(run.policy, env, KEY, episodes=20).agent_returns
    np.testing.assert_allclose(scores.mean(0), [1, 3], atol=0.25)


def test_each_number_changes_the_result():
    assert_each_number_matters(small_td3(max_grad_norm=0.05), Chain(), steps=128 * 4)


def test_discrete_actions_are_refused():
    with pytest.raises(jaxrl.InputError, match="TD3 needs a Box"):
        jaxrl.train(jaxrl.TD3(), Quiz(answer="discrete"), KEY, steps=1)


def test_the_state_after_a_termination_is_not_read():
    box = jaxrl.Box(-1, 1, (1,))
    agent, ones = jaxrl.TD3(replay="host"), np.ones((2, 1))
    state = jax.eval_shape(lambda: agent.init(KEY, jaxrl.EnvSpec(box, box, state=box)))
    obs, later = jaxrl.Observation(ones, state=ones), jaxrl.Observation(ones, state=[[np.nan], [3]])
    batch = agent.as_batch(state, jaxrl.Transition(obs, ones, [0, 0], later, [1, 0], [0, 0]))
    assert batch.next_obs.state.tolist() == [[1], [3]]
