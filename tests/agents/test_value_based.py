"""DQN and PQN: updates against their equations in float64, and probes with known answers."""

import dataclasses

import chex
import jax
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import DQN, PQN, Box, Discrete, EnvSpec, Observation, Transition
from jaxrl.models.mixing import Mixer
from tests.agents.settings import assert_each_number_matters
from tests.agents.test_maddpg_learn import descend, network
from tests.agents.test_memory import Recall
from tests.experiments.runs import assert_same, fit, stopping_after
from tests.probes import ANSWERS, KEY, Chain, Quiz, Team, small_q, with_weights

both = pytest.mark.parametrize("kind", [DQN, PQN])
RNG, SHAPE = np.random.default_rng(0), (4, 3, 2)  # time, environments, agents
SPEC = EnvSpec(Box(-np.inf, np.inf, (2,)), Discrete(3), agents=("a", "b"))
ACTION, BANNED = RNG.integers(3, size=(2, *SHAPE))
ENDS = np.repeat(RNG.integers(4, size=(4, 3, 1)), 2, axis=2)
ROLLOUT = Transition(
    obs=Observation(RNG.normal(size=(*SHAPE, 2)), np.ones((*SHAPE, 3), bool)),
    action=ACTION,
    reward=RNG.normal(size=SHAPE),
    next_obs=Observation(RNG.normal(size=(*SHAPE, 2)), BANNED[..., None] != np.arange(3)),
    terminated=ENDS == 0,
    truncated=ENDS == 1,
    extras={},
)
PLAIN = {"optimizer": optax.sgd, "max_grad_norm": None, "lr": 0.2, "hidden": (3,)}
PLAIN |= {"activation": "tanh", "layer_norm": False}
PLAIN |= {"normalize_observations": False, "normalize_rewards": False}


def values(agent, params, obs):
    x = np.stack([network(params, obs.value[..., i, :], i) for i in range(2)], -2)
    if agent.dueling:
        x = x[..., 3:] + x[..., :3] - x[..., :3].mean(-1, keepdims=True)
    return np.where(obs.mask, x, -np.inf)


def mixed(agent, q, actions):
    q = np.take_along_axis(q, actions[..., None], -1)[..., 0]
    return q.sum(-1, keepdims=True) if agent.mixer == "vdn" else q


def rewards(agent):
    return ROLLOUT.reward.mean(-1, keepdims=True) if agent.mixer == "vdn" else ROLLOUT.reward


def descended(agent, params, y, weight):
    def loss(params):
        return weight * np.mean((mixed(agent, values(agent, params, ROLLOUT.obs), ACTION) - y) ** 2)

    return descend(loss, params, agent.lr)


def start(agent):
    state, rng = jax.jit(agent.init, static_argnums=1)(KEY, SPEC), np.random.default_rng(1)
    return state, *jax.tree.map(lambda x: rng.normal(0, 0.7, x.shape), [state.q.params] * 2)


