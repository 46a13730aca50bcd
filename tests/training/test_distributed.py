import contextlib
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import Mesh

import jaxrl
from tests.training import distributed_worker


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Each process's working directory and report. Both are told to write to ./run."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {name: x for name, x in os.environ.items() if not name.lower().endswith("_proxy")}
    env["PYTHONPATH"] = str(Path(__file__).parents[2])
    homes = [tmp_path_factory.mktemp("process") for _ in range(2)]
    with contextlib.ExitStack() as stack:
        children = []
        for process, home in enumerate(homes):
            command = [sys.executable, "-m", distributed_worker.__name__, address, str(process)]
            child = subprocess.Popen(command, cwd=home, env=env, stdout=subprocess.PIPE, text=True)
            children.append(stack.enter_context(child))
            stack.callback(child.kill)
        # Each ends only with the other, so neither may be left blocked on a full pipe.
        with ThreadPoolExecutor() as pool:
            outputs = list(pool.map(lambda child: child.communicate(timeout=400)[0], children))
    assert [child.returncode for child in children] == [0, 0]
    return homes, [json.loads(output.splitlines()[-1]) for output in outputs]


def test_two_processes_train_one_policy_that_solves_its_task(pair):
    _, (first, second) = pair
    assert first["weights"] == second["weights"]
    assert second["return"] == 0 and not second["diverged"]


def test_a_shared_replay_is_saved_a_block_at_a_time_and_resumed(pair):
    for seen in pair[1]:
        assert seen["largest gathered"] <= 2048 < seen["largest array"] / 8
        resumed, whole = seen["losses"]
        assert resumed == whole > 0


def test_only_the_first_process_writes(pair):
    (first, second), (seen, _) = pair
    assert not list(second.iterdir())
    saved = jax.tree.leaves(jaxrl.load_policy(first / "run"))
    np.testing.assert_array_equal(np.concatenate([np.ravel(x) for x in saved]), seen["weights"])


def test_two_processes_compute_what_two_devices_of_one_process_do(pair):
    expected = distributed_worker.toys(Mesh(np.array(jax.devices("cpu")), ("x",)))
    for seen in pair[1]:
        for name, values in expected.items():
            np.testing.assert_allclose(seen[name], values, rtol=1e-4, atol=1e-5)
