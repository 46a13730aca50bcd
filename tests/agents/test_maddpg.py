"""MADDPG in the training loop."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from tests.agents.settings import (
    SHARED_CHANGES,
    assert_each_number_matters,
    assert_each_other_setting_matters,
)
from tests.probes import ANSWERS, KEY, Chain, Quiz, Team, small_maddpg, weights_of

STEPS = 128 * 50


def started(state):
    return state.replace(actor=state.actor.replace(count=jnp.int32(1)))


@pytest.mark.parametrize(("terminates", "values"), [(0, [2.52, 2.8, 2]), (1, [0.9, 1, 2])])
def test_q_bootstraps_from_the_last_observation_unless_terminated(terminates, values):
    run = jaxrl.train(small_maddpg(), Chain(terminates=terminates), KEY, steps=STEPS)
    critic = run.state.agent.critic.model
    q = critic.to_value(critic(jnp.arange(3), run.policy.act(jnp.arange(3))))
    np.testing.assert_allclose(q, values, atol=0.05)


@pytest.mark.parametrize(
    ("cue", "answer"), [("array", "box"), ("image", "discrete"), ("nested", "multi")]
)
def test_alone_it_learns_each_kind_of_observation_and_action(cue, answer):
    env = Quiz(cue=cue, answer=answer)
    agent = small_maddpg(critic_hidden=(32, 32), critic_lr=2e-3 if cue == "image" else 1e-2)
    run = jaxrl.train(agent, env, KEY, steps=STEPS)
    actions = run.policy.act(env.show(np.arange(2)))
    assert actions.dtype == env.spec.action.dtype
    np.testing.assert_allclose(actions, ANSWERS[answer][1], atol=0.15)


def test_a_confident_discrete_actor_still_tries_every_allowed_choice():
    spec, agent = jaxrl.EnvSpec(jaxrl.Discrete(1), jaxrl.Discrete(3)), small_maddpg()
    state = started(agent.init(KEY, spec))
    state.actor.params["head"]["bias"] = np.float32([50, 0, 0])
    obs = jaxrl.Observation(np.zeros(9000, int), mask=np.tile([True, True, False], (9000, 1)))
    shares = np.bincount(agent.act(state, obs, KEY)[1], minlength=3) / 9000
    np.testing.assert_allclose(shares[:2], [0.9, 0.1], atol=0.015)
    assert shares[2] == 0


def test_learning_starts_after_the_warm_up():
    run = jaxrl.train(small_maddpg(), Quiz(), KEY, steps=STEPS)
    assert run.metrics["updates"].tolist() == [0] + [16] * 49
    assert not run.diverged


@pytest.mark.parametrize("replay", ["device", "host"])
def test_an_update_may_wait_for_several_iterations(replay):
    single = {"num_envs": 1, "rollout_steps": 1, "warmup_steps": 0}
    agent = small_maddpg(**single, update_every=4, n_step=1, replay=replay)
    assert jaxrl.train(agent, Quiz(), KEY, steps=12).metrics["updates"].tolist() == [0, 0, 0, 1] * 3


@pytest.mark.parametrize("replay", ["device", "host"])
@pytest.mark.parametrize(
    ("every", "updates"), [(0.5, [2] * 4), (0.4, [2, 3] * 2), (1 / 3, [3] * 4)]
)
def test_there_may_be_several_updates_for_each_step(replay, every, updates):
    single = {"num_envs": 1, "rollout_steps": 1, "warmup_steps": 0, "n_step": 1}
    run = jaxrl.train(
        small_maddpg(**single, update_every=every, replay=replay), Quiz(), KEY, steps=4
    )
    assert run.metrics["updates"].tolist() == updates
    assert run.state.agent.critic.count == sum(updates)


@pytest.mark.parametrize(("limit", "gamma"), [(25, 0.8), (200, 0.975), (500, 0.99), (None, 0.99)])
def test_the_default_discount_follows_the_time_limit(limit, gamma):
    spec = jaxrl.EnvSpec(jaxrl.Discrete(1), jaxrl.Discrete(2), time_limit=limit)
    assert jaxrl.MADDPG().discount(spec) == pytest.approx(gamma)
    assert jaxrl.MADDPG(gamma=0.5).discount(spec) == 0.5


def test_a_host_replay_gives_the_same_run():
    device, host = (
        jaxrl.train(small_maddpg(replay=where, buffer_size=384), Team(), KEY, steps=128 * 5)
        for where in ("device", "host")
    )
    assert host.state.agent.replay is None
    chex.assert_trees_all_close(
        weights_of(device.state.agent), weights_of(host.state.agent), atol=1e-3
    )
    chex.assert_trees_all_close(dict(device.metrics), dict(host.metrics), atol=1e-3)


def test_exploration_is_uniform_then_noisy_and_evaluation_has_none():
    agent, env = small_maddpg(action_noise=0.1), Quiz()
    state, obs = jaxrl.init(agent, env, KEY, steps=1).agent, env.show(np.zeros(4000, int))
    act, width = jax.jit(agent.act), np.array([2, 1])
    np.testing.assert_allclose(act(state, obs, KEY)[1].std(0), width / 12**0.5, rtol=0.05)
    noisy = act(started(state), obs, KEY)[1]
    np.testing.assert_allclose(noisy.std(0), 0.1 * width, rtol=0.05)
    assert np.ptp(agent.policy(state).act(obs), axis=0).max() < 1e-5


class Edge(jaxrl.Config):
    """The best action is at one bound."""

    side: float = 1.0
    spec = jaxrl.EnvSpec(jaxrl.Discrete(1), jaxrl.Box(-1, 1, (1,)))

    def reset(self, key):
        return 0, 0

    def step(self, key, state, action):
        return 0, jaxrl.TimeStep(0, self.side * action[0], True)


def test_an_actor_long_at_one_bound_can_still_cross_to_the_other():
    agent = small_maddpg(anneal_to=1, actor_lr=1e-2, output_penalty=1e-3)
    state = jaxrl.init(agent, Edge(), KEY, steps=1)
    for side, iterations in (1, 200), (-1, 60):
        for _ in range(iterations):
            state, _ = jaxrl.step(agent, Edge(side=side), state)
        assert side * agent.policy(state.agent).act(0)[0] > 0.95
    assert state.divergence.describe() is None


def test_the_critic_is_the_teams_only_where_agents_cooperate():
    def critics(env):
        state = jax.eval_shape(lambda: small_maddpg().init(KEY, env.spec))
        return state.critic.params["torso"]["layer_0"]["kernel"].shape

    assert critics(jaxrl.make("simple_spread", continuous_actions=True)) == (16, 54 + 15)
    assert critics(Team()) == (2, 16, 4 + 8)


def test_each_number_changes_the_result():
    assert_each_number_matters(small_maddpg(max_grad_norm=0.05), Chain(), steps=128 * 4)


def test_each_other_setting_changes_the_program():
    def make(**changes):
        return small_maddpg(**{"critic": "team"} | changes)

    own = {"batch_size": 8, "update_every": 4, "buffer_size": 512, "warmup_steps": 0, "n_step": 1}
    own |= {"critic": "per_agent", "team_reward": "sum"}
    changes = [*SHARED_CHANGES, *({name: value} for name, value in own.items())]
    assert_each_other_setting_matters(make, Team(), changes, but=["replay"])


class Unbounded(Edge):
    spec = jaxrl.EnvSpec(jaxrl.Discrete(1), jaxrl.Box(0, np.inf, (1,)))


@pytest.mark.parametrize(
    ("settings", "env", "message"),
    [
        ({}, Unbounded(), "finite bounds, or use PPO"),
        ({"buffer_size": 10**13}, Edge(), r"replay would take [\d,.]+ GiB.*replay='host'"),
        ({"buffer_size": 10**13, "replay": "host"}, Edge(), r"would take [\d,.]+ GiB"),
        ({"warmup_steps": 10_000}, Edge(), "learning would never start"),
        ({"n_step": 200}, Edge(), "n_step=200 is more than the 128 steps"),
        ({"critic": "per_agent"}, Edge(), "critic=.* would do nothing"),
        ({"critic": "per_agent", "team_reward": "sum"}, Team(), "team_reward=.* would do nothing"),
        ({"actor_torso": jaxrl.GRU(), "actor_hidden": ...}, Edge(), "cannot have memory"),
    ],
)
def test_what_cannot_work_is_refused(settings, env, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.train(small_maddpg(**settings), env, KEY, steps=1000)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_it_lowers_for_accelerators_with_no_callback(platform):
    env = jaxrl.make("simple_spread", continuous_actions=True)
    traced = jax.jit(lambda key: jaxrl.train(small_maddpg(), env, key, steps=STEPS)).trace(KEY)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "stablehlo.while" in text
    assert "callback" not in text
