"""Both agents on teams whose members differ, are masked, and leave early."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import Box, Discrete, EnvSpec, Observation, TimeStep
from tests.probes import KEY, Team, small_maddpg, small_ppo

STEPS = 128 * 60
AGENTS = {
    "mappo": small_ppo(critic="central"),
    "ippo": small_ppo(critic="local", shared_actors=True),
    "maddpg-team": small_maddpg(critic="team", critic_hidden=(32, 32)),
    "maddpg-per-agent": small_maddpg(critic="per_agent"),
}


@pytest.mark.parametrize("continuous", [False, True], ids=["discrete", "continuous"])
@pytest.mark.parametrize("name", AGENTS)
def test_a_team_learns_and_neither_padding_nor_a_leaver_has_any_effect(name, continuous):
    agent, env = AGENTS[name], Team(continuous=continuous)
    if name == "ippo" and continuous:  # alike observations call for unlike actions
        agent = agent.replace(shared_actors=False)
    run = jaxrl.train(agent, env, KEY, steps=STEPS)
    assert not run.diverged  # so every action was legal
    np.testing.assert_array_equal(run.metrics["episode_length"], 3)

    scores = jaxrl.evaluate(run.policy, env.replace(junk=np.nan), KEY, episodes=20)
    np.testing.assert_allclose(scores.agent_returns.mean(0), [1, 3], atol=0.25)
    np.testing.assert_allclose(scores.returns, scores.agent_returns.mean(1), rtol=1e-6)

    spoilt = jaxrl.train(agent, env.replace(junk=np.nan), KEY, steps=STEPS)
    chex.assert_trees_all_close(
        (run.policy, run.metrics), (spoilt.policy, spoilt.metrics), atol=1e-4
    )


@pytest.mark.parametrize("continuous", [False, True], ids=["discrete", "continuous"])
def test_entropy_counts_only_real_choices_of_present_agents(continuous):
    settings = {"initial_std": 1} if continuous else {}
    agent = small_ppo(rollout_steps=6, epochs=1, minibatches=1, **settings)
    run = jaxrl.train(agent, Team(continuous=continuous), KEY, steps=1)
    unit = 0.5 * np.log(2 * np.pi * np.e)
    first, second = (unit, 2 * unit) if continuous else np.log([2, 3])
    np.testing.assert_allclose(run.metrics["entropy"], (first + 3 * second) / 4, atol=1e-3)


class Secret(jaxrl.Config):
    """Two agents are paid a number that the first alone sees, or that only the state shows."""

    in_state: bool = False

    @property
    def spec(self):
        state = Box(-1, 1, (1,)) if self.in_state else None
        return EnvSpec(Box(-1, 1, (1,)), Discrete(2), agents=("a", "b"), state=state)

    def show(self, secret):
        if self.in_state:
            return Observation(jnp.zeros((2, 1)), state=secret[None])
        return jnp.array([[secret], [0]])

    def reset(self, key):
        secret = jax.random.rademacher(key, (), jnp.float32)
        return secret, self.show(secret)

    def step(self, key, secret, action):
        return secret, TimeStep(self.show(secret), secret * np.array([1, 2]), True)


@pytest.mark.parametrize(
    ("critic", "in_state", "values"),
    [("central", False, [1, 2]), ("central", True, [1, 2]), ("local", False, [1, 0])],
)
def test_only_a_central_critic_sees_the_others_and_the_state(critic, in_state, values):
    agent, env = small_ppo(critic=critic), Secret(in_state=in_state)
    run = jaxrl.train(agent, env, KEY, steps=STEPS)
    learnt = agent.value(run.state.agent, jax.vmap(env.show)(jnp.float32([1, -1])))
    np.testing.assert_allclose(learnt, [values, np.negative(values)], atol=0.3)


class Rivals(Secret):
    """Each gains its own action, and costs the other three times that."""

    def step(self, key, secret, action):
        return secret, TimeStep(self.show(secret), action - 3 * action[::-1], True)


@pytest.mark.parametrize(("critic", "action"), [("team", 0), ("per_agent", 1)])
def test_a_team_critic_serves_the_sum_and_an_own_critic_its_agent(critic, action):
    run = jaxrl.train(small_maddpg(critic=critic), Rivals(), KEY, steps=128 * 20)
    assert run.policy.act([[1], [0]]).tolist() == [action] * 2
