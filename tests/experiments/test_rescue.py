"""An error or Ctrl-C inside `fit` keeps the last whole iteration."""

import itertools
import signal

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.experiments import chunks
from jaxrl.training import driver
from jaxrl.training.host import replay as host_replay
from tests.experiments.runs import MADDPG, assert_same, fit, spread
from tests.training.test_driver import HostTarget
from tests.training.toys import Climber, Target

BATCH = 32


@pytest.fixture(autouse=True)
def _chunks_of_one_then_three(monkeypatch):
    monkeypatch.setattr(chunks, "_next_length", lambda *_: 3)


def failing(function, call, fail):
    """`function`, but with `fail()` straight after its `call`th call."""
    calls = itertools.count(1)

    def wrapped(*args, **kwargs):
        result = function(*args, **kwargs)
        if next(calls) == call:
            fail()
        return result

    return wrapped


def divide():
    raise ZeroDivisionError


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


FAILURES = pytest.mark.parametrize(
    ("fail", "error"), [(divide, ZeroDivisionError), (ctrl_c, KeyboardInterrupt)]
)


def assert_kept(folder, iterations, work):
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    kept = jaxrl.load_run(folder, **work)
    assert kept.steps == iterations * BATCH and len(kept.metrics["episodes"]) == iterations
    assert jaxrl.read_history(folder).metrics["iteration"].tolist() == list(range(iterations))
    return kept


def assert_resumes(folder, work):
    assert_same(jaxrl.resume(folder, progress=False, **work), fit(**work))


@FAILURES
@pytest.mark.parametrize("watcher", ["on_metrics", "stop"])
def test_in_a_watcher(tmp_path, fail, error, watcher):
    work = {"agent": Climber(), "env": Target()}
    with pytest.raises(error):
        fit(tmp_path, **work, **{watcher: failing(lambda *_: None, 2, fail)})
    assert_kept(tmp_path, 4, work)
    assert_resumes(tmp_path, work)


@pytest.mark.parametrize(
    ("fail", "error", "kept"), [(divide, ZeroDivisionError, 1), (ctrl_c, KeyboardInterrupt, 4)]
)
def test_after_a_chunk_has_consumed_the_state(tmp_path, monkeypatch, fail, error, kept):
    work = {"agent": Climber(), "env": Target()}
    monkeypatch.setattr(driver, "_chunk", failing(driver._chunk, 2, fail))
    with pytest.raises(error):
        fit(tmp_path, **work)
    assert_kept(tmp_path, kept, work)
    assert_resumes(tmp_path, work)


def test_in_a_device_environments_callback(tmp_path):
    look = failing(lambda: None, 4 * 2 + 1, divide)

    class Calling(Target):
        def step(self, key, time, action):
            jax.debug.callback(look)
            return super().step(key, time, action)

    work = {"agent": Climber(), "env": Calling()}
    with pytest.raises(Exception, match="ZeroDivisionError"):
        fit(tmp_path, **work)
    assert_kept(tmp_path, 1, work)
    assert_resumes(tmp_path, work)


@FAILURES
def test_in_a_host_environment(tmp_path, monkeypatch, fail, error):
    work = {"agent": Climber(), "env": jaxrl.envs.from_gymnasium(HostTarget)}
    monkeypatch.setattr(HostTarget, "step", failing(HostTarget.step, 3 * BATCH + 9, fail))
    with pytest.raises(error):
        fit(tmp_path, **work)
    kept, whole = assert_kept(tmp_path, 3, work), fit(**work)
    np.testing.assert_array_equal(kept.metrics["slope"], whole.metrics["slope"][:3])
    assert jaxrl.resume(tmp_path, progress=False, **work).steps == whole.steps


@pytest.mark.parametrize(
    ("fail", "error", "kept"), [(divide, ZeroDivisionError, 4), (ctrl_c, KeyboardInterrupt, 5)]
)
def test_after_a_full_host_replay_was_written_to(tmp_path, monkeypatch, fail, error, kept):
    work = {"agent": MADDPG.replace(replay="host"), "env": spread()}
    monkeypatch.setattr(host_replay, "learn", failing(host_replay.learn, 5, fail))
    with pytest.raises(error):
        fit(tmp_path, **work)
    assert_same(jaxrl.load_policy(tmp_path), assert_kept(tmp_path, kept, work).policy)
    assert_resumes(tmp_path, work)
