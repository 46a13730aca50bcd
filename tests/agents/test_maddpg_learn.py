"""One MADDPG update against the paper's equations in float64, with numerical gradients."""

import copy

import chex
import jax
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import Box, EnvSpec, Transition
from tests.probes import KEY, small_maddpg, weights_of, with_weights

N, BATCH = 3, 7
SPEC = EnvSpec(Box(-np.inf, np.inf, (2,)), Box(0, 1, (2,)), agents=("a", "b", "c"))
RNG = np.random.default_rng(0)
STEPS = Transition(
    obs=RNG.normal(size=(BATCH, N, 2)),
    action=RNG.random((BATCH, N, 2)),
    reward=RNG.normal(size=(BATCH, N)),
    next_obs=RNG.normal(size=(BATCH, N, 2)),
    terminated=np.tile(np.arange(BATCH)[:, None] < 2, N),
    truncated=np.tile(np.arange(BATCH)[:, None] % 2 == 1, N),
)


def targets_of(state):
    return {"actor": state.actor.target_params, "critic": state.critic.target_params}


def plain_agent(**settings):
    sizes = {"actor_hidden": (3,), "critic_hidden": (4,), "actor_lr": 0.3, "critic_lr": 0.1}
    plain = {"optimizer": optax.sgd, "max_grad_norm": None, "normalize_observations": False}
    return small_maddpg(**sizes, **plain, output_penalty=0.05, **settings)


def network(params, x, member=...):
    hidden, head = params["torso"]["layer_0"], params["head"]
    x = np.tanh(x @ hidden["kernel"][member].T + hidden["bias"][member])
    return x @ head["kernel"][member].T + head["bias"][member]


def descend(loss, params, rate):
    moved = copy.deepcopy(params)
    for array, result in zip(jax.tree.leaves(params), jax.tree.leaves(moved), strict=True):
        for index in np.ndindex(array.shape):
            middle, ends = array[index], []
            for array[index] in middle + 1e-6, middle - 1e-6:
                ends.append(loss(params))
            array[index] = middle
            result[index] -= rate * (ends[0] - ends[1]) / 2e-6
    return moved


def expected_update(agent, params, targets):
    team = agent.critic == "team"
    critics = [...] if team else range(N)

    def reward(i):
        return getattr(STEPS.reward, agent.team_reward)(1) if team else STEPS.reward[:, i]

    def units(i):
        """The best constant value with its headroom, and its TD errors' standard deviation."""
        decay = 1 - agent.gamma * ~STEPS.terminated[:, 0]
        constant = reward(i).mean() / decay.mean()
        size = np.std(reward(i) - decay * constant)
        offset = constant + 8 * (1 - decay.mean()) * size
        return (offset, size) if agent.normalize_rewards else (0, 1)

    def outputs(actors, obs):
        members = [...] * N if agent.shared_actors else range(N)
        return np.stack([network(actors, obs[:, i], m) for i, m in enumerate(members)], 1)

    def q(critic, obs, actions, i):
        inputs = np.concatenate([actions.reshape(BATCH, -1), obs.reshape(BATCH, -1)], 1)
        return network(critic, inputs, i)[:, 0]

    def y(i):
        offset, size = units(i)
        actions = np.tanh(outputs(targets["actor"], STEPS.next_obs))
        later = offset + size * q(targets["critic"], STEPS.next_obs, actions, i)
        return (reward(i) + agent.gamma * ~STEPS.terminated[:, 0] * later - offset) / size

    def critic_loss(critic):
        return np.mean([(q(critic, STEPS.obs, taken, i) - y(i)) ** 2 for i in critics])

    def actor_loss(actors):
        raw, values = outputs(actors, STEPS.obs), []
        for i in critics:
            actions = taken.copy()
            actions[:, i] = np.tanh(raw)[:, i]  # all of them, for a team critic
            values.append(q(critic, STEPS.obs, actions, i))
        return -np.mean(values) + agent.output_penalty * np.mean(raw**2)

    taken = 2 * STEPS.action - 1
    critic = descend(critic_loss, params["critic"], agent.critic_lr)
    new = {"critic": critic, "actor": descend(actor_loss, params["actor"], agent.actor_lr)}
    targets_now = jax.tree.map(lambda a, b: agent.tau * a + (1 - agent.tau) * b, new, targets)
    return new, targets_now, critic_loss(params["critic"])


@pytest.mark.parametrize(
    "settings",
    [
        {"critic": "team", "team_reward": "sum", "shared_actors": False},
        {"critic": "team", "team_reward": "mean", "shared_actors": True},
        {"critic": "per_agent", "shared_actors": False},
        {"critic": "per_agent", "shared_actors": False, "normalize_rewards": False},
    ],
)
def test_one_update_equals_the_float64_calculation(settings):
    agent, rng = plain_agent(**settings), np.random.default_rng(1)
    state = jax.jit(agent.init, static_argnums=1)(KEY, SPEC)
    params, targets = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape), [weights_of(state)] * 2)
    state, metrics = jax.jit(agent.learn)(with_weights(state, params, targets), STEPS, KEY)
    ours = jax.device_get((weights_of(state), targets_of(state), metrics["critic_loss"]))
    chex.assert_trees_all_close(ours, expected_update(agent, params, targets), atol=1e-5, rtol=1e-5)


def test_a_time_limit_bootstraps_and_termination_wins():
    agent, spec = plain_agent(normalize_rewards=False), EnvSpec(SPEC.observation, SPEC.action)
    state = jax.jit(agent.init, static_argnums=1)(KEY, spec)
    targets = jax.tree.map(np.zeros_like, targets_of(state))
    targets["critic"]["head"]["bias"] += 10
    for terminated, truncated, expected in (0, 1, 10), (1, 0, 1), (1, 1, 1):
        batch = Transition([[0, 0]], [[1, 0]], [1], [[1, 1]], [terminated], [truncated])
        _, metrics = jax.jit(agent.learn)(with_weights(state, targets=targets), batch, KEY)
        assert float(metrics["target_mean"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"obs": STEPS.obs}, "batch must be a jaxrl.Transition"),
        (STEPS.replace(reward=STEPS.reward[..., None]), r"reward must have shape \(7, 3\)"),
        (STEPS.replace(terminated=STEPS.terminated[:, 0]), "terminated must have shape"),
        (STEPS.replace(next_obs=STEPS.obs[:2]), "one batch axis, the same"),
    ],
)
def test_a_batch_of_the_wrong_shape_is_named(batch, message):
    agent = plain_agent()
    with pytest.raises(jaxrl.InputError, match=message):
        jax.eval_shape(lambda: agent.learn(agent.init(KEY, SPEC), batch, KEY))


@pytest.mark.parametrize("critic", ["team", "per_agent"])
def test_a_batchs_own_discounts_take_the_place_of_gamma(critic):
    agent = plain_agent(critic=critic)
    state = agent.init(KEY, SPEC)

    def learnt(agent, **extras):
        return weights_of(agent.learn(state, STEPS.replace(extras=extras), KEY)[0])

    expected = learnt(agent.replace(gamma=0.25))
    chex.assert_trees_all_close(learnt(agent, discount=[0.25] * BATCH), expected, atol=1e-6)
    for bad, message in ([0.25], "must have shape"), ([2] * BATCH, r"must be in \[0, 1\]"):
        with pytest.raises(jaxrl.InputError, match=f"discount {message}"):
            learnt(agent, discount=bad)
