"""GAE beside RLax, a NumPy loop over time, and one elementwise pass over the same arrays."""

from functools import partial
from typing import Any

import harness
import jax
import jax.numpy as jnp
import numpy as np
import rlax

import jaxrl

GAMMA, LAM = 0.99, 0.95
SHAPES = "128x4 2048x16 128x1024 32x8192 1024x1024 128x16384 1024x8192 100000x1 16384x64"


def with_rlax(rewards: Any, values: Any, dones: Any) -> Any:
    discounts = GAMMA * (1 - dones.astype(rewards.dtype))
    advantages = rlax.truncated_generalized_advantage_estimation(rewards, discounts, LAM, values)
    return advantages, advantages + values[:-1]


def with_numpy(rewards: Any, values: Any, dones: Any) -> Any:
    discounts = np.float32(GAMMA) * ~dones
    advantages = rewards + discounts * values[1:] - values[:-1]
    decays = np.float32(LAM) * discounts
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += decays[t] * advantages[t + 1]
    return advantages, advantages + values[:-1]


def floor(rewards: Any, values: Any, dones: Any) -> Any:
    deltas = rewards + jnp.where(dones, 0, GAMMA * values[1:]) - values[:-1]
    return deltas, deltas + values[:-1]


def measure(length: int, batch: int, rounds: int, batch_major: bool) -> Any:
    rng = np.random.default_rng(0)
    host = (
        rng.standard_normal((length, batch), np.float32),
        rng.standard_normal((length + 1, batch), np.float32),
        rng.random((length, batch)) < 0.01,
    )
    arrays = [jnp.asarray(x.T if batch_major else x) for x in host]
    ours, axis = partial(jaxrl.compute_gae, gamma=GAMMA, lam=LAM), 0 if batch_major else 1
    calls = {
        "jaxrl": partial(jax.jit(jax.vmap(ours) if batch_major else ours), *arrays),
        "RLax": partial(jax.jit(jax.vmap(with_rlax, axis, axis)), *arrays),
        "floor": partial(jax.jit(jax.vmap(floor, axis, axis)), *arrays),
        "eager on NumPy": partial(ours, *host),
        "NumPy loop": partial(with_numpy, *host),
    }
    timers = {
        name: harness.timer(lambda call=call: jax.block_until_ready(call()), least=0.03)
        for name, call in calls.items()
    }
    times = harness.race(timers, rounds)
    np.testing.assert_allclose(calls["jaxrl"](), calls["RLax"](), atol=1e-3)
    return times


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("--shapes", nargs="+", default=SHAPES.split(), metavar="TxB")
    flags.add_argument("--batch-major", action="store_true", help="vmap over [batch, time] arrays")
    args = flags.parse_args()
    rows, details = [], {}
    for shape in args.shapes:
        length, batch = map(int, shape.split("x"))
        times = details[shape] = measure(length, batch, args.rounds, args.batch_major)
        micros = {f"{name} us": time["seconds"] * 1e6 for name, time in times.items()}
        rows.append({"T x B": shape, **micros, "over RLax": micros["RLax us"] / micros["jaxrl us"]})
    mean = harness.geometric_mean([row["over RLax"] for row in rows])
    harness.report([*rows, {"T x B": "geometric mean", "over RLax": mean}], details, args.json)


if __name__ == "__main__":
    main()
