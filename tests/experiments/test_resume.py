import errno
import json
import os
import shutil

import flax.struct
import gymnasium
import jax
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl.storage import blocks, bundle
from tests.experiments import runs
from tests.experiments.runs import BATCH, MADDPG, PPO, assert_same, fit, snapshot, stopping_after
from tests.probes import small_ppo


def resume(path, **more):
    return jaxrl.resume(path, progress=False, **more)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    assert fit(folder / "stopped", **stopping_after(3)).steps == 3 * BATCH
    return folder, fit(folder / "whole")


@pytest.fixture
def stopped(made, tmp_path):
    """Half of a run of six iterations, with checkpoints 2 and 3."""
    return shutil.copytree(made[0] / "stopped", tmp_path / "run")


def damage(checkpoint):
    next(checkpoint.glob("arrays-*")).unlink()


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def never_saved(run):
    for place in [*run.glob("checkpoints/*"), run / "policy"]:
        shutil.rmtree(place)


def never_saved_by_format_1(run):
    never_saved(run)
    (run / "checkpoints").rmdir()
    edit(run / "config.json", format=1)


def half_saved(run):
    (run / "checkpoints/3/manifest.json").unlink()
    with (run / "metrics.csv").open("a") as file:
        file.write("3,512,0.")


@pytest.mark.parametrize(
    "mishap",
    [
        lambda run: None,
        half_saved,
        never_saved,
        never_saved_by_format_1,
        lambda run: (run / "metrics.csv").unlink(),
        lambda run: shutil.rmtree(run / "policy"),
        lambda run: (run / "policy/manifest.json").write_text(""),
        lambda run: (run / "policy/manifest.json").write_text('{"kind": "pol'),
    ],
)
def test_a_resumed_run_equals_a_whole_one(made, stopped, mishap):
    mishap(stopped)
    for _ in range(2):  # the second finds nothing left to do
        assert_same(resume(stopped), made[1])
        assert runs.timeless(stopped) == runs.timeless(made[0] / "whole")
        assert_same(jaxrl.load_policy(stopped), made[1].policy)
    assert (np.diff(jaxrl.read_history(stopped).metrics["seconds"]) >= 0).all()


@pytest.mark.parametrize(("replay", "mesh"), [("device", 1), ("device", 2), ("host", 1)])
def test_maddpg_keeps_its_replay(tmp_path, monkeypatch, replay, mesh):
    if mesh > jax.device_count():
        pytest.skip("it needs two devices")
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4096)  # less than the replay's observations
    work = {"agent": MADDPG.replace(replay=replay), "env": runs.spread(), "mesh": mesh}
    fit(tmp_path, **work, **stopping_after(3))
    assert_same(resume(tmp_path), fit(**work))


@pytest.mark.skipif(jax.device_count() < 2, reason="needs two devices")
def test_a_run_keeps_its_shards(tmp_path):
    fit(tmp_path, mesh=2, **stopping_after(3))
    assert jaxrl.read_history(tmp_path).config["shards"] == 2
    with pytest.raises(jaxrl.InputError, match="has 2 shards"):
        resume(tmp_path, mesh=1)
    whole = fit(mesh=2)
    assert_same(resume(tmp_path), whole)
    assert_same(jaxrl.load_run(tmp_path), whole)


def test_a_host_environment_goes_on_with_new_episodes(tmp_path):
    def env():
        return jaxrl.envs.from_gymnasium(lambda: gymnasium.make("CartPole-v1"))

    first = fit(tmp_path, env=env(), **stopping_after(3))
    with pytest.raises(jaxrl.InputError, match=r"env has code of your own.*env=\.\.\."):
        resume(tmp_path)
    run = resume(tmp_path, env=env())
    assert run.steps == 6 * BATCH
    assert_same(jax.tree.map(lambda x: x[:3], run.metrics), first.metrics)
    assert not run.metrics["episode_length"][3] > PPO.rollout_steps


