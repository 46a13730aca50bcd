"""GAE beside RLax, a NumPy loop over time, and one elementwise pass over the same arrays."""

from functools import partial
from typing import Any

import harness
import jax
import numpy as np
import rlax

from jaxrl.experiments.bench import GAMMA, LAM, gae_calls, time_calls

SHAPES = "128x4 2048x16 128x1024 32x8192 1024x1024 128x16384 1024x8192 100000x1 16384x64"
PARTS = ("argument", "output", "temp")


def with_rlax(rewards: Any, values: Any, dones: Any) -> Any:
    discounts = GAMMA * (1 - dones.astype(rewards.dtype))
    advantages = rlax.truncated_generalized_advantage_estimation(rewards, discounts, LAM, values)
    return advantages, advantages + values[:-1]


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("--shapes", nargs="+", default=SHAPES.split(), metavar="TxB")
    flags.add_argument("--batch-major", action="store_true", help="vmap over [batch, time] arrays")
    args = flags.parse_args()
    rows, details, axis = [], {}, 0 if args.batch_major else 1
    for shape in args.shapes:
        calls = gae_calls(*map(int, shape.split("x")), batch_major=args.batch_major)
        calls["RLax"] = partial(jax.jit(jax.vmap(with_rlax, axis, axis)), *calls["jaxrl"].args)
        times = details[shape] = time_calls(calls, args.rounds)
        np.testing.assert_allclose(calls["jaxrl"](), calls["RLax"](), atol=1e-3)
        us = {name: time["seconds"] * 1e6 for name, time in times.items()}
        ours = calls["jaxrl"]
        memory = ours.func.lower(*ours.args).compile().memory_analysis()
        held = sum(getattr(memory, f"{part}_size_in_bytes") for part in PARTS)
        rows.append(
            {"T x B": shape}
            | {f"{name} us": value for name, value in us.items()}
            | {"spread %": harness.spread(times["jaxrl"]), "compile s": times["jaxrl"]["compile"]}
            | {"peak MiB": held / 2**20, "eager ratio": us["NumPy loop"] / us["eager on NumPy"]}
            | {"times the floor": us["jaxrl"] / us["floor"], "ratio": us["RLax"] / us["jaxrl"]}
        )
    harness.report([*rows, harness.mean_row(rows, "times the floor", "ratio")], details, args.json)


if __name__ == "__main__":
    main()
