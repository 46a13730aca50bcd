import contextlib
from functools import partial

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.agents.wrappers import Adapter
from jaxrl.core.records import as_observation
from jaxrl.core.static import Static
from jaxrl.envs import from_gymnasium, from_pettingzoo
from jaxrl.training import iteration
from jaxrl.training.host.collector import HostCollector
from tests.envs.host import toys
from tests.envs.host.marks import needs_registry

AGENT = jaxrl.PPO(
    num_envs=3, rollout_steps=6, minibatches=1, epochs=1, actor_hidden=(4,), critic_hidden=(4,)
)
start = jax.jit(iteration.start_agent, static_argnums=1)


def gather(env, agent=AGENT, rollouts=1, seed=0):
    """The last state, then consecutive rollouts and their ends, each joined in time."""
    state, parts = start(agent, env.spec, jax.random.key(seed), 9), []
    with contextlib.closing(HostCollector(agent, env)) as collector:
        for _ in range(rollouts):
            state, *part = collector.collect(state)
            state = state.replace(iteration=state.iteration + 1)
            parts.append(part)
    return state, *jax.tree.map(lambda *xs: np.concatenate(xs), *parts)


def assert_same(a, b):
    jax.tree.map(partial(np.testing.assert_array_equal, strict=True), a, b)


class DeviceRelay:
    """`toys.Relay`, written for the device."""

    spec = jaxrl.EnvSpec(toys.LINE, jaxrl.Discrete(2), agents=("b", "a10", "a2"))

    def reset(self, key):
        return 0, jnp.stack([jnp.zeros(3), jnp.arange(3.0)], 1)

    def step(self, key, time, action):
        time, obs = time + 1, self.reset(key)[1].at[:, 0].set(time + 1)
        flags = time == jnp.array([2, 9, 9]), time == jnp.array([4, 3, 4])
        return time, jaxrl.TimeStep(obs, jnp.arange(1, 4), *flags)


def test_agents_that_leave_early_give_the_rollout_that_the_device_gives():
    _, host, ended = gather(from_pettingzoo(toys.Relay))
    state = jaxrl.init(AGENT, DeviceRelay(), 0, steps=18)
    _, device, device_ended = jax.jit(partial(iteration.collect, AGENT, DeviceRelay()))(state)
    assert jax.tree.map(jax.typeof, host) == jax.tree.map(jax.typeof, device)
    assert_same(ended, device_ended)
    for field in ("obs", "reward", "next_obs", "terminated"):
        assert_same(getattr(host, field), getattr(device, field))
    assert_same(host.truncated, np.asarray(device.truncated & device.obs.alive))
    np.testing.assert_array_equal(host.reward[:4, 0], [[1, 2, 3], [1, 2, 3], [0, 2, 3], [0, 0, 3]])


def test_pendulum_is_truncated_at_200_and_keeps_its_last_observation():
    agent = AGENT.replace(rollout_steps=101)
    _, rollout, ended = gather(jaxrl.make("gymnasium:Pendulum-v1"), agent, rollouts=2)
    assert not rollout.terminated.any() and (ended == rollout.truncated).all()
    assert np.flatnonzero(ended.any(1)).tolist() == [199] and ended[199].all()
    assert_same(rollout.obs[1:200], rollout.next_obs[:199])
    assert (rollout.obs[200] != rollout.next_obs[199]).any(-1).all()
    real = gymnasium.make("Pendulum-v1").unwrapped
    for t in (0, 100, 101, 199, 200):
        cos, sin, speed = rollout.obs[t, 1]
        real.state = np.array([np.arctan2(sin, cos), speed])
        obs, reward, *_ = real.step(rollout.action[t, 1])
        np.testing.assert_allclose(rollout.next_obs[t, 1], obs, atol=1e-4)
        np.testing.assert_allclose(rollout.reward[t, 1], reward, atol=1e-4)


def test_a_reused_observation_buffer_and_a_reused_slab_overwrite_nothing():
    _, rollout, _ = gather(from_gymnasium(partial(toys.Clock, (4,))), rollouts=2)
    assert rollout.obs[:, 0, 0].tolist() == [0, 1, 2, 3] * 3
    assert rollout.next_obs[:, 0, 0].tolist() == [1, 2, 3, 4] * 3
    assert rollout.terminated[:, 0].tolist() == [False, False, False, True] * 3


