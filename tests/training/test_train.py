"""`train`, `init` and `step` on device environments."""

import logging
import subprocess
import sys

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import Box, Discrete, EnvSpec, TimeStep
from jaxrl.training.episodes import Episodes
from tests.probes import KEY, Chain, small_maddpg, small_ppo

AGENT, STEPS = small_ppo(), 128 * 4


class Clock(jaxrl.Config):
    """Pays 1 a step for 20 steps. From step `fails_at` on its rewards, or observations, are NaN."""

    fails_at: float = np.inf
    blinds_at: float = np.inf
    spec = EnvSpec(Box(0, 20, ()), Discrete(2))

    def reset(self, key):
        return 0, 0

    def step(self, key, time, action):
        time += 1.0
        obs = jnp.where(time >= self.blinds_at, jnp.nan, time)
        return time, TimeStep(obs, jnp.where(time >= self.fails_at, jnp.nan, 1), 0, time >= 20)


def test_steps_are_rounded_up_to_whole_iterations():
    agent = AGENT.replace(num_envs=2**10)
    for asked, iterations in (1, 1), (8192, 1), (8193, 2), (2.0**33 + 1, 2**20 + 1):
        run = jax.eval_shape(lambda n=asked: jaxrl.train(agent, Clock(), KEY, steps=n))
        assert run.steps == iterations * 8192
        assert {len(column) for column in run.metrics.values()} == {iterations}


def test_episodes_span_iterations_and_none_ending_is_no_divergence():
    run = jaxrl.train(AGENT, Clock(), KEY, steps=STEPS)
    np.testing.assert_array_equal(run.metrics["episodes"], [0, 0, 16, 0])
    for name in "episode_return", "episode_length":
        np.testing.assert_array_equal(run.metrics[name], [np.nan, np.nan, 20, np.nan])
    assert not run.diverged
    assert run.state.divergence.describe() is None


def test_episode_statistics_equal_a_plain_loop():
    rng = np.random.default_rng(0)
    episodes, returns, lengths = Episodes.start(5), np.zeros(5), np.zeros(5)
    add = jax.jit(Episodes.add)
    for rewards, ended in zip(
        rng.normal(size=(6, 9, 5, 3)), rng.random((6, 9, 5)) < 0.15, strict=True
    ):
        finished = []
        for reward, end in zip(rewards, ended, strict=True):
            returns, lengths = returns + reward.mean(-1), lengths + 1
            finished += zip(returns[end], lengths[end], strict=True)
            returns[end] = lengths[end] = 0
        episodes, metrics = add(episodes, rewards, ended)
        means = metrics["episode_return"], metrics["episode_length"]
        np.testing.assert_allclose(means, np.mean(finished, 0), atol=1e-5)
        assert metrics["episodes"] == len(finished)


@pytest.mark.parametrize(
    ("agent", "env", "words"),
    [
        (AGENT, Clock(fails_at=10), "reward at iteration 1"),
        (AGENT, Clock(blinds_at=20), "observation at iteration 2"),
        (AGENT.replace(critic_lr=1e30), Clock(), "loss at iteration 0"),
    ],
)
def test_divergence_names_its_first_cause(agent, env, words):
    run = jaxrl.train(agent, env, KEY, steps=STEPS)
    assert run.diverged
    assert words in run.state.divergence.describe()


def test_train_is_a_loop_of_step():
    run, state = (
        jaxrl.train(AGENT, Chain(), KEY, steps=STEPS),
        jaxrl.init(AGENT, Chain(), KEY, steps=STEPS),
    )
    for row in range(4):
        state, metrics = jaxrl.step(AGENT, Chain(), state)
        np.testing.assert_allclose(metrics["loss"], run.metrics["loss"][row], atol=1e-4)
    chex.assert_trees_all_close(AGENT.policy(state.agent), run.policy, atol=1e-4)


def test_a_new_seed_rate_or_parameter_compiles_nothing(caplog):
    def use(seed, rate, ratio):
        agent, env = small_ppo(actor_lr=rate), jaxrl.make("simple_spread", local_ratio=ratio)
        run = jaxrl.train(agent, env, seed, steps=STEPS)
        state = jaxrl.init(agent, env, seed, steps=STEPS * (seed + 1))
        for _ in range(seed + 1):
            state, _ = jaxrl.step(agent, env, state)
        jaxrl.evaluate(run.policy, env, seed, episodes=2)
        return run.policy.params["head"]["kernel"]

    def compilations():
        return [message for message in caplog.messages if message.startswith("Compiling")]

    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        first = use(0, 0.01, 0.5)
        assert compilations()
        caplog.clear()
        same, other = use(0, 0.01, 0.5), use(1, np.float32(0.02), 1)
        assert not compilations()
    np.testing.assert_allclose(first, same, atol=1e-5)
    assert abs(first - other).max() > 1e-3


