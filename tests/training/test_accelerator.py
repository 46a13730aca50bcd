"""What an accelerator depends on. These run on whatever device JAX finds."""

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.training import driver
from tests.probes import KEY, Quiz, small_maddpg, small_ppo, weights_of

AGENTS = {
    "bfloat16 on images": (small_ppo(precision="bfloat16"), Quiz(cue="image", answer="discrete")),
    "memory": (small_ppo(memory=8), Quiz(answer="discrete")),
    "replay": (small_maddpg(), Quiz()),
}


@pytest.mark.parametrize("shape", [(130, 4096), (5000, 3)])
def test_the_devices_own_schedule_matches_float64(shape):
    rng = np.random.default_rng(0)
    rewards, values, next_values = rng.standard_normal((3, *shape), np.float32)
    terminated, truncated = rng.random((2, *shape)) < 0.02
    expected = rewards + 0.99 * np.where(terminated, 0, next_values.astype(float)) - values
    for t in reversed(range(shape[0] - 1)):
        expected[t] += 0.99 * 0.95 * ~(terminated[t] | truncated[t]) * expected[t + 1]
    advantages, _ = jaxrl.gae(rewards, values, next_values, terminated, truncated)
    np.testing.assert_allclose(advantages, expected, atol=1e-4)


@pytest.mark.parametrize(("agent", "env"), AGENTS.values(), ids=AGENTS)
def test_a_chunk_learns_in_place_and_without_the_host(agent, env):
    with driver.Driver(agent, env) as chunks:
        start = chunks.start(KEY, 60)
        program = jax.jit(driver._chunk).lower(agent, env, start, 60, None).as_text()
        with jax.transfer_guard_device_to_host("disallow"):  # the rows are fetched explicitly
            state, rows = chunks.advance(start, 60)
    assert "callback" not in program and "outfeed" not in program
    assert all(x.is_deleted() for x in jax.tree.leaves(weights_of(start.agent)))
    assert all(x.dtype == np.float32 for x in jax.tree.leaves(weights_of(state.agent)))
    assert len(rows["episodes"]) == 60
    assert jaxrl.evaluate(agent.policy(state.agent), env, KEY).returns.mean() > -0.05


@pytest.mark.parametrize("precision", ["float32", "tensorfloat32", "bfloat16"])
@pytest.mark.parametrize("answer", ["discrete", "box"])
def test_the_ratio_is_one_until_the_policy_changes(precision, answer):
    wide = {
        "actor_hidden": (256, 256),
        "num_envs": 256,
        "initial_std": ... if answer != "box" else 0.01,
    }
    agent = small_ppo(**wide, actor_lr=0, precision=precision)
    metrics = jaxrl.train(agent, Quiz(answer=answer), KEY, steps=256 * 8 * 2).metrics
    np.testing.assert_allclose([metrics["ratio_min"], metrics["ratio_max"]], 1, atol=1e-4)


def test_float32_layers_have_float32s_precision():
    x, mlp = np.random.default_rng(0).normal(size=(512, 256)), jaxrl.MLP((256,), "relu")
    features, variables = mlp.init_with_output(KEY, x.astype(np.float32))
    kernel = np.asarray(variables["params"]["layer_0"]["kernel"], np.float64)
    np.testing.assert_allclose(features, np.maximum(x @ kernel.T, 0), atol=2e-5)
