import gymnasium
import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.training.sweep import _arrangement
from tests.probes import Quiz, small_ppo
from tests.training.toys import Climber, Target, assert_close, compilations, small_maddpg

KEY = 7


def alone(agent, env, seed, steps):
    return jaxrl.train(agent, env, jax.random.fold_in(jax.random.key(KEY), seed), steps=steps)


@pytest.fixture(scope="module")
def runs():
    """Nine members, which two devices cannot share evenly. The last setting diverges."""
    return jaxrl.sweep(Climber(), Target(), KEY, steps=640, seeds=3, grid={"lr": [0, 0.1, 1e30]})


def test_axes_and_shapes(runs):
    assert runs.axes == {"lr": (0, 0.1, 1e30), "seed": (0, 1, 2)}
    assert runs.metrics["episode_return"].shape == (3, 3, 20)
    np.testing.assert_array_equal(runs.metrics["steps"][1, 2], 32 * np.arange(1, 21))
    assert len(np.unique(runs.metrics["slope"][1, :, 0])) == 3


def test_every_member_is_the_run_alone_and_divergence_stays_apart(runs):
    np.testing.assert_array_equal(runs.diverged, [[False] * 3, [False] * 3, [True] * 3])
    assert runs.select(lr=1e30, seed=1).diverged
    for lr in (0, np.float32(0.1)):
        for seed in range(3):
            member, single = (
                runs.select(lr=lr, seed=seed),
                alone(Climber(lr=lr), Target(), seed, 640),
            )
            assert_close((member.policy, member.metrics), (single.policy, single.metrics))
            assert member.steps == single.steps


def test_a_ppo_member_learns_as_it_does_alone_and_can_be_evaluated():
    agent, env = small_ppo(), jaxrl.make("simple_spread", N=2, max_cycles=5)
    runs = jaxrl.sweep(agent, env, KEY, steps=256, seeds=2, grid={"lam": np.array([0.0, 0.9])})
    member, single = runs.select(lam=0.9, seed=1), alone(agent.replace(lam=0.9), env, 1, 256)
    assert_close((member.policy, member.state), (single.policy, single.state), 1e-4)
    assert not np.allclose(runs.select(lam=0, seed=1).metrics["loss"], single.metrics["loss"])
    assert jaxrl.evaluate(member.policy, env, 0, episodes=2).finished.all()


@pytest.mark.parametrize("replay", ["device", "host"])
def test_a_maddpg_member_learns_as_it_does_alone_and_leaves_its_replay_behind(replay):
    agent, env = small_maddpg(replay=replay), Quiz()
    runs = jaxrl.sweep(agent, env, KEY, steps=192, seeds=1, grid={"tau": [0.1, 0.5]})
    member, single = runs.select(tau=0.5), alone(agent.replace(tau=0.5), env, 0, 192)
    assert_close((member.policy, member.metrics), (single.policy, single.metrics), 1e-4)
    assert member.state.agent.replay is None and member.state.host_replay is None


def test_summary_ranks_the_settings(runs):
    summary = runs.summary()
    idle, learning, diverged = summary.rows
    expected = runs.metrics["episode_return"][1, :, -2:].mean(-1)
    np.testing.assert_allclose(learning.scores, expected, rtol=1e-6)
    assert summary.best is learning and idle.high < learning.low <= learning.iqm <= learning.high
    assert diverged.diverged == 3 and np.isnan(diverged.iqm)
    assert str(summary).splitlines()[-1].split() == ["1e+30", "-", "-", "3", "3"]


def test_batches_share_a_compilation_and_change_no_result(runs):
    with compilations("_sweep_chunk") as compiled:
        for rates in ([0.3, 0.2, 0.4], [0, 0.1, 1e30]):
            batched = jaxrl.sweep(
                Climber(), Target(), KEY, steps=640, seeds=3, grid={"lr": rates}, max_parallel=5
            )
    assert len(compiled) == 1
    assert_close(batched.metrics["slope"][:2], runs.metrics["slope"][:2])


