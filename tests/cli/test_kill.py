"""Real processes, stopped by real signals.

The full check, with 20 kills for each agent:
    JAXRL_TEST_KILLS=20 XLA_FLAGS= pytest tests/cli/test_kill.py -k killed
"""

import os
import random
import signal
import socket
import time

import jax
import pytest

import jaxrl
from jaxrl.cli.main import main
from tests.experiments.runs import MADDPG, PPO, as_flags, assert_same, launched, timeless

KILLS = int(os.environ.get("JAXRL_TEST_KILLS", 2))
ENVS = {
    PPO: "--env simple_spread --env-option N=2",
    MADDPG: "--env simple_spread --env-option N=2 --env-option continuous_actions=true",
}
pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the bits are a CPU's")


def training(agent, iterations):
    steps = iterations * agent.num_envs * agent.rollout_steps
    return ["train", *as_flags(agent), *ENVS[agent].split(), f"--steps={steps}", "--episodes=0"]


def wait(process, condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def saving(run):
    return any(not (place / "manifest.json").exists() for place in run.glob("checkpoints/*"))


def last_saved(run):
    return max((int(m.parent.name) for m in run.glob("checkpoints/*/manifest.json")), default=0)


def kill_somewhere(process, run, turn, rng):
    """Before the first checkpoint, inside a save, anywhere in training, or while resuming."""
    if turn == 0:
        wait(process, (run / "config.json").exists)
    elif turn % 4 == 3:
        written = (run / "config.json").stat().st_mtime_ns
        wait(process, lambda: (run / "config.json").stat().st_mtime_ns != written)
    else:
        target = last_saved(run) + rng.randint(1, 2)
        wait(process, lambda: last_saved(run) >= target)
        if turn % 4 == 1:
            wait(process, lambda: saving(run))
    time.sleep(rng.uniform(0, 0.02 if turn % 2 else 0.2))
    process.kill()
    assert process.wait() == -signal.SIGKILL


@pytest.mark.parametrize("agent", [PPO, MADDPG], ids=["PPO", "MADDPG"])
def test_a_killed_run_ends_as_an_unbroken_one(tmp_path, agent):
    whole, run, rng = tmp_path / "whole", tmp_path / "killed", random.Random(0)
    words = training(agent, 4 * KILLS + 6)
    assert main([*words, f"--out={whole}"]) == 0
    for turn in range(KILLS):
        first = [*words, "--checkpoint-every=0", "--out", run]
        with launched(*(["resume", run] if turn else first)) as process:
            kill_somewhere(process, run, turn, rng)
    assert 0 < last_saved(run) < last_saved(whole)
    assert main(["resume", str(run), "--episodes=0"]) == 0
    assert timeless(run) == timeless(whole)
    assert_same(jaxrl.load_policy(run), jaxrl.load_policy(whole))
    assert_same(jaxrl.load_run(run).state, jaxrl.load_run(whole).state)


def test_a_killed_sweep_ends_as_an_unbroken_one(tmp_path):
    whole, out = tmp_path / "whole", tmp_path / "killed"
    words = ["sweep", *training(MADDPG, 60)[1:-1], "--seeds=2", "--checkpoint-every=0"]
    assert main([*words, f"--out={whole}"]) == 0
    with launched(*words, "--out", out) as process:
        wait(process, lambda: any(out.glob("checkpoints/running*/checkpoints/[3-9]/manifest.json")))
    assert not jaxrl.read_history(out).config["finished"]
    assert main(["resume", str(out)]) == 0
    assert (out / "metrics.csv").read_text() == (whole / "metrics.csv").read_text()
    assert_same(*(jaxrl.load_policy(x / "policies/seed=1") for x in (out, whole)))


def assert_stopped(process, number, run):
    """It ended cleanly, with a checkpoint of every iteration that it ran."""
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 128 + number and "Traceback" not in output, output
    assert last_saved(run) == len(jaxrl.read_history(run).metrics["steps"])
    return output


def test_ctrl_c_saves_all_that_was_done(tmp_path, capsys):
    run, env = tmp_path / "run", os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    del env["JAX_COMPILATION_CACHE_DIR"]  # to see the command's own cache too
    with launched(*training(PPO, 10**6), "--out", run, env=env) as process:
        wait(process, (run / "metrics.csv").exists)
        assert main(["resume", str(run)]) == 1
        assert "Another process is training" in capsys.readouterr().err
        process.send_signal(signal.SIGINT)
        assert f"jaxrl resume {run}" in assert_stopped(process, signal.SIGINT, run)
    assert any(tmp_path.glob("cache/jaxrl/compiled/jit_*"))


@pytest.fixture
def cluster():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"


def test_sigterm_ends_a_distributed_sweep(tmp_path, cluster):
    out, env = tmp_path / "sweep", os.environ | {"no_proxy": "127.0.0.1"}
    sizes = "--env=simple_spread", "--steps=1e8", "--seeds=2", "--out", out
    words = "sweep", *as_flags(PPO), *sizes, *cluster, "--process-id"
    with launched(*words, 0, env=env) as first, launched(*words, 1, env=env) as second:
        wait(first, (out / "config.json").exists)
        for process in (first, second):
            process.send_signal(signal.SIGTERM)
        outputs = [process.communicate(timeout=300)[0] for process in (first, second)]
    assert [first.returncode, second.returncode] == [143, 143], outputs
    assert not jaxrl.read_history(out).config["finished"]


def test_sigterm_to_one_of_two_processes_stops_both(tmp_path, cluster):
    run, env = tmp_path / "run", os.environ | {"no_proxy": "127.0.0.1"}
    words = *training(PPO, 10**6), "--out", run, *cluster, "--process-id"
    with launched(*words, 0, env=env) as first, launched(*words, 1, env=env) as second:
        wait(first, (run / "metrics.csv").exists)
        second.send_signal(signal.SIGTERM)
        assert "jaxrl resume" in assert_stopped(first, signal.SIGTERM, run)
        assert "jaxrl resume" not in assert_stopped(second, signal.SIGTERM, run)
    assert jaxrl.read_history(run).config["shards"] == 2
