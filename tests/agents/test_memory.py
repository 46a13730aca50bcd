"""PPO with a GRU."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import Box, Discrete, EnvSpec, TimeStep
from tests.probes import KEY, Team, small_ppo

STEPS = 128 * 80


class Recall:
    """A sign is shown once. Naming it pays 1 at the end, which comes 1 to 4 steps later."""

    spec = EnvSpec(Box(-1, 1, (2,)), Discrete(2))

    def reset(self, key):
        sign, wait = jax.random.randint(key, (2,), np.array([0, 1]), np.array([2, 5]))
        return (sign, wait), [2 * sign - 1, 0]

    def step(self, key, state, action):
        sign, wait = state
        return (sign, wait - 1), TimeStep([0, wait == 1], (wait == 0) & (action == sign), wait == 0)


@pytest.fixture(scope="module")
def policy():
    return jaxrl.train(small_ppo(memory=8), Recall(), KEY, steps=STEPS).policy


def test_it_remembers_what_a_policy_without_memory_cannot(policy):
    forgetful = jaxrl.train(small_ppo(), Recall(), KEY, steps=STEPS).policy
    scores = [
        jaxrl.evaluate(p, Recall(), KEY, episodes=200).returns.mean() for p in (policy, forgetful)
    ]
    assert scores[0] > 0.95
    assert scores[1] < 0.65


def test_step_carries_the_memory_of_one_copy_or_of_a_batch(policy):
    memory, _ = policy.step(policy.initial_memory(), [[-1, 0], [1, 0]])
    assert policy.step(memory, [[0, 1], [0, 1]])[1].tolist() == [0, 1]
    assert policy.step(memory[1], [0, 1])[1] == 1

    blank, _ = policy.step(policy.initial_memory((2,)), np.zeros((2, 2)))
    after, _ = policy.step(memory, np.zeros((2, 2)), reset=[1, 0])
    np.testing.assert_allclose(after[0], blank[0], atol=1e-6)
    assert abs(after[1] - blank[1]).max() > 0.01


def test_misuse_of_memory_is_named(policy):
    with pytest.raises(jaxrl.InputError, match="This policy has memory"):
        policy.act([0, 0])
    with pytest.raises(jaxrl.InputError, match="memory must have shape"):
        policy.step(policy.initial_memory((3,)), np.zeros((2, 2)))
    with pytest.raises(jaxrl.InputError, match="memory must"):
        policy.step(None, [0, 0])


class Replaying(jaxrl.PPO):
    """Records what a lone `Policy.step` remembers, and what the acting policy believed."""

    def act(self, state, obs, key):
        after, action, extras = super().act(state, obs, key)
        remembered, _ = state.actor.model.step(extras["carry"], obs, reset=extras["reset"])
        return after, action, {**extras, "remembered": remembered}


def audit(agent, prediction, batch):
    loss, metrics = jaxrl.ppo_loss(agent, prediction, batch)
    extras = batch.transition.extras
    return loss, metrics | {
        "memory_gap_max": abs(prediction.actor_features - extras["remembered"]).max(),
        "value_gap_max": abs(prediction.value - batch.value).max(),
    }


def audited_gae(rewards, values, next_values, terminated, truncated, *, rollout, **given):
    """Turns NaN unless memory resets exactly where episodes end, and next values follow on."""
    ended = (terminated | truncated).reshape(*rewards.shape[:2], -1).all(-1)
    gaps = jnp.where(terminated | truncated, 0, next_values - jnp.roll(values, -1, 0))[:-1]
    right = (rollout.extras["reset"][1:] == ended[:-1]).all() & (abs(gaps).max() < 1e-4)
    rewards = jnp.where(right, rewards, jnp.nan)
    return jaxrl.gae(rewards, values, next_values, terminated, truncated, **given)


@pytest.mark.parametrize(
    ("env", "settings"),
    [(Recall(), {}), (Team(), {}), (Team(), {"critic": "local", "shared_actors": True})],
)
def test_memory_resets_at_the_same_step_in_the_rollout_and_the_update(env, settings):
    frozen = {"actor_lr": 0, "critic_lr": 0, "loss": audit, "estimator": audited_gae}
    agent = small_ppo(Replaying, memory=4, minibatches=4, **frozen, **settings)
    run = jaxrl.train(agent, env, KEY, steps=128 * 4)
    assert not run.diverged
    for name, value in {
        "ratio_min": 1,
        "ratio_max": 1,
        "memory_gap_max": 0,
        "value_gap_max": 0,
    }.items():
        np.testing.assert_allclose(run.metrics[name], value, atol=1e-4, err_msg=name)


def test_both_memories_carry_over_from_one_rollout_to_the_next():
    class Endless(Recall):
        def reset(self, key):
            return (0, 1000), [1, 0]

    def memories(rollout_steps):
        frozen = {"actor_lr": 0, "critic_lr": 0, "normalize_observations": False}
        agent = small_ppo(memory=4, rollout_steps=rollout_steps, **frozen)
        return jaxrl.train(agent, Endless(), KEY, steps=16 * 4).state.agent.carries.value

    chex.assert_trees_all_close(memories(2), memories(4), atol=1e-5)


class Wrapper(jaxrl.Config):
    """An agent with the four methods alone, which hands them on to PPO."""

    num_envs: int = 16
    rollout_steps: int = 8
    ppo = small_ppo(memory=8)

    def init(self, key, spec):
        return {"inner": self.ppo.init(key, spec)}

    def act(self, state, obs, key):
        inner, action, extras = self.ppo.act(state["inner"], obs, key)
        return {"inner": inner}, action, extras

    def update(self, state, rollout, key, progress):
        inner, metrics = self.ppo.update(state["inner"], rollout, key, progress)
        ended, first = rollout.terminated | rollout.truncated, rollout.extras["reset"]
        return {"inner": inner}, metrics | {"uncleared": (first[1:] != ended[:-1]).sum()}

    def policy(self, state):
        return self.ppo.policy(state["inner"])


@pytest.mark.parametrize("make", [Recall, lambda: jaxrl.make("gymnasium:CartPole-v1")])
def test_a_wrapped_agents_memory_is_cleared(make):
    metrics = jaxrl.train(Wrapper(), make(), KEY, steps=128 * 4).metrics
    assert metrics["episodes"].sum() > 0 and not metrics["uncleared"].any()
