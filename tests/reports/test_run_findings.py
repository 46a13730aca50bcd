import numpy as np
import pytest

import jaxrl

ROWS = 200
RAMP, TIME = np.linspace(0, 1, ROWS), np.arange(ROWS)
FLAT = {"episode_return": np.full(ROWS, 20.0)}


def metrics(seed=0, **changes):
    """A run that learns, with a bad start and noise in every metric."""
    rng, start = np.random.default_rng(seed), np.exp(-TIME / 6)
    levels = {
        "episode_return": np.where(TIME % 3, np.nan, 500 - 480 * start),
        "advantage_mean": start,
        "advantage_std": 0.3,
        "observed_return_mean": 2,
        "observed_return_std": 1,
        "value_std": 0.9,
        "value_correlation": 0.85 * (1 - start),
        "td_error_rms": 0.1 + start,
        "reward_rms": 0.05,
        "clip_fraction": 0.08 + 0.3 * start,
        "entropy": 0.7 * np.exp(-5 * RAMP),
        "critic_loss": 0.1,
    }
    return {n: x * rng.lognormal(0, 0.1, ROWS) for n, x in (levels | changes).items()}


def names(run):
    return [finding.name for finding in jaxrl.diagnose_run(run)]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("advantage_drift", {"advantage_mean": RAMP}),
        ("advantage_drift", {"advantage_mean": -RAMP}),
        ("high_td_error", {"td_error_rms": 1}),
        ("unstable_td_error", {"td_error_rms": np.where(TIME % 40 < 10, 1, 0.05)}),
        ("high_clip_fraction", {"clip_fraction": 0.5}),
        ("critic_lags", {"value_correlation": 0.2}),
        ("entropy_collapse", {"entropy": np.exp(-TIME / 5), **FLAT}),
        ("entropy_collapse", {"entropy": 0.9 - 6 * RAMP, **FLAT}),
        ("return_collapse", {"episode_return": 20 + 400 * np.sin(np.pi * RAMP), "entropy": 1}),
        ("return_collapse", {"episode_return": 1.0 * ((TIME > 5) & (TIME < 100)), "entropy": 1}),
        ("saturated_actions", {"saturation": 1, "entropy": 1, **FLAT}),
        ("diverged", {"critic_loss": np.where(TIME < 150, 1, np.inf)}),
    ],
)
def test_a_planted_fault_is_the_only_finding(name, changes):
    assert names(metrics(**changes)) == [name]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"observed_return_std": 0.01, "value_correlation": 0},  # solved: returns barely vary
        {"advantage_mean": 0.002, "advantage_std": 0.001},  # solved: advantages are tiny
        {"value_std": 0.1, "value_correlation": 0.1},  # returns are luck, and the critic knows it
        {"reward_rms": np.where(TIME % 3, 0.001, 0.1)},  # most rollouts miss the rewards
        {"reward_rms": 0},
        {"td_error_rms": np.where(TIME == 120, 5, 0.1)},
        {"entropy": 0.9 - 6 * RAMP},  # the return rises as it falls
        {"saturation": 1},
        {"entropy": 1, **FLAT},  # noise around a return that never rose
    ],
)
def test_what_healthy_runs_do_is_no_finding(changes):
    assert not any(names(metrics(seed, **changes)) for seed in range(20))


def test_a_policy_that_froze_as_it_fell_has_both_findings():
    found = names(metrics(episode_return=20 + 400 * np.sin(np.pi * RAMP)))
    assert found == ["return_collapse", "entropy_collapse"]


def test_a_few_lucky_episodes_are_no_collapse():
    assert not names({"episode_return": np.where(np.isin(TIME, [3, 9, 11]), -300, -500)[:48]})


def test_a_short_run_is_checked_only_for_divergence():
    assert names({"clip_fraction": [0.9] * 5}) == names({"clip_fraction": []}) == []
    (finding,) = jaxrl.diagnose_run({"entropy": [1, 1, np.nan], "critic_loss": [1, np.nan, np.nan]})
    assert "critic_loss is not finite at iteration 1" in finding.message


def test_the_warm_up_of_a_replay_is_left_out():
    learning = TIME >= 150
    run = {"q_mean": learning, "updates": learning, "td_error_rms": learning}
    assert names(run | {"reward_rms": 0.1 * learning}) == ["high_td_error"]


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ("runs/a", "a Run or a dict"),
        ({"score": [1]}, "must include some of"),
        ({"entropy": np.ones((3, 20))}, "one seed at a time"),
        ({"entropy": [1, 2], "clip_fraction": [1]}, "all of one length"),
    ],
)
def test_bad_input_is_named(run, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.diagnose_run(run)


SOUND = {"actor_lr": 1e-3, "critic_lr": 3e-3, "entropy_coef": 0.0, "anneal_to": 1.0, "clip": 0.2}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, set()),
        ({"critic_lr": 0.0}, {"advantage_drift", "critic_lags"}),
        ({"critic_lr": 3.0}, {"high_td_error"}),
        ({"actor_lr": 0.03, "clip": 0.01}, {"high_clip_fraction"}),
        ({"actor_lr": 100.0}, {"entropy_collapse"}),
        ({"critic_lr": 1e30}, {"diverged"}),
    ],
)
def test_misconfigured_training_is_found(changes, expected):
    agent = jaxrl.PPO(
        **{"num_envs": 8, "rollout_steps": 64, "epochs": 4, "minibatches": 4},
        **{"actor_hidden": (16,), "critic_hidden": (16,), "gamma": 0.99, "lam": 0.95},
        **SOUND | changes,
    )
    found = set(names(jaxrl.train(agent, jaxrl.make("CartPole-v1"), 0, steps=30_000)))
    assert found >= expected if expected else not found