@pytest.mark.parametrize("continuous", [False, True])
@needs_registry
def test_unequal_agents_replay_exactly_in_mpe2_without_a_warning(continuous, caplog):
    name, seeds = "pettingzoo:mpe2.simple_speaker_listener_v4", []
    named = jaxrl.make(name, continuous_actions=continuous, max_cycles=4)

    def watched():
        env = named.make_one()
        reset = env.reset
        env.reset = lambda seed: seeds.append(seed) or reset(seed=seed)
        return env

    _, rollout, ended = gather(from_pettingzoo(watched))
    real = named.make_one()
    real.reset(seed=seeds[1])  # the first is from looking at the spaces
    for t, (speaker, listener) in enumerate(rollout.action[:, 0]):
        speaker, listener = (speaker[:3], listener) if continuous else (int(speaker), int(listener))
        obs, rewards, *_ = real.step({"speaker_0": speaker, "listener_0": listener})
        expected = np.stack([np.pad(obs["speaker_0"], (0, 8)), obs["listener_0"]])
        assert_same(rollout.next_obs.value[t, 0], expected)
        assert_same(rollout.reward[t, 0], np.float32(list(rewards.values())))
        assert ended[t, 0] == (not real.agents) == rollout.truncated[t, 0].all()
        if not real.agents:
            real.reset()
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    "make",
    [
        partial(jaxrl.make, "gymnasium:Pendulum-v1", max_episode_steps=4),
        pytest.param(
            partial(jaxrl.make, "pettingzoo:mpe2.simple_speaker_listener_v4", max_cycles=4),
            marks=needs_registry,
        ),
    ],
)
def test_rollouts_depend_on_the_seed_and_not_on_the_workers(make):
    here = gather(make(), rollouts=2)[1:]
    assert_same(gather(make(workers=2), rollouts=2)[1:], here)
    rollouts = here[0], gather(make(), seed=1)[1]
    firsts = [first for rollout in rollouts for first in as_observation(rollout.obs).value[0]]
    assert len({first.tobytes() for first in firsts}) == 6
    assert (here[0].action[:6] != here[0].action[6:]).any()


@pytest.mark.parametrize("where", ["observation", "info"])
def test_a_teams_masks_are_obeyed(where):
    run = jaxrl.train(AGENT, from_pettingzoo(partial(toys.Gates, where)), 0, steps=36)
    assert run.metrics["episode_return"].tolist() == [3, 3] and not run.diverged
    np.testing.assert_allclose(run.metrics["entropy"], 0, atol=1e-6)  # nor does padding add any


def test_taxis_mask_is_recorded_and_obeyed():
    name = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    env = jaxrl.make(f"gymnasium:{name}")
    _, rollout, _ = gather(env)
    masks = np.vectorize(env.make_one().unwrapped.action_mask, signature="()->(n)")
    for obs in (rollout.obs, rollout.next_obs):
        np.testing.assert_array_equal(obs.mask, masks(obs.value))
    assert np.take_along_axis(rollout.obs.mask, rollout.action[..., None], -1).all()


class Counter:
    """An agent of a user's own, which remembers how long each episode has run."""

    num_envs, rollout_steps = 3, 6

    def init(self, key, spec):
        return {"age": jnp.full(3, 9), "first": jnp.ones(3, bool), "replay": jnp.zeros(1000)}

    def act(self, state, obs, key):
        age = jnp.where(state["first"], 0, state["age"])
        extras = {"age": age, "draw": jax.random.uniform(key)}
        return state | {"age": age + 1}, jnp.zeros(3, jnp.int32), extras

    def forget(self, state, ended):
        return state | {"first": ended}  # so one call too many shows, as well as one too few


def test_memory_is_cleared_as_episodes_end_and_the_rest_of_a_state_is_not_copied():
    agent, env = Adapter(given=Static(Counter())), from_gymnasium(partial(toys.Clock, (3, 4)))
    state, rollout, ended = gather(env, agent, rollouts=3)
    np.testing.assert_array_equal(rollout.extras["age"], rollout.obs[..., 0])
    np.testing.assert_array_equal(state.agent["first"], ended[-1])
    assert ended[5:-1:6].any() and len(set(rollout.extras["draw"])) == 18
    with contextlib.closing(HostCollector(agent, env)) as collector:
        assert collector.collect(state)[0].agent["replay"] is state.agent["replay"]


def test_a_second_run_with_a_new_seed_and_rate_compiles_nothing(caplog):
    jaxrl.train(AGENT, from_pettingzoo(toys.Overseen), 0, steps=36)
    with jax.log_compiles():
        run = jaxrl.train(AGENT.replace(actor_lr=0.1), from_pettingzoo(toys.Overseen), 1, steps=36)
    assert "Compiling" not in caplog.text
    np.testing.assert_allclose(run.metrics["episode_return"], (2 + 6 + 12) / 3, 1e-6)


def test_a_host_environment_is_refused_under_jit():
    train = jax.jit(partial(jaxrl.train, steps=18))
    with pytest.raises(jaxrl.InputError, match="on the host"):
        train(AGENT, from_gymnasium(toys.Clock), jax.random.key(0))


def test_the_step_that_brings_an_agent_in_has_its_reward_and_no_flag():
    late = partial(toys.Relay, stops=(9, 9, 9), cuts=(3, 3, 3), joins=(0, 0, 1))
    step = jax.tree.map(lambda x: x[0, 0, 2], gather(from_pettingzoo(late))[1].replace(extras=None))
    assert (step.obs.alive, step.reward, step.next_obs.alive) == (False, 3, True)
    assert not (step.terminated or step.truncated)
