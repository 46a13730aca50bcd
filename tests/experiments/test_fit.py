import json
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from tests.experiments.runs import BATCH, ENV, PPO, assert_same, fit, snapshot, timeless
from tests.probes import small_ppo


class Fuse(jaxrl.Config):
    """Its reward is NaN from step `length` on."""

    length: float = 20.0
    spec = jaxrl.EnvSpec(jaxrl.Box(-1, 1, (1,)), jaxrl.Discrete(2))

    def reset(self, key):
        return 0, jnp.zeros(1)

    def step(self, key, time, action):
        reward = jnp.where(time >= self.length, jnp.nan, action)
        return time + 1, jaxrl.TimeStep(jnp.zeros(1), reward, False)


@pytest.fixture
def compilations():
    seen = []

    def listen(event, *_, **__):
        seen.extend([event] if event.endswith("backend_compile_duration") else [])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def test_fit_is_train_with_a_folder(tmp_path):
    rows = []
    run = fit(tmp_path / "a", on_metrics=rows.append)
    whole = jaxrl.train(PPO, ENV, 0, steps=6 * BATCH)
    assert run.steps == whole.steps
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-2, atol=1e-3),
        (run.policy, run.metrics),
        (whole.policy, whole.metrics),
    )
    assert_same(jaxrl.load_run(tmp_path / "a"), run)
    assert_same(jaxrl.load_policy(tmp_path / "a"), run.policy)
    history = jaxrl.read_history(tmp_path / "a")
    assert history.config["env"] == {"name": "simple_spread", "options": vars(ENV)}
    assert history.config["agent"]["lam"] == PPO.lam and history.config["divergence"] is None
    assert history.metrics["steps"].tolist() == [BATCH * n for n in range(1, 7)]
    for name, column in history.metrics.items():
        wanted = run.metrics.get(name, column)
        np.testing.assert_array_equal(column.astype(wanted.dtype), wanted)
        np.testing.assert_array_equal([row[name] for row in rows], wanted)


def test_chunks_change_neither_the_result_nor_the_program(tmp_path, compilations):
    single = fit(tmp_path / "a", 12, checkpoint_every=0)
    compilations.clear()
    assert_same(fit(tmp_path / "b", 12), single)
    assert timeless(tmp_path / "a") == timeless(tmp_path / "b")
    assert sorted(os.listdir(tmp_path / "a/checkpoints")) == ["11", "12"]
    assert os.listdir(tmp_path / "b/checkpoints") == ["12"]
    fit(None, 40, PPO.replace(actor_lr=0.5))
    assert not compilations


def test_progress_gives_the_return_and_the_speed(capsys):
    jaxrl.fit(PPO, ENV, 0, steps=6 * BATCH - 1)
    out, err = capsys.readouterr()
    assert "768/768 steps, return " in err and "0:00:00 left" in err and "\x1b" not in err
    assert "Trained 768 steps" in out and "to compile" in out and "steps a second" in out


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    message = r"reward at iteration 2\. The checkpoint at 256 steps is kept"
    with pytest.raises(jaxrl.DivergenceError, match=message) as caught:
        fit(tmp_path, env=Fuse(), checkpoint_every=0)
    assert caught.value.run.diverged and caught.value.run.steps == 3 * BATCH
    history = jaxrl.read_history(tmp_path)
    assert len(history.metrics["loss"]) == 3
    assert history.config["divergence"].items() >= {("quantity", "reward"), ("iteration", 2)}
    good = jaxrl.load_run(tmp_path, env=Fuse())
    assert good.steps == 2 * BATCH and not good.diverged
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(jaxrl.load_policy(tmp_path)))
    with pytest.raises(jaxrl.DivergenceError, match=r"iteration 2\.$"):
        fit(env=Fuse(), iterations=1000)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 0}, "steps must be"),
        ({"key": "seven"}, "key must be"),
        ({"agent": jaxrl.PPO}, "agent must be an instance"),
        ({"agent": small_ppo(initial_std=3.21)}, "would do nothing"),
        ({"agent": small_ppo(num_envs=2**30, rollout_steps=2**10)}, "GiB"),
        ({"env": "simple_spread"}, "env must come from"),
        ({"mesh": 1000}, "1000 devices"),
        ({"checkpoint_every": -1}, "checkpoint_every must be"),
        ({"checkpoint_every": "often"}, "checkpoint_every must be"),
        ({"on_metrics": []}, "on_metrics must be a function"),
        ({"out": "gs://bucket/a"}, "local path"),
        ({"out": None, "tensorboard": True}, "need a folder"),
    ],
)
def test_a_refusal_compiles_nothing_and_leaves_nothing(tmp_path, compilations, change, message):
    given = {"agent": PPO, "env": ENV, "key": jax.random.key(0), "steps": 1}
    compilations.clear()
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.fit(**given | {"out": tmp_path / "runs/a"} | change)
    assert not compilations and not os.listdir(tmp_path)


def test_an_error_in_tracing_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        fit(tmp_path / "runs/a", agent=PPO.replace(loss=lambda *_: 1 / 0))
    assert not os.listdir(tmp_path)


def test_a_folder_in_use_is_refused_and_unchanged(tmp_path):
    def intrude(_):
        for second in (lambda: fit(tmp_path / "a"), lambda: jaxrl.resume(tmp_path / "a")):
            with pytest.raises(jaxrl.StorageError, match="Another process"):
                second()

    fit(tmp_path / "a", 1, on_metrics=intrude)
    (tmp_path / "b").mkdir()
    (tmp_path / "b/config.json").write_text(json.dumps({"mine": 1}))
    before = snapshot(tmp_path)
    for out, message in [
        ("a", "already holds a run.*jaxrl resume"),
        ("b", "holds other files"),
        (".", "holds other files"),
        ("b/config.json", "is a file"),
        ("b/config.json/c", "Could not write"),
    ]:
        with pytest.raises(jaxrl.JaxrlError, match=message):
            fit(tmp_path / out)
    assert snapshot(tmp_path) == before and os.listdir(tmp_path / "b") == ["config.json"]


def test_tensorboard_gets_each_finite_number(tmp_path):
    from tensorboardX.proto.event_pb2 import Event

    run = fit(tmp_path, tensorboard=True)
    (file,) = (tmp_path / "tensorboard").iterdir()
    data, found = file.read_bytes(), {}
    while data:  # a record is its length, a checksum, an event and a checksum
        size = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        for value in event.summary.value:
            found.setdefault(value.tag, {})[event.step] = value.simple_value
    assert found["loss"] == {BATCH * (i + 1): x for i, x in enumerate(run.metrics["loss"])}
    assert len(found["episode_return"]) == np.count_nonzero(run.metrics["episodes"])
