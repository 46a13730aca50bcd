"""Small runs that the tests of storage, `fit` and the command line share, to compile little."""

import contextlib
import dataclasses
import subprocess
import sys

import flax.linen as nn
import jax
import numpy as np

import jaxrl
from jaxrl.cli import flags
from jaxrl.storage.bundle import by_path
from jaxrl.training.sharding import fetch
from tests.probes import small_ppo

PPO, BATCH = small_ppo(), 128
ENV = jaxrl.make("simple_spread", N=2)
MADDPG = jaxrl.MADDPG(
    num_envs=4,
    rollout_steps=8,
    batch_size=16,
    buffer_size=128,
    warmup_steps=32,
    actor_hidden=(8,),
    critic_hidden=(8,),
)
JAXRL = [sys.executable, "-m", "jaxrl"]


class Own(nn.Module):
    """A user's torso."""

    width: int = 8

    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(self.width)(x))


def spread():
    return jaxrl.make("simple_spread", N=2, continuous_actions=True)


def fit(out=None, iterations=6, agent=PPO, env=None, key=0, **more):
    """A quiet run of `iterations`, by default of `PPO` on `ENV`."""
    steps = iterations * agent.num_envs * agent.rollout_steps
    return jaxrl.fit(agent, env or ENV, key, steps=steps, out=out, progress=False, **more)


def stopping_after(iterations):
    """Arguments that checkpoint each iteration, and stop after so many."""
    seen = []
    return {
        "on_metrics": seen.append,
        "stop": lambda: len(seen) >= iterations,
        "checkpoint_every": 0,
    }


def as_flags(agent):
    """The command line's words for `agent`."""
    changed = [f for f in dataclasses.fields(agent) if getattr(agent, f.name) != f.default]
    words = [f"{flags.flag(f.name)}={flags.spelling(getattr(agent, f.name))}" for f in changed]
    return [type(agent).__name__.lower(), "--no-tuned", *words]


def assert_same(got, wanted):
    """The same structure, types and bits."""
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    got, wanted = by_path(fetch(got)), by_path(fetch(wanted))
    for name in wanted:
        a, b = (
            x if isinstance(x, np.ndarray) else jax.random.key_data(x)
            for x in (got[name], wanted[name])
        )
        np.testing.assert_array_equal(a, b, name, strict=True)


def timeless(folder):
    """The lines of metrics.csv, without their seconds."""
    rows = [line.split(",") for line in (folder / "metrics.csv").read_text().splitlines()]
    assert rows[0][2] == "seconds"
    return [row[:2] + row[3:] for row in rows]


def snapshot(folder):
    """Every file's bytes."""
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in found}


@contextlib.contextmanager
def launched(*words, **more):
    """A `jaxrl` process, which does not outlive the block."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*JAXRL, *map(str, words)], **pipes, **more) as process:
        try:
            yield process
        finally:
            process.kill()
