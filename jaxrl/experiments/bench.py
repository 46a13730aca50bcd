"""GAE's speed at one shape, on this machine."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.checks import as_count
from jaxrl.core.memory import check_fits, device_memory, host_memory
from jaxrl.core.types import Array
from jaxrl.experiments.timing import race, timer
from jaxrl.ops.returns import compute_gae

GAMMA, LAM = 0.99, 0.95
_BYTES = 17  # of one step: a reward, a value and a flag in, an advantage and a return out


def _numpy_loop(rewards: Array, values: Array, dones: Array) -> Any:
    discounts = np.float32(GAMMA) * ~dones
    advantages = rewards + discounts * values[1:] - values[:-1]
    decays = np.float32(LAM) * discounts
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += decays[t] * advantages[t + 1]
    return advantages, advantages + values[:-1]


def _floor(rewards: Array, values: Array, dones: Array) -> Any:
    """One elementwise pass over the same inputs and outputs."""
    deltas = rewards + jnp.where(dones, 0, GAMMA * values[1:]) - values[:-1]
    return deltas, deltas + values[:-1]


def gae_calls(steps: int, envs: int, *, batch_major: bool = False) -> dict[str, partial[Any]]:
    """Each way to compute GAE, bound to the same random `[steps, envs]` arrays."""
    steps, envs = as_count("steps", steps), as_count("envs", envs)
    size = 4 * _BYTES * steps * envs
    check_fits({"arrays": (size, "Lower steps or envs.")}, min(device_memory(), host_memory()))
    rng = np.random.default_rng(0)
    host = (
        rng.standard_normal((steps, envs), np.float32),
        rng.standard_normal((steps + 1, envs), np.float32),
        rng.random((steps, envs), np.float32) < 0.01,
    )
    arrays = [jnp.asarray(x.T if batch_major else x) for x in host]
    ours = partial(compute_gae, gamma=GAMMA, lam=LAM)

    def compiled(fn: Callable[..., object]) -> partial[Any]:
        return partial(jax.jit(jax.vmap(fn) if batch_major else fn), *arrays)

    return {
        "jaxrl": compiled(ours),
        "floor": compiled(_floor),
        "eager on NumPy": partial(ours, *host),
        "NumPy loop": partial(_numpy_loop, *host),
    }


def time_calls(
    calls: Mapping[str, Callable[[], object]], rounds: int
) -> dict[str, dict[str, float]]:
    """`race` for calls that return arrays, each timed until its result is ready."""

    def blocking(call: Callable[[], object]) -> Callable[[], object]:
        return lambda: jax.block_until_ready(call())

    return race({name: timer(blocking(call), 0.03) for name, call in calls.items()}, rounds)


def bench_gae(steps: int, envs: int, *, rounds: int = 5) -> list[dict[str, Any]]:
    """A row for `compute_gae` under `jit`, and one for each thing to compare it with."""
    times = time_calls(gae_calls(steps, envs), as_count("rounds", rounds))
    return [
        {
            "contender": name,
            "median us": 1e6 * time["seconds"],
            "fastest us": 1e6 * time["fastest"],
            "slowest us": 1e6 * time["slowest"],
            "M steps/s": steps * envs / time["seconds"] / 1e6,
            "GB/s": _BYTES * steps * envs / time["seconds"] / 1e9,
            "times the floor": time["seconds"] / times["floor"]["seconds"],
            "compile s": time["compile"],
        }
        for name, time in times.items()
    ]
