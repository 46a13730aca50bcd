import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.cli import runtime
from jaxrl.cli.main import main
from jaxrl.experiments.tuned import _TUNED, Tuned
from jaxrl.training import waves
from tests.envs.host.marks import needs_registry
from tests.experiments.runs import MADDPG, PPO, as_flags, assert_same, fit

SPREAD = "--env simple_spread --env-option N=2"
SMALL = f"{shlex.join(as_flags(PPO))} {SPREAD}"
ENV = jaxrl.make("simple_spread", N=2)


def test_help_imports_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "jaxrl", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "train" in done.stdout and "jaxrl.cli.main" in done.stderr
    assert not re.search(r"\| +(jax|numpy)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    "command",
    ["train ppo", "sweep maddpg", "resume", "evaluate", "export", "report", "render", "bench"],
)
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert f"usage: jaxrl {command}" in capsys.readouterr().out


def test_train_and_then_everything_else(jaxrl_):
    out = jaxrl_(f"train {SMALL} --steps 7.68e2 --shards 1")
    (run,) = Path("runs").iterdir()
    assert str(run) in out and "steps a second" in out
    policy = jaxrl.load_policy(run)
    assert_same(policy, fit(env=ENV).policy)
    score = f"Mean return per agent: {np.mean(jaxrl.evaluate(policy, ENV, 0).returns.tolist()):.2f}"
    assert score in out and score in jaxrl_(f"evaluate {run}/policy")
    cut = jaxrl_(f"evaluate {run} --max-steps 5")
    assert "of which 100 were cut short at 5 steps" in cut
    whole = jaxrl_(f"evaluate {run} --env-option max_cycles=5")
    assert whole.removesuffix(".\n") in cut and "cut" not in whole
    assert "at most 50,000,000" in jaxrl_(f"evaluate {run} --episodes 1e11", 1)
    assert "at most 1,000" in jaxrl_(f"render {run} --episodes 1e11", 1)
    assert "The policy is for" in jaxrl_(f"evaluate {run} --env gymnasium:Pendulum-v1", 1)
    assert "already holds a run" in jaxrl_(f"train {SMALL} --out {run}", 1)
    assert "recomputed" in jaxrl_(f"resume {run} --steps 1_024")
    assert jaxrl.load_run(run).steps == 1024
    for command, file in [("export", "policy.jaxexport"), ("report", "report.html")]:
        assert file in jaxrl_(f"{command} {run}") and (run / file).stat().st_size


@needs_registry
def test_a_team_is_scored_per_agent_and_on_the_real_environment(jaxrl_):
    options = "--env-option N=2 --env-option continuous_actions=true"
    line = f"{shlex.join(as_flags(MADDPG))} --env simple_spread {options} --steps 192 --out a"
    assert "Mean return per agent: -" in jaxrl_(f"train {line} --episodes 2")
    real = f"evaluate a --env pettingzoo:mpe2.simple_spread_v4 {options} --episodes 2"
    assert "Mean return per agent: -" in jaxrl_(real)
    jaxrl_("render a --episodes 1 --max-steps 2")
    assert Path("a/episodes.gif").read_bytes().startswith(b"GIF")


def test_flags_override_tuned_settings_and_those_are_printed(jaxrl_, monkeypatch):
    tuned = Tuned({"lam": 0.125, "gamma": 0.25}, {"local_ratio": 0.75}, 777)
    monkeypatch.setitem(_TUNED["ppo"], "simple_spread", tuned)
    seen = []

    def stand_in(agent, env, key, steps, **_):
        seen.append((agent.lam, agent.gamma, env.local_ratio, steps))
        raise KeyboardInterrupt

    monkeypatch.setattr(jaxrl, "fit", stand_in)
    out = jaxrl_("train ppo --env simple_spread --gamma 0.5", 130)
    assert "--lam 0.125 --env-option local_ratio=0.75 --steps 777\n" in out and "--gamma" not in out
    assert "Tuned" not in jaxrl_("train ppo --env simple_spread --no-tuned", 130)
    bare = jaxrl.PPO()
    assert seen == [(0.125, 0.5, 0.75, 777), (bare.lam, bare.gamma, 0.5, Tuned().steps)]
    wide = jaxrl_("train ppo --env simple_spread --wide --minibatches 2", 130)
    assert "--lam 0.125 --gamma 0.25 --num-envs 2048 --rollout-steps 32 --env-option" in wide


@pytest.mark.filterwarnings("ignore:invalid value")
def test_divergence_is_an_error(jaxrl_):
    env = "--env gymnasium:Pendulum-v1 --env-option g=nan"
    out = jaxrl_(f"train {shlex.join(as_flags(PPO))} {env} --out a", 1)
    assert "jaxrl: Training diverged. The first NaN or infinity was in the observation" in out
    assert json.loads(Path("a/config.json").read_text())["divergence"]["iteration"] == 0


