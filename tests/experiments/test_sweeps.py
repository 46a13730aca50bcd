"""A sweep that fails or is stopped keeps its finished runs, and can be resumed."""

import json
import shutil

import numpy as np
import pytest

import jaxrl
from jaxrl.cli.main import main
from jaxrl.experiments import chunks
from tests.experiments.runs import BATCH, MADDPG, PPO, assert_same, snapshot, spread
from tests.training.test_driver import HostTarget
from tests.training.toys import Climber, Target

TOY = {"agent": Climber(), "env": Target()}


def limit(monkeypatch, batches, error=AssertionError):
    """Let only so many batches train."""
    left = [None] * batches

    run = chunks.run

    def limited(*args):
        if not left:
            raise error
        left.pop()
        return run(*args)

    monkeypatch.setattr(chunks, "run", limited)


def stopped(out, batches, error=KeyboardInterrupt, **arguments):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(error):
        limit(patch, batches, error)
        jaxrl.fit_sweep(key=0, out=out, **arguments)


def assert_same_folders(got, wanted):
    assert (got / "metrics.csv").read_text() == (wanted / "metrics.csv").read_text()
    first, second = (json.loads((folder / "config.json").read_text()) for folder in (got, wanted))
    assert np.shape(first.pop("seconds")) == np.shape(second.pop("seconds"))
    assert first == second
    got, wanted = (
        {
            path.relative_to(folder): json.loads(path.read_text())["checksum"]
            for path in folder.rglob("manifest.json")
        }
        for folder in (got, wanted)
    )
    assert got == wanted


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("on_host", [False, True])
def test_three_runs_of_four_are_kept_and_the_last_is_trained(tmp_path, monkeypatch, error, on_host):
    work = TOY | ({"env": jaxrl.envs.from_gymnasium(HostTarget)} if on_host else {})
    sizes = {"steps": 96, "seeds": 2, "grid": {"lr": [np.inf, 0.1]}, "max_parallel": 1}
    whole = jaxrl.fit_sweep(key=0, out=tmp_path / "whole", **work, **sizes)
    stopped(tmp_path / "a", 3, error, **work, **sizes)
    history = jaxrl.read_history(tmp_path / "a")
    assert history.config["diverged"] == [[True, True], [False, False]]
    kept, lacking = history.metrics["slope"][1].astype(np.float32)
    assert kept.tolist() == whole.metrics["slope"][1, 0].tolist() and np.isnan(lacking).all()
    limit(monkeypatch, 1)
    for _ in range(2):  # the second finds nothing left to do
        resumed = jaxrl.resume(tmp_path / "a", **work)
        assert resumed.axes == whole.axes
        assert_same((resumed.metrics, resumed.diverged), (whole.metrics, whole.diverged))
        assert_same(resumed.select(lr=0.1, seed=0), whole.select(lr=0.1, seed=0))
        assert_same_folders(tmp_path / "a", tmp_path / "whole")


def test_the_command_finishes_a_sweep_and_mends_a_damaged_run(tmp_path, capsys):
    work = {"agent": PPO, "env": spread(), "steps": BATCH, "seeds": 2, "max_parallel": 2}
    work["grid"] = {"lam": [0.0, 0.5, 1.0]}
    whole = jaxrl.fit_sweep(key=0, out=tmp_path / "whole", **work)
    stopped(out := tmp_path / "RL [2027]", 2, **work)
    kept = jaxrl.load_policy(out / "policies/lam=0.5,seed=1")
    assert_same(kept, whole.select(lam=0.5, seed=1).policy)
    assert "lam=0.5" in jaxrl.report(out).read_text()
    (out / "checkpoints/lam=0.0,seed=1/manifest.json").write_text("")
    assert main(["resume", str(out)]) == 0
    assert str(whole.summary()) in capsys.readouterr().out
    assert_same_folders(out, tmp_path / "whole")


def test_code_in_the_grid_is_passed_again(tmp_path):
    class Scaled(Climber):
        scale: object = jaxrl.code(None, "")

    work, grid = TOY | {"agent": Scaled()}, {"scale": [np.sin, np.cos]}
    stopped(tmp_path, 1, **work, steps=32, seeds=1, grid=grid)
    with pytest.raises(jaxrl.InputError, match=r"grid has code of your own.*grid=\.\.\."):
        jaxrl.resume(tmp_path, **work)
    with pytest.raises(jaxrl.InputError, match="grid must be the one that began"):
        jaxrl.resume(tmp_path, **work, grid={"scale": [np.cos, np.sin]})
    assert jaxrl.resume(tmp_path, **work, grid=grid).diverged.shape == (2, 1)


def test_what_would_lose_a_sweeps_results_is_refused(tmp_path):
    jaxrl.fit_sweep(key=0, out=tmp_path, **TOY, steps=96, seeds=1)
    with pytest.raises(jaxrl.InputError, match="holds a sweep, which takes no steps"):
        jaxrl.resume(tmp_path, **TOY, steps=960)
    shutil.rmtree(tmp_path / "checkpoints")
    before = snapshot(tmp_path)
    with pytest.raises(jaxrl.InputError, match="has no checkpoints"):
        jaxrl.resume(tmp_path, **TOY)
    with pytest.raises(jaxrl.InputError, match="already holds"):
        jaxrl.fit_sweep(key=0, out=tmp_path, **TOY, steps=96, seeds=1)
    assert snapshot(tmp_path) == before


def test_sorting_the_keys_of_its_config_does_not_transpose_a_sweep(tmp_path, monkeypatch):
    grid = {"noise": [0.5, 1.0], "lr": [0.1, np.inf]}
    whole = jaxrl.fit_sweep(key=0, out=tmp_path, **TOY, steps=96, seeds=1, grid=grid)
    before, path = jaxrl.read_history(tmp_path), tmp_path / "config.json"
    path.write_text(json.dumps(before.config, sort_keys=True))
    after = jaxrl.read_history(tmp_path)
    assert list(after.axes) == ["noise", "lr", "seed"]
    assert_same(after.metrics, before.metrics)
    limit(monkeypatch, 0)
    assert_same(jaxrl.resume(tmp_path, **TOY).metrics, whole.metrics)


def test_a_sweep_of_format_1_is_said_to_be_too_old(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"kind": "sweep", "format": 1}))
    with pytest.raises(jaxrl.InputError, match=r"from jaxrl 0\.1"):
        jaxrl.resume(tmp_path)


@pytest.mark.parametrize("agent", [PPO, MADDPG], ids=["PPO", "MADDPG"])
def test_a_sweep_stopped_inside_a_batch_goes_on_from_there(tmp_path, agent, capsys):
    steps = 6 * agent.num_envs * agent.rollout_steps
    work = {"steps": steps, "seeds": 2, "grid": {"actor_lr": [0.01, 0.02]}, "max_parallel": 2}
    work |= {"agent": agent, "env": spread(), "key": 0, "checkpoint_every": 0}
    whole, answers = jaxrl.fit_sweep(out=tmp_path / "whole", **work), iter([0] * 9 + [1])
    part = jaxrl.fit_sweep(out=tmp_path / "a", stop=lambda: next(answers), progress=False, **work)
    assert whole.finished and not part.finished
    assert np.isfinite(part.metrics["steps"]).sum(-1).tolist() == [[6, 6], [3, 3]]
    capsys.readouterr()
    resumed = jaxrl.resume(tmp_path / "a")
    assert f"Trained {steps:,} steps" in capsys.readouterr().out  # half of each of two runs
    assert_same(resumed.metrics, whole.metrics)
    assert_same_folders(tmp_path / "a", tmp_path / "whole")
