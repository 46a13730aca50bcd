"""The ways in which researchers look inside a run: JAX's debugging flags, and its derivatives."""

import jax
import numpy as np
import optax
import pytest

import jaxrl
from tests.probes import KEY, Quiz, Team, small_maddpg, small_ppo
from tests.training.toys import Target

SHORT = {"rollout_steps": 2}  # so that some iterations end no episode
RUNS = {
    "ppo": (small_ppo(**SHORT), Target),
    "ppo team": (small_ppo(**SHORT, memory=2, target_kl=0.01), Team),
    "ppo image": (
        small_ppo(value_clip=0.2, layer_norm=True),
        lambda: Quiz(cue="image", answer="multi"),
    ),
    "ppo sets": (small_ppo(**SHORT), lambda: jaxrl.make("simple_spread")),
    "maddpg team": (small_maddpg(**SHORT, warmup_steps=40), lambda: Team(continuous=True)),
    "maddpg discrete": (
        small_maddpg(warmup_steps=40),
        lambda: Quiz(cue="nested", answer="discrete"),
    ),
    "host": (
        small_maddpg(**SHORT, warmup_steps=40, replay="host"),
        lambda: jaxrl.make("gymnasium:Pendulum-v1"),
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_healthy_run_passes_the_checks_for_nans_and_rank_promotion(name):
    agent, make = RUNS[name]
    with jax.debug_nans(True), jax.numpy_rank_promotion("raise"):
        env = make()
        run = jaxrl.train(agent, env, KEY, steps=3 * agent.num_envs * agent.rollout_steps)
        assert np.isfinite(jaxrl.evaluate(run.policy, env, KEY, episodes=2).returns).all()
    assert not run.diverged
    returns, episodes = (np.asarray(run.metrics[x]) for x in ("episode_return", "episodes"))
    np.testing.assert_array_equal(np.isnan(returns), episodes == 0)


def test_step_fit_and_sweep_pass_them_too(tmp_path):
    agent, env = small_ppo(**SHORT), Target()
    with jax.debug_nans(True), jax.numpy_rank_promotion("raise"):
        _, stepped = jaxrl.step(agent, env, jaxrl.init(agent, env, KEY, steps=64))
        fitted = jaxrl.fit(agent, env, KEY, steps=64, out=tmp_path / "run", progress=False).metrics
        swept = jaxrl.sweep(agent, env, KEY, steps=64, seeds=2).metrics
    assert np.isnan(np.asarray(stepped["episode_return"]))
    for metrics in fitted, swept:
        assert np.isnan(np.asarray(metrics["episode_return"])).reshape(-1, 2)[0].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("agent", "name"),
    [
        (small_ppo(optimizer=optax.sgd, clip=10.0), "lam"),
        (small_ppo(clip=10.0), "gamma"),
        (small_maddpg(optimizer=optax.sgd, warmup_steps=1), "gamma"),
    ],
)
def test_the_gradient_through_train_is_the_finite_difference(agent, name):
    env = jaxrl.make("simple_spread", N=2, continuous_actions=True)

    @jax.jit
    @jax.value_and_grad
    def outcome(value):
        run = jaxrl.train(agent.replace(**{name: value}), env, KEY, steps=256)
        seen = env.reset(KEY)[1]
        return run.policy.act(seen)[0, 1] + run.metrics["critic_loss"][-1]

    difference = (outcome(0.81)[0] - outcome(0.79)[0]) / 0.02
    assert abs(difference) > 1e-4
    assert outcome(0.8)[1] == pytest.approx(float(difference), rel=0.05)