def test_a_policy_that_loops_is_cut_soon_with_progress(jaxrl_, monkeypatch):
    monkeypatch.setattr(waves, "LONGEST", 3000)
    line = f"{shlex.join(as_flags(PPO))} --env gymnasium:CliffWalking-v1 --steps 128 --out a"
    for out in jaxrl_(f"train {line} --episodes 3"), jaxrl_("evaluate a --episodes 3"):
        assert "Evaluating: 0/3 episodes" in out
        assert "of which 3 were cut short at 1,000 steps" in out


def test_a_run_that_learns_nothing_is_told_so_by_train_and_by_report(jaxrl_):
    out = jaxrl_(f"train {SMALL} --actor-lr 0 --steps 4096 --shards 1 --out a")
    (evidence,) = re.findall(r"The return did not improve: .* a random policy -[\d.]+", out)
    assert "raise actor_lr" in out
    jaxrl_("report a")
    assert evidence in Path("a/report.html").read_text()


def test_a_sweep_stores_each_members_rows_and_policy(jaxrl_):
    small = SMALL.replace("--actor-lr=0.01 ", "")
    out = jaxrl_(f"sweep {small} --steps 256 --seeds 2 --grid actor_lr=0.01,0.02,inf --out s")
    assert "6 runs, 1,536 steps" in out
    grid = {"actor_lr": [0.01, 0.02, np.inf]}
    runs = jaxrl.sweep(PPO, ENV, 0, steps=256, seeds=2, grid=grid)
    assert str(runs.summary()) in out
    history = jaxrl.read_history("s")
    assert history.axes == {"actor_lr": [0.01, 0.02, "inf"], "seed": [0, 1]}
    assert history.config["diverged"] == [[False, False], [False, False], [True, True]]
    for name, x in runs.metrics.items():
        np.testing.assert_array_equal(history.metrics[name].astype(x.dtype), x, strict=True)
    member = "s/policies/actor_lr=0.02,seed=1"
    assert len(os.listdir("s/policies")) == 4
    assert_same(jaxrl.load_policy(member), runs.select(actor_lr=0.02, seed=1).policy)
    assert "Mean return" in jaxrl_(f"evaluate {member}")
    assert "holds a sweep" in jaxrl_("evaluate s", 1) and str(runs.summary()) in jaxrl_("resume s")


def test_bench_prints_a_table(jaxrl_):
    assert re.search(r"\d\.\d\d", jaxrl_("bench gae --steps 4 --envs 2"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train ppo --env gymnasium:CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("train ppo --env simple_spread --gamma 1.5", "gamma must be in [0, 1]"),
        ("train ppo --env simple_spread --gamma 0,9", "gamma must be a number; got '0,9'"),
        ("train ppo --env simple_spread --minibatches 7", "does not divide"),
        ("train ppo --env simple_spread --num-envs 1e10", "GiB"),
        ("train ppo --env simple_spread --steps many", "steps must be a whole number"),
        ("train ppo --env simple_spread --seed -1", "seed must be"),
        ("train ppo --env simple_spread --shards 0", "--shards must be"),
        ("train ppo --env simple_spread --episodes 1e11", "--episodes must be at most"),
        ("train ppo --env simple_spread --episodes -1", "--episodes must be"),
        ("train ppo --env simple_spread --env-option max_cycls=1", "Did you mean 'max_cycles'"),
        ("train ppo --env simple_spread --processes 2", "Give all of"),
        ("sweep ppo --env simple_spread --grid lambda=1", "Did you mean 'lam'"),
        ("sweep ppo --env simple_spread --grid lam=0,2", "lam must be in"),
        ("sweep ppo --env simple_spread --grid lam=0,1 --lam 1", "would do nothing"),
        ("resume nowhere", "holds no run"),
        ("evaluate nowhere", "holds no policy"),
        ("report nowhere", "holds no run"),
    ],
)
def test_bad_input_gets_a_sentence_and_leaves_nothing(jaxrl_, line, message):
    last = jaxrl_(line, 1).splitlines()[-1]
    assert last.startswith("jaxrl: ") and message in last
    assert not os.listdir()


def test_distributed_leaves_the_cluster_to_jax(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: calls.append((a, k)))
    parser = argparse.ArgumentParser()
    runtime.add_cluster_flags(parser)
    runtime.start(parser.parse_args([]), "simple_spread")
    runtime.start(parser.parse_args(["--distributed"]), "simple_spread")
    assert calls == [((), {})]