def test_static_fields_compile_once_each_and_are_padded():
    grid = {"lr": [0.1, 0.2], "num_envs": [4, 12]}
    with compilations("_sweep_chunk") as compiled:
        runs = jaxrl.sweep(Climber(), Target(), KEY, steps=90, seeds=1, grid=grid)
    assert len(compiled) == 2
    np.testing.assert_array_equal(runs.metrics["steps"][1, 1, 0], [48, 96, *[np.nan] * 4])
    member = runs.select(lr=0.2, num_envs=12)
    assert_close(member.metrics, alone(Climber(lr=0.2, num_envs=12), Target(), 0, 90).metrics)
    assert runs.summary().rows[3].iqm == pytest.approx(member.metrics["episode_return"][-1])


def test_replay_is_kept_on_request():
    kept = jaxrl.sweep(small_maddpg(), Quiz(), KEY, steps=192, seeds=1, keep_replay=True).select()
    assert_close(kept.state, alone(small_maddpg(), Quiz(), 0, 192).state, 1e-4)


@pytest.mark.parametrize("devices", [1, 2, 3, 8])
def test_arrangements_respect_the_bound_and_use_the_devices(devices, monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: devices)
    for count in range(1, 30):
        for most in range(1, 40):
            used, size = _arrangement(count, most)
            assert size <= most and size % used == 0
            assert used == min(devices, count, most)


def test_host_environments_take_turns():
    env = jaxrl.envs.from_gymnasium(lambda: gymnasium.make("CartPole-v1"))
    runs = jaxrl.sweep(small_ppo(), env, KEY, steps=256, seeds=2)
    member, single = runs.select(seed=1), alone(small_ppo(), env, 1, 256)
    assert_close((member.policy, member.metrics), (single.policy, single.metrics), 0)
    assert not np.allclose(*runs.metrics["loss"])


def test_too_many_runs_are_refused_with_their_size():
    with pytest.raises(jaxrl.InputError, match=r"parallel runs would take .* GiB.*max_parallel"):
        jaxrl.sweep(Climber(num_envs=2**20), Target(), 0, steps=1, seeds=50_000)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"lrr": [1]}}, "Did you mean 'lr'"),
        ({"grid": {"lr": 0.1}}, "must be a list"),
        ({"grid": {"lr": []}}, "must be a list"),
        ({"grid": {"lr": [0.1, np.float32(0.1)]}}, "twice"),
        ({"grid": {"lr": [0.1, -1]}}, "lr must be at least 0"),
        ({"grid": {"lr": [[0.1, 0.2]]}}, "lr must be one number"),
        ({"grid": {"seed": [1]}}, "`seeds`"),
        ({"grid": [0.1]}, "must be a dict"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": 10**9}, "1,000,000,000 runs would take"),
        ({"grid": {"num_envs": range(1, 10**10)}}, "runs would take"),
        ({"max_parallel": 0}, "max_parallel must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.sweep(Climber(), Target(), 0, **{"steps": 1, "seeds": 1} | arguments)


def test_bad_uses(runs):
    for where, message in [
        ({"lr": 0.5, "seed": 0}, r"lr, one of 0, 0.1, 1e\+30; got 0.5"),
        ({"lr": 0.1}, "seed, one of 0 to 2; it was left out"),
        ({"lr": 0.1, "seeds": 0}, "Did you mean 'seed'"),
    ]:
        with pytest.raises(jaxrl.InputError, match=message):
            runs.select(**where)
    with pytest.raises(jaxrl.InputError, match="Did you mean 'slope'"):
        runs.summary("slop")
    with pytest.raises(jaxrl.InputError, match="cannot be traced"):
        jax.jit(lambda: jaxrl.sweep(Climber(), Target(), 0, steps=1, seeds=1))()
