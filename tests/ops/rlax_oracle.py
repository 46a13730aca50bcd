"""RLax's estimates for one trajectory, also recorded, since it does not install on Python 3.15.

Run `python -m tests.ops.rlax_oracle` to record them again.
"""

import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np

RECORD = Path(__file__).with_name("rlax_outputs.npz")


def inputs():
    """Rewards, values with one more row, ends and importance ratios."""
    rng = np.random.default_rng(3)
    rewards, values, log_ratios = rng.normal(size=(3, 20, 5)).astype(np.float32)
    return rewards[1:], values, rng.random((19, 5)) < 0.12, np.exp(log_ratios[1:])


def computed():
    import rlax

    r, values, dones, ratios = inputs()
    discounts, v, v_next = np.float32(0.9) * ~dones, values[:-1], values[1:]

    def by_column(fn, *arrays, **settings):
        return jax.jit(jax.vmap(partial(fn, **settings), 1, 1))(*arrays)

    def gae(r, discounts, values):
        return rlax.truncated_generalized_advantage_estimation(r, discounts, 0.8, values)

    vtrace = by_column(
        rlax.vtrace_td_error_and_advantage, v, v_next, r, discounts, ratios, lambda_=0.8
    )
    return {
        "gae": by_column(gae, r, discounts, values),
        "lambda": by_column(rlax.lambda_returns, r, discounts, v_next, lambda_=0.8),
        "discounted": by_column(rlax.discounted_returns, r, discounts, v_next),
        "n_step": by_column(rlax.n_step_bootstrapped_returns, r, discounts, v_next, n=4),
        "vtrace_errors": vtrace.errors,
        "vtrace_advantages": vtrace.pg_advantage,
    }


def outputs():
    if sys.version_info < (3, 15):
        return computed()
    with np.load(RECORD) as record:
        return dict(record)


if __name__ == "__main__":
    np.savez(RECORD, **computed())