@pytest.mark.parametrize(
    "settings", [{"mixer": "vdn", "dueling": True}, {"double": False}, {}], ids=str
)
def test_one_update_of_dqn_equals_the_float64_calculation(settings):
    agent = small_q(DQN, **PLAIN, **settings)
    state, params, target = start(agent)
    state = with_weights(state, {"q": params}, {"q": target})
    state, _ = jax.jit(agent.learn)(state, jaxrl.merge_leading(ROLLOUT), KEY)

    best = values(agent, params if agent.double else target, ROLLOUT.next_obs).argmax(-1)
    later = mixed(agent, values(agent, target, ROLLOUT.next_obs), best)
    new = descended(agent, params, rewards(agent) + 0.9 * ~ROLLOUT.terminated * later, 1)
    expected = new, jax.tree.map(lambda a, b: 0.1 * a + 0.9 * b, new, target)
    ours = jax.device_get((state.q.params, state.q.target_params))
    chex.assert_trees_all_close(ours, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("mixer", ["vdn", "independent"])
def test_one_update_of_pqn_equals_the_float64_calculation(mixer):
    sizes = {"rollout_steps": 4, "num_envs": 3, "epochs": 1, "minibatches": 1}
    agent = small_q(PQN, **PLAIN, **sizes, mixer=mixer)
    state, params, _ = start(agent)
    state, _ = jax.jit(agent.update)(with_weights(state, {"q": params}), ROLLOUT, KEY, 0.0)

    q = values(agent, params, ROLLOUT.next_obs)
    later, returns = mixed(agent, q, q.argmax(-1)), np.zeros(SHAPE)
    for t in reversed(range(4)):
        ahead = later[t] if t == 3 else 0.35 * later[t] + 0.65 * returns[t + 1]
        ahead = np.where(ROLLOUT.truncated[t], later[t], ahead)
        returns[t] = rewards(agent)[t] + 0.9 * ~ROLLOUT.terminated[t] * ahead
    expected = descended(agent, params, returns, 0.5)
    chex.assert_trees_all_close(jax.device_get(state.q.params), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [([0, 0], [0, 0], 3), ([1, 0], [0, 0], 2), ([0, 0], [1, 0], 2), ([0, 0], [1, 1], 3)],
)
def test_vdn_bootstraps_from_the_agents_that_the_team_still_has(terminated, truncated, expected):
    obs, flags = Observation(np.zeros((2, 1))), np.array([terminated, truncated], bool)
    mixer = Mixer(vdn=True)
    step = mixer.pool(Transition(obs, np.zeros(2), np.zeros(2), obs, *flags))
    assert mixer(jax.numpy.array([1.0, 2.0]), step.next_obs).tolist() == [expected] * 2


class Choices(Chain):
    spec = dataclasses.replace(Chain.spec, action=Discrete(2))


@both
def test_q_bootstraps_from_the_last_observation_unless_terminated(kind):
    for terminates, expected in (0, [2.52, 2.8, 2]), (1, [0.9, 1, 2]):
        run = jaxrl.train(small_q(kind), Choices(terminates=terminates), KEY, steps=128 * 150)
        scale = run.state.agent.scale if kind is DQN else run.state.agent.reward_scale
        q = run.policy(jax.numpy.arange(3)).choices.logits.max(-1)
        np.testing.assert_allclose(scale.to_value(q), expected, atol=0.05)
    falling = np.maximum(1 - 0.98 * np.linspace(0, 5, 150), 0.02)
    np.testing.assert_allclose(run.metrics["epsilon"], falling, atol=1e-5)


@both
def test_it_answers_with_several_choices_at_any_scale(kind):
    for scale in 1e-6, 1e6:
        env = Quiz(cue="image", answer="multi", scale=scale)
        run = jaxrl.train(small_q(kind, dueling=True), env, KEY, steps=128 * 60)
        np.testing.assert_array_equal(run.policy.act(env.show(np.arange(2))), ANSWERS["multi"][1])


@pytest.mark.parametrize("mixer", ["vdn", "independent"])
@both
def test_a_team_on_a_mesh_obeys_masks_and_loses_an_agent(kind, mixer):
    env, mesh = Team(junk=np.nan), jax.sharding.Mesh(jax.devices("cpu"), "x")
    run = jaxrl.train(small_q(kind, mixer=mixer), env, KEY, steps=128 * 80, mesh=mesh)
    assert not run.diverged  # so every action was legal
    scores = jaxrl.evaluate(run.policy, env, KEY, episodes=20).agent_returns
    np.testing.assert_allclose(scores.mean(0), [1, 3])
    for x in jax.tree.leaves(run.state.agent.q):
        chex.assert_trees_all_equal(*(np.asarray(part.data) for part in x.addressable_shards))


def test_pqn_remembers():
    run = jaxrl.train(small_q(PQN, memory=8), Recall(), KEY, steps=128 * 120)
    assert jaxrl.evaluate(run.policy, Recall(), KEY, episodes=200).returns.mean() > 0.95


@both
def test_each_number_changes_the_result(kind):
    agent = small_q(kind, max_grad_norm=0.05, epsilon=0.5, exploration_fraction=0.8)
    assert_each_number_matters(agent, Choices(), steps=128 * 6)


@both
def test_a_stopped_run_resumes_bit_for_bit_and_its_policy_loads(kind, tmp_path):
    work = {"agent": small_q(kind, dueling=True), "env": jaxrl.make("simple_spread", N=2)}
    fit(tmp_path, **work, **stopping_after(3))
    run = jaxrl.resume(tmp_path, progress=False)
    assert_same(run, fit(**work))
    assert_same(jaxrl.load_policy(tmp_path), run.policy)


@pytest.mark.parametrize(
    ("make", "env", "message"),
    [
        (DQN, Quiz(), "DQN needs discrete actions"),
        (lambda: PQN(mixer="vdn"), Choices(), "has a single agent"),
        (lambda: DQN(torso=jaxrl.GRU()), Choices(), "cannot have memory"),
        (lambda: PQN(torso=jaxrl.MLP(), hidden=(3,)), Choices(), "torso replaces"),
        (lambda: PQN(memory=4, num_envs=12), Choices(), "must divide the 12"),
    ],
)
def test_what_cannot_apply_is_refused(make, env, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.train(make(), env, KEY, steps=1)
