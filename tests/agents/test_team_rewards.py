"""Teams maximise what they were told to, and rivals do not disturb each other."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import Box, Discrete, EnvSpec, TimeStep
from tests.probes import KEY, small_maddpg, small_ppo

STEPS = 128 * 40
each_agent = pytest.mark.parametrize("make", [small_ppo, small_maddpg])


def returns(agent, env):
    policy = jaxrl.train(agent, env, KEY, steps=STEPS).policy
    return jaxrl.evaluate(policy, env, KEY, episodes=64)


class OwnNumber(jaxrl.Config):
    """Each agent sees noise and its own number, one-hot, and must press that number."""

    spec = EnvSpec(Box(-5, 5, (3,)), Discrete(2), agents=("a", "b"), cooperative=True)

    def reset(self, key):
        return 0, jnp.concatenate([jax.random.normal(key, (2, 1)), jnp.eye(2)], 1)

    def step(self, key, state, action):
        return 0, TimeStep(self.reset(key)[1], action == np.arange(2), True)


@each_agent
def test_agents_that_share_weights_can_tell_themselves_apart(make):
    assert returns(make(), OwnNumber()).returns.mean() == 1


class Gift(jaxrl.Config):
    """Agent a may pay 1 to give b 10. If `late`, a has left by the time that it arrives."""

    late: bool = False
    spec = EnvSpec(Box(0, 1, (2,)), Discrete(2), agents=("a", "b"), cooperative=True)

    def show(self, sent):
        return jnp.stack([jnp.arange(2.0), jnp.full(2, sent, jnp.float32)], 1)

    def reset(self, key):
        return (False, 0), self.show(0)

    def step(self, key, state, action):
        second, sent = state
        cost = jnp.where(second, 0, action[0])
        reward = jnp.array([-cost, 10 * (sent if self.late else cost)])
        ended = jnp.array([True, second]) if self.late else True
        return (True, cost), TimeStep(self.show(cost), reward, ended)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    "agent",
    [
        small_ppo(),
        small_ppo(critic="local", shared_actors=False),
        small_maddpg(),
        small_maddpg(critic="per_agent"),
    ],
)
def test_a_cooperative_team_maximises_its_sum(agent, late):
    assert returns(agent, Gift(late=late)).returns.mean() == 4.5


@each_agent
def test_agents_told_to_keep_to_their_own_rewards_give_nothing(make):
    assert returns(make(team_reward="own"), Gift()).returns.mean() == 0


class Rivals(jaxrl.Config):
    """Each names a coin of its own, and the first is paid `ratio` times as much."""

    ratio: float = 1000.0
    spec = EnvSpec(Box(0, 1, (1,)), Discrete(2), agents=("a", "b"))

    def reset(self, key):
        coins = jax.random.randint(key, (2,), 0, 2)
        return coins, coins[:, None]

    def step(self, key, coins, action):
        return coins, TimeStep(coins[:, None], (action == coins) * jnp.array([self.ratio, 1]), True)


@each_agent
def test_a_rival_learns_beside_one_that_is_paid_far_more(make):
    for ratio in 1e3, 1e7:
        policy = jaxrl.train(make(), Rivals(ratio=ratio), KEY, steps=STEPS).policy
        coins = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        np.testing.assert_array_equal(policy.act(coins[..., None]), coins)
