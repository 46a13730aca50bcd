"""What the command line sets for its whole process."""

import os
import socket
import subprocess
import sys

HEADER = "import argparse, jax, sys; from jaxrl.cli import runtime\n"
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


def python(program, *words, **variables):
    env = os.environ | {"no_proxy": "127.0.0.1"} | variables
    return subprocess.Popen([sys.executable, "-c", HEADER + program, *words], env=env, **PIPES)


def outputs(*processes):
    try:
        return [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_a_truncated_entry_of_the_compilation_cache_is_written_again(tmp_path):
    program = "runtime.use_cache(); print(jax.jit(lambda x: x + 1)(1))"
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    cache["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    assert outputs(python(program, **cache)) == ["2\n"]
    (entry,) = tmp_path.glob("*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:20])
    assert outputs(python(program, **cache)) == ["2\n"]
    assert entry.stat().st_size > 20


def test_processes_that_see_the_same_gpus_take_one_each():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=3"
    program = """
runtime.add_cluster_flags(parser := argparse.ArgumentParser())
runtime.start(parser.parse_args(), "")
print(jax.config.values["jax_cuda_visible_devices"])
"""
    processes = [
        python(program, *cluster, f"--process-id={i}", CUDA_VISIBLE_DEVICES=gpus)
        for i, gpus in enumerate(["0,1", "2,3", "0,1"])
    ]
    assert [output.split()[-1] for output in outputs(*processes)] == ["0", "all", "1"]
