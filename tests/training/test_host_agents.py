"""The built-in agents and their policies on environments that Python steps."""

import contextlib
from functools import partial

import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl.envs import from_gymnasium, from_pettingzoo
from jaxrl.training.driver import Driver
from jaxrl.training.host.collector import HostCollector
from tests.envs.host import toys
from tests.envs.host.marks import needs_registry
from tests.envs.host.policies import untrained

SMALL = {"num_envs": 2, "rollout_steps": 6, "actor_hidden": (4,), "critic_hidden": (4,)}
MADDPG = jaxrl.MADDPG(**SMALL, batch_size=4, buffer_size=48, warmup_steps=12, update_every=6)


@pytest.mark.parametrize(
    ("make", "replay", "score"), [(toys.Gates, "device", 3), (toys.Overseen, "host", 20 / 3)]
)
def test_maddpg_trains_with_masks_a_state_and_agents_that_leave(make, replay, score):
    run = jaxrl.train(MADDPG.replace(replay=replay), from_pettingzoo(make), 0, steps=36)
    np.testing.assert_allclose(run.metrics["episode_return"], [score] * 3, 1e-6)
    assert run.metrics["updates"][-1] == 2 and not run.diverged


def test_a_recurrent_agents_memory_is_the_one_that_its_policy_builds():
    agent = jaxrl.PPO(**SMALL, memory=4, minibatches=1)
    env = from_gymnasium(partial(toys.Clock, (4,)))
    with contextlib.closing(HostCollector(agent, env)) as collector:
        state, _, _ = collector.collect(Driver(agent, env).start(jax.random.key(0), 1))
    policy = agent.policy(state.agent)
    memory = policy.initial_memory()
    for time in (0, 1):  # the second episode so far
        memory, _ = policy.step(memory, [time, 4])
    assert np.any(memory)
    np.testing.assert_allclose(state.agent.carries.value.actor, [memory] * 2, atol=1e-6)


@pytest.mark.parametrize("continuous", [False, True])
@needs_registry
def test_a_policy_plays_mpe2_through_its_dicts(continuous, caplog):
    env = jaxrl.make("pettingzoo:mpe2.simple_adversary_v3", continuous_actions=continuous)
    policy, raw = untrained(env), env.make_one()
    obs, _ = raw.reset(seed=0)
    while raw.agents:
        actions = policy.act(obs, key=1)
        assert all(raw.action_space(name).contains(actions[name]) for name in raw.agents)
        obs, *_ = raw.step(actions)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("where", ["observation", "info"])
def test_a_policy_obeys_masks_in_dicts(where):
    env = from_pettingzoo(partial(toys.Gates, where))
    policy, raw = untrained(env), env.make_one()
    obs, infos = raw.reset(seed=0)
    while raw.agents:
        masks = {name: info.get("action_mask") for name, info in infos.items()}
        obs, *_, infos = raw.step(policy.act(obs, mask=masks))  # which checks each action
    assert raw.time == 3


def test_a_single_agents_mask_may_be_in_its_observation():
    seen = spaces.Dict(observation=toys.LINE, action_mask=spaces.Box(0, 1, (3,), np.int8))
    env = from_gymnasium(partial(toys.Echo, seen, spaces.Discrete(3)))
    assert env.spec.observation.shape == (2,)
    policy = untrained(env)
    for only in range(3):
        assert policy.act({"observation": [0, 0], "action_mask": np.arange(3) == only}) == only


def test_frozen_lake_takes_a_policys_action_as_it_is():
    env = jaxrl.make("gymnasium:FrozenLake-v1")
    raw = env.make_one()
    obs, *_ = raw.step(untrained(env).act(raw.reset(seed=0)[0]))  # it uses actions as dict keys
    assert raw.observation_space.contains(obs)


def test_what_a_late_agent_is_paid_as_it_joins_is_in_its_return():
    env = from_pettingzoo(partial(toys.Relay, stops=(1, 9, 9), cuts=(3, 3, 3), joins=(0, 1, 2)))
    run = jaxrl.train(jaxrl.PPO(**SMALL, minibatches=1), env, 0, steps=12)
    np.testing.assert_allclose(run.metrics["episode_return"], [(1 + 6 + 6) / 3], 1e-6)
    assert jaxrl.evaluate(run.policy, env, 0, episodes=1).agent_returns.tolist() == [[1, 6, 6]]


def test_a_state_that_is_empty_at_the_end_trains():
    class Listed(toys.Relay):
        def state(self):
            return np.float32([self.time for _ in self.agents])

    run = jaxrl.train(MADDPG, from_pettingzoo(Listed), 0, steps=24)
    assert run.metrics["updates"][-1] == 2 and not run.diverged
