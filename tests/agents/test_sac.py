"""SAC: one update against the paper's equations in float64, and probes with known answers."""

import chex
import jax
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl.cli.main import main
from tests.agents.settings import assert_each_number_matters
from tests.agents.test_maddpg_learn import BATCH, SPEC, STEPS, N, descend, network
from tests.experiments.runs import assert_same, fit, stopping_after
from tests.probes import ANSWERS, KEY, Chain, Quiz, Team, small_sac, weights_of, with_weights


def expected_update(agent, params, target, noises):
    """The new weights, the new targets, and the gradient for log alpha."""
    team, alpha = agent.critic == "team", agent.initial_alpha
    critics = [...] if team else range(N)

    def sample(actors, obs, noise):
        outputs = np.stack([network(actors, obs[:, i], i) for i in range(N)], 1)
        mean, std = outputs[..., :2], np.exp(outputs[..., 2:])
        action = np.tanh(mean + std * noise)
        density = np.exp(-(noise**2) / 2) / (std * np.sqrt(2 * np.pi)) / (1 - action**2)
        return action, np.log(density).sum(-1)

    def own(x, i):
        return x.sum(1) if team else x[:, i]

    def twins(critic, obs, actions, i):
        inputs = np.concatenate([actions.reshape(BATCH, -1), obs.reshape(BATCH, -1)], 1)
        return np.stack([network(critic, inputs, (twin, i))[:, 0] for twin in range(2)])

    def y(i):
        action, log_prob = sample(params["actor"], STEPS.next_obs, noises[0])
        value = twins(target, STEPS.next_obs, action, i).min(0) - alpha * own(log_prob, i)
        reward = STEPS.reward.mean(1) if team else STEPS.reward[:, i]
        return reward + agent.gamma * ~STEPS.terminated[:, 0] * value

    def critic_loss(critic):
        return np.mean([(twins(critic, STEPS.obs, taken, i) - y(i)) ** 2 / 2 for i in critics])

    def actor_loss(actors):
        (action, log_prob), losses = sample(actors, STEPS.obs, noises[1]), []
        for i in critics:
            actions = taken.copy()
            actions[:, i] = action[:, i]
            losses.append(alpha * own(log_prob, i) - twins(critic, STEPS.obs, actions, i).min(0))
        return np.mean(losses)

    taken = 2 * STEPS.action - 1
    critic = descend(critic_loss, params["critic"], agent.critic_lr)
    new = {"critic": critic, "actor": descend(actor_loss, params["actor"], agent.actor_lr)}
    target_now = jax.tree.map(lambda a, b: agent.tau * a + (1 - agent.tau) * b, critic, target)
    excess = sample(params["actor"], STEPS.obs, noises[1])[1] + 2 * agent.target_entropy
    slope = np.array([-alpha * own(excess, i).mean() for i in critics]) / len(critics)
    return new, target_now, slope


@pytest.mark.parametrize("critic", ["team", "per_agent"])
def test_one_update_equals_the_float64_calculation(critic):
    plain = {"optimizer": optax.sgd, "max_grad_norm": None, "normalize_observations": False}
    sizes = {"actor_hidden": (3,), "critic_hidden": (4,), "actor_lr": 0.3, "critic_lr": 0.1}
    agent = small_sac(**plain, **sizes, normalize_rewards=False, critic=critic, initial_alpha=0.3)
    state, rng = jax.jit(agent.init, static_argnums=1)(KEY, SPEC), np.random.default_rng(1)
    params, targets = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape), [weights_of(state)] * 2)
    state = with_weights(state, params, {"critic": targets["critic"]})
    state, _ = jax.jit(agent.learn)(state, STEPS, KEY)
    noises = [np.float64(jax.random.normal(k, (BATCH, N, 2))) for k in jax.random.split(KEY, 3)]
    *expected, slope = expected_update(agent, params, targets["critic"], noises)
    ours = jax.device_get([weights_of(state), state.critic.target_params])
    chex.assert_trees_all_close(ours, expected, atol=1e-5, rtol=1e-5)
    np.testing.assert_allclose(state.log_alpha.opt_state[0].mu, 0.1 * slope, rtol=1e-4)
    adam_step = agent.alpha_lr * slope / (abs(slope) + 1e-5)
    np.testing.assert_allclose(state.log_alpha.model.ravel(), np.log(0.3) - adam_step, rtol=1e-5)


@pytest.mark.parametrize(("terminates", "values"), [(0, [2.52, 2.8, 2]), (1, [0.9, 1, 2])])
def test_q_bootstraps_from_the_last_observation_unless_terminated(terminates, values):
    agent = small_sac(initial_alpha=1e-6, alpha_lr=0)
    run = jaxrl.train(agent, Chain(terminates=terminates), KEY, steps=128 * 50)
    critic, obs = run.state.agent.critic.model, jax.numpy.arange(3)
    np.testing.assert_allclose(
        critic.to_value(critic(obs, run.policy.act(obs))), [values] * 2, atol=0.05
    )


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_it_finds_the_answer_and_keeps_its_target_entropy_at_any_scale(scale):
    env, agent = Quiz(scale=scale), small_sac(critic_hidden=(32, 32), actor_lr=3e-3)
    run = jaxrl.train(agent, env, KEY, steps=128 * 100)
    np.testing.assert_allclose(run.policy.act(env.show(np.arange(2))), ANSWERS["box"][1], atol=0.15)
    assert run.metrics["entropy"][-10:].mean() == pytest.approx(-2, abs=0.3)


@pytest.mark.parametrize("critic", ["team", "per_agent"])
def test_a_team_learns_with_padding_and_an_agent_that_leaves(critic):
    env = Team(continuous=True, junk=np.nan)
    run = jaxrl.train(
        small_sac(critic=critic, actor_lr=3e-3, critic_hidden=(32, 32)), env, KEY, steps=128 * 80
    )
    assert not run.diverged
    scores = jaxrl.evaluate(run.policy, env, KEY, episodes=20).agent_returns
    np.testing.assert_allclose(scores.mean(0), [1, 3], atol=0.25)


def test_each_number_changes_the_result():
    assert_each_number_matters(small_sac(max_grad_norm=0.05), Chain(), steps=128 * 4)


def test_discrete_actions_are_refused():
    with pytest.raises(jaxrl.InputError, match="SAC needs a Box"):
        jaxrl.train(jaxrl.SAC(), Quiz(answer="discrete"), KEY, steps=1)


def test_a_stopped_run_resumes_bit_for_bit(tmp_path):
    work = {"agent": small_sac(), "env": jaxrl.make("simple_spread", N=2, continuous_actions=True)}
    fit(tmp_path, **work, **stopping_after(3))
    assert_same(jaxrl.resume(tmp_path, progress=False), fit(**work))


def test_it_gets_the_commands_on_a_host_environment(tmp_path):
    sizes = "--steps=600 --warmup-steps=200 --buffer-size=400 --update-every=20 --episodes=2"
    words = ["train", "sac", "--env=gymnasium:Pendulum-v1", "--replay=host", *sizes.split()]
    assert main([*words, f"--out={tmp_path}"]) == 0
    assert [main([name, str(tmp_path)]) for name in ("export", "report")] == [0, 0]
    assert jaxrl.read_history(tmp_path).metrics["updates"].tolist() == [10] * 3