class Orthogonal(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(6):
            x = nn.tanh(nn.Dense(64, kernel_init=nn.initializers.orthogonal())(x))
        return x


def test_32_seeds_train_under_vmap_and_keep_their_own_rows():
    """Several batched orthogonal initialisers would deadlock jaxlib 0.11 on two cores."""
    agent = small_ppo(actor_hidden=(64,) * 3, critic_hidden=..., critic_torso=Orthogonal())
    keys = jax.random.split(KEY, 32)
    runs = jax.jit(jax.vmap(lambda key: jaxrl.train(agent, Chain(), key, steps=256)))(keys)
    assert runs.steps == 256
    assert len(np.unique(runs.metrics["loss"][:, 1])) == 32
    alone = jaxrl.train(agent, Chain(), keys[5], steps=256)
    np.testing.assert_allclose(runs.metrics["loss"][5], alone.metrics["loss"], atol=1e-3)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_it_lowers_for_accelerators_with_no_callback(platform):
    env = jaxrl.make("simple_spread", continuous_actions=True)
    traced = jax.jit(lambda key: jaxrl.train(AGENT, env, key, steps=STEPS)).trace(KEY)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "stablehlo.while" in text
    assert "callback" not in text


def test_neither_the_program_nor_its_memory_grows_with_steps():
    def cost(steps):
        train = jax.jit(lambda key: jaxrl.train(AGENT, Chain(), key, steps=steps))
        lowered = train.lower(KEY)
        memory = lowered.compile().memory_analysis()
        metrics = sum(x.size * x.dtype.itemsize for x in train.eval_shape(KEY).metrics.values())
        total = memory.temp_size_in_bytes + memory.output_size_in_bytes
        return lowered.as_text().count("\n"), total, metrics

    (lines, memory, _), (more_lines, more_memory, metrics) = cost(128 * 10), cost(128 * 10_000)
    assert more_lines == lines
    assert more_memory - memory <= 2 * metrics


def test_the_program_does_not_grow_with_agents():
    def lines(agents):
        env, agent = jaxrl.make("simple_spread", N=agents), small_ppo(shared_actors=False)
        return (
            jax.jit(lambda key: jaxrl.train(agent, env, key, steps=1))
            .lower(KEY)
            .as_text()
            .count("\n")
        )

    assert lines(12) < 1.1 * lines(3)


@pytest.mark.parametrize("name", ["simple_spread", "CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("agent", [AGENT, small_maddpg(warmup_steps=1)], ids=["ppo", "maddpg"])
def test_it_trains_with_64_bit_types_enabled(agent, name):
    if name != "simple_spread":
        pytest.importorskip("gymnax")
    with jax.enable_x64():
        assert not jaxrl.train(agent, jaxrl.make(name), 0, steps=256).diverged


def test_importing_starts_no_backend_and_loads_no_heavy_library():
    script = """
import sys, jax
settings = dict(jax.config.values)
import jaxrl
jaxrl.PPO(), jaxrl.MADDPG(), jaxrl.make("simple_spread")
jaxrl.train, jaxrl.fit, jaxrl.sweep, jaxrl.diagnose, jaxrl.load_policy
heavy = {"gymnax", "gymnasium", "pettingzoo", "brax", "matplotlib", "orbax"}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
from jaxrl import *
assert {name: jax.config.values[name] for name in settings} == settings
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 0}, "steps must be a whole number"),
        ({"steps": 1e15}, "Raise num_envs or rollout_steps"),
        ({"agent": jaxrl.PPO}, "agent must be an instance"),
        ({"agent": AGENT.replace(lam=[0.5, 0.9])}, "lam must be one number"),
        ({"agent": AGENT.replace(num_envs=2**40)}, r"would take [\d,.]+ GiB"),
        ({"env": "CartPole-v1"}, "env must come from jaxrl.make"),
        ({"key": None}, "key must be one PRNG key"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.train(**{"agent": AGENT, "env": Chain(), "key": KEY, "steps": 1} | changes)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((0, (0.0, 1.0, False)), r"step must return \(state, jaxrl.TimeStep\)"),
        ((0, 0.0, 1.0, False, {}), r"step must return \(state, jaxrl.TimeStep\)"),
        ((0, TimeStep(np.zeros(3), 1, False)), r"observation has shape \(3,\)"),
        ((0, TimeStep(0, np.zeros(2), False)), r"reward must have shape \(\)"),
        (((0, 0), TimeStep(0, 1, False)), "of one structure"),
    ],
)
def test_an_environment_that_breaks_the_protocol_is_told_how(result, message):
    class Broken(Clock):
        def step(self, key, state, action):
            return result

    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.train(AGENT, Broken(), KEY, steps=1)