def test_a_new_total_stretches_the_schedule_and_says_so(stopped, caplog):
    before = snapshot(stopped)
    with pytest.raises(jaxrl.InputError, match="at least the 384"):
        resume(stopped, steps=BATCH)
    assert snapshot(stopped) == before
    resume(stopped, steps=11 * BATCH, stop=lambda: True)
    assert "now 1,408 steps, not 768" in caplog.text and "recomputed" in caplog.text
    rates = resume(stopped).metrics["actor_lr"]
    wanted = PPO.actor_lr * np.linspace(1, PPO.anneal_to, 11)
    np.testing.assert_allclose(rates[3:], wanted[3:], rtol=1e-5)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(made, stopped, caplog):
    damage(stopped / "checkpoints/3")
    assert jaxrl.load_run(stopped).steps == 2 * BATCH
    assert_same(resume(stopped), made[1])
    assert "3 is damaged" in caplog.text and "Using the one before" in caplog.text
    assert len(list(stopped.glob("checkpoints/damaged-3-*/manifest.json"))) == 1


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (lambda run: [*map(damage, run.glob("checkpoints/*"))], "No checkpoint is intact"),
        (lambda run: shutil.rmtree(run / "checkpoints"), "has results but no checkpoint"),
        (lambda run: edit(run / "checkpoints/3/manifest.json", format=99), "format 99"),
        (lambda run: edit(run / "config.json", format=99), "format 99"),
        (lambda run: (run / "config.json").write_text("{"), "config.json is damaged"),
        (lambda run: (run / "config.json").unlink(), "holds no run"),
        (
            lambda run: edit(run / "config.json", env={"name": "simple_spread", "options": {}}),
            r"another agent or environment.*saved as float32\[.*\] but should be float32\[",
        ),
    ],
)
def test_what_cannot_be_resumed_is_left_as_it_is(stopped, mishap, message):
    mishap(stopped)
    before = snapshot(stopped)
    with pytest.raises(jaxrl.JaxrlError, match=message):
        resume(stopped)
    assert snapshot(stopped) == before


@pytest.mark.parametrize("left_behind", [["checkpoints"], ["checkpoints", "policy"]])
@pytest.mark.parametrize("steps", [None, 10**6])
@pytest.mark.parametrize("format", [1, 2])
def test_a_run_copied_without_checkpoints_is_refused(made, tmp_path, left_behind, steps, format):
    ignore = shutil.ignore_patterns(*left_behind)
    run = shutil.copytree(made[0] / "whole", tmp_path / "run", ignore=ignore)
    edit(run / "config.json", format=format)
    before = snapshot(run)
    with pytest.raises(jaxrl.InputError, match="has results but no checkpoint"):
        resume(run, steps=steps)
    assert snapshot(run) == before


def test_a_run_killed_before_its_first_checkpoint_starts_again(made, tmp_path):
    def copy(_):
        shutil.copytree(tmp_path / "a", tmp_path / "killed", dirs_exist_ok=True)

    fit(tmp_path / "a", on_metrics=copy)
    assert (tmp_path / "killed/metrics.csv").exists() and not any(tmp_path.glob("killed/*/*"))
    assert_same(resume(tmp_path / "killed"), made[1])


def test_a_full_disk_stops_the_run_and_it_can_go_on(made, stopped, monkeypatch):
    def full(place, _):
        place.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(bundle, "_write", full)
        with pytest.raises(jaxrl.StorageError, match="No space left"):
            resume(stopped)
    assert jaxrl.load_run(stopped).steps == 3 * BATCH
    assert_same(resume(stopped), made[1])


def test_an_agent_with_code_and_a_policy_of_its_own_is_passed_again(tmp_path, caplog):
    class Wrapped(flax.struct.PyTreeNode):
        inner: jaxrl.Policy

    class Mine(jaxrl.PPO):
        def policy(self, state):
            return Wrapped(state.actor.model)

    agent = small_ppo(Mine, actor_hidden=..., actor_torso=runs.Own())
    fit(tmp_path, agent=agent, **stopping_after(2))
    assert caplog.text.count("not a jaxrl.Policy") == 1
    with pytest.raises(jaxrl.InputError, match=r"code of your own \(Mine\).*agent=\.\.\."):
        resume(tmp_path)
    with pytest.raises(jaxrl.InputError, match=r"agent.lam was 0.9 and is 0.5"):
        resume(tmp_path, agent=agent.replace(lam=0.5))
    assert_same(resume(tmp_path, agent=agent), fit(agent=agent))


def test_a_class_supplies_the_code_among_its_defaults(tmp_path):
    class Mine(jaxrl.PPO):
        actor_torso = runs.Own()
        actor_lr = optax.linear_schedule(0.1, 0, 10)

    agent = small_ppo(Mine, actor_hidden=..., actor_lr=...)
    fit(tmp_path, agent=agent, **stopping_after(2))
    assert_same(resume(tmp_path, agent=Mine), fit(agent=agent))
