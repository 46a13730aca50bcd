import dataclasses
import re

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
        ("no_improvement", {"entropy": 1, **FLAT}),
        ("return_collapse", {"episode_return": 20 + 400 * np.sin(np.pi * RAMP), "entropy": 1}),
        ("return_collapse", {"episode_return": 1.0 * ((TIME > 5) & (TIME < 100)), "entropy": 1}),
        ("diverged", {"critic_loss": np.where(TIME < 150, 1, np.inf)}),
    ],
)
def test_a_planted_fault_is_the_only_finding(name, changes):
    assert names(metrics(**changes)) == [name]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("entropy_collapse", {"entropy": np.exp(-TIME / 5)}),
        ("entropy_collapse", {"entropy": 0.9 - 6 * RAMP}),
        ("saturated_actions", {"saturation": 1, "entropy": 1}),
    ],
)
def test_certainty_is_a_fault_only_where_the_return_is_known_to_stall(name, changes):
    assert names(metrics(**changes, **FLAT)) == ["no_improvement", name]
    assert names(metrics(**changes, episode_return=np.nan)) == []


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"observed_return_std": 0.01, "value_correlation": 0},  # solved: returns barely vary
        {"advantage_mean": 0.002, "advantage_std": 0.001},  # solved: advantages are tiny
        {"value_std": 0.1, "value_correlation": 0.1},  # returns are luck, and the critic knows it
        {"reward_rms": np.where(TIME % 3, 0.001, 0.1)},  # most rollouts miss the rewards
        {"reward_rms": 0},  # the returns say that there are rewards
        {"td_error_rms": np.where(TIME == 120, 5, 0.1)},
        {"entropy": 0.9 - 6 * RAMP},  # the return rises as it falls
        {"saturation": 1},
    ],
)
def test_what_healthy_runs_do_is_no_finding(changes):
    assert not any(names(metrics(seed, **changes)) for seed in range(20))


def test_a_policy_that_froze_as_it_fell_has_both_findings():
    found = names(metrics(episode_return=20 + 400 * np.sin(np.pi * RAMP)))
    assert found == ["return_collapse", "entropy_collapse"]


def test_a_few_lucky_episodes_are_no_collapse():
    lucky = np.where(np.isin(TIME, [3, 9, 11]), -300, -500)[:48]
    assert names({"episode_return": lucky}) == ["no_improvement"]


def test_noise_around_a_return_that_never_rose_is_no_gain_and_no_collapse():
    found = [names(metrics(seed, entropy=1, **FLAT)) for seed in range(20)]
    assert found == [["no_improvement"]] * 20


def test_a_reward_that_never_varies_is_a_fault_only_if_it_is_no_gain():
    assert names({"episode_return": np.full(ROWS, 500), "entropy": np.exp(-TIME / 5)}) == []
    (finding,) = jaxrl.diagnose_run({"episode_return": 0 * TIME, "reward_rms": 0 * TIME})
    assert "never saw a reward" in finding.evidence and "exploration" in finding.advice


@pytest.mark.parametrize(
    ("changes", "agent", "advice"),
    [
        ({"advantage_mean": RAMP}, None, "Raise critic_lr, or train for longer."),
        ({"advantage_mean": RAMP}, jaxrl.PPO(), "Raise critic_lr, or train for longer."),
        ({"advantage_mean": RAMP}, jaxrl.PPO(normalize_rewards=False), "on normalize_rewards"),
        ({"td_error_rms": 1}, jaxrl.PPO(), "lower gamma, or collect"),
        ({"td_error_rms": 1}, jaxrl.PPO(normalize_observations=False), "on normalize_observations"),
        ({"clip_fraction": 0.5}, jaxrl.PPO(), "lower epochs, set target_kl"),
        ({"clip_fraction": 0.5}, jaxrl.PPO(epochs=1, target_kl=0.1), "actor_lr, lower target_kl"),
    ],
)
def test_advice_proposes_nothing_that_is_set(changes, agent, advice):
    (finding,) = jaxrl.diagnose_run(metrics(**changes), agent=agent)
    assert advice in finding.advice


@dataclasses.dataclass
class Replaying:
    gamma: float | None
    action_noise: float = 0.2
    num_envs: int = 1


@pytest.mark.parametrize(
    ("agent", "proposed"),
    [
        (Replaying(0.9), {"gamma", "action_noise"}),
        (Replaying(0.99), {"action_noise"}),
        (Replaying(None), {"action_noise"}),
        (Replaying(1.0, action_noise=1.0), set()),
    ],
)
def test_a_stall_is_told_to_raise_only_what_has_room(agent, proposed):
    stuck = {"episode_return": -500, "episode_length": 500, "q_mean": -10, "updates": 1}
    columns = {name: np.full(ROWS, x) for name, x in stuck.items()}
    (finding,) = jaxrl.diagnose_run(columns, agent=agent)
    assert set(re.findall(r"[Rr]aise (\w+)", finding.advice)) == proposed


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


def test_a_bad_agent_or_environment_is_named():
    with pytest.raises(jaxrl.InputError, match="agent must be an instance"):
        jaxrl.diagnose_run(metrics(), agent=jaxrl.PPO)
    with pytest.raises(jaxrl.InputError, match="With env, run must be a Run"):
        jaxrl.diagnose_run(metrics(), env=jaxrl.make("simple_spread"))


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
    pytest.importorskip("gymnax")
    agent = jaxrl.PPO(
        **{"num_envs": 8, "rollout_steps": 64, "epochs": 4, "minibatches": 4},
        **{"actor_hidden": (16,), "critic_hidden": (16,), "gamma": 0.99, "lam": 0.95},
        **SOUND | changes,
    )
    found = set(names(jaxrl.train(agent, jaxrl.make("CartPole-v1"), 0, steps=30_000)))
    assert found >= expected if expected else not found
