import contextlib
import os
import signal
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import jaxrl
from jaxrl.envs import from_gymnasium
from tests.envs.host import toys

ZEROS = np.zeros(3, np.int32)


def two_steps(env):
    with contextlib.closing(env.open(3)) as batch:
        batch.reset([0, 1, 2])
        batch.step(ZEROS)
        batch.step(ZEROS)
        return env.observation(batch.frame["obs"])[:, 0].tolist()


def ends(pid):
    """Whether the process is gone, or goes soon. In a container nobody may reap an orphan."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        for _ in range(300):
            if process.status() == psutil.STATUS_ZOMBIE or not psutil.wait_procs([process], 0.1)[1]:
                return True
        return False
    return True


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raises", r"(?s)worker 0 raised RuntimeError: the reactor overheated.*toys\.py"),
        ("exits", "worker 0 died with exit code 7"),
        ("is_killed", "worker 0 died from signal 9"),
    ],
)
def test_a_failing_worker_ends_the_run_with_its_cause(fault, message):
    env = from_gymnasium(partial(toys.Faulty, fault), workers=2)
    with pytest.raises(jaxrl.JaxrlError, match=message):
        jaxrl.train(jaxrl.PPO(num_envs=2, rollout_steps=4, minibatches=1), env, 0, steps=8)


def test_a_dead_workers_own_processes_end_too(tmp_path):
    env = from_gymnasium(partial(toys.Faulty, "leaves_a_simulator", tmp_path / "pid"), workers=1)
    with pytest.raises(jaxrl.JaxrlError, match="exit code 7"):
        two_steps(env)
    assert ends(int((tmp_path / "pid").read_text()))


def test_an_environment_can_end_its_own_processes(tmp_path):
    make = partial(toys.Faulty, "ends_its_simulators", tmp_path / "codes")
    two_steps(from_gymnasium(make, workers=1))
    assert (tmp_path / "codes").read_text() == f"{-signal.SIGTERM} {-signal.SIGTERM}"


def test_jax_in_a_worker_stays_off_the_gpu(tmp_path, monkeypatch):
    env = from_gymnasium(partial(toys.Faulty, "uses_jax", tmp_path / "platforms"), workers=1)
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    two_steps(env)
    assert (tmp_path / "platforms").read_text() == "cpu"


def test_a_worker_that_cannot_make_its_environments_says_why():
    parent = os.getpid()
    env = from_gymnasium(lambda: toys.Clock() if os.getpid() == parent else 1 / 0, workers=2)
    with pytest.raises(jaxrl.JaxrlError, match="ZeroDivisionError"):
        env.open(2)


def test_a_function_that_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(jaxrl.InputError, match="must be picklable"):
        from_gymnasium(lambda: lock and toys.Clock(), workers=1).open(1)


def test_workers_import_no_jax_and_may_print_an_id_registered_here(capfd, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Faulty-v0", toys.Faulty)
    monkeypatch.setitem(gymnasium.registry, "Faulty-v0", spec)
    assert two_steps(jaxrl.make("gymnasium:Faulty-v0", fault="chatters", workers=9)) == [2, 2, 2]
    assert capfd.readouterr().err.count("hello from a worker") == 3


def test_workers_leave_interrupts_to_their_parent():
    with contextlib.closing(from_gymnasium(toys.Clock, workers=1).open(3)) as batch:
        for stop in (signal.SIGINT, signal.SIGTERM):
            batch.processes[0].send_signal(stop)
        batch.reset([0, 1, 2])
        batch.step(ZEROS)
        assert batch.frame["reward"].tolist() == [1, 1, 1]


def test_an_unguarded_script_works_and_its_stuck_worker_dies_with_it(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import jaxrl, numpy\n"
        "from tests.envs.host import toys\n"
        "class Mine(toys.Faulty): pass\n"
        "batch = jaxrl.envs.from_gymnasium(lambda: Mine('hangs'), workers=1).open(1)\n"
        "batch.reset([0])\n"
        "while True: batch.step(numpy.zeros(1, int))\n"
    )
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    with subprocess.Popen([sys.executable, script], stderr=subprocess.PIPE, env=env) as parent:
        worker = int(next(line for line in parent.stderr if line.strip().isdigit()))
        parent.kill()
    assert ends(worker)
