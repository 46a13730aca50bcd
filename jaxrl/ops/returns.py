"""Advantage and return estimators.

Time is on `axis`, by default the first. Termination stops the bootstrap; truncation bootstraps
from `next_values`; both stop the trace; where both are set, termination wins. `gamma` and `lam` are
scalars or shaped like `rewards`. Gradients flow through every float argument.
"""

import math

import jax.numpy as jnp
from jax import Array

from jaxrl.core.checks import as_array, as_count, check_range
from jaxrl.core.errors import InputError, check_choice
from jaxrl.core.types import ArrayLike, Scalar
from jaxrl.ops.recurrence import SCHEDULES, Steps, solve, solve_window
from jaxrl.ops.trajectory import along_axis, checked, floats


def gae(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: ArrayLike = 0.99,
    lam: ArrayLike = 0.95,
    axis: int = 0,
    schedule: str = "auto",
) -> tuple[Array, Array]:
    """Generalised advantage estimation (Schulman et al., 2016): `(advantages, returns)`.

        delta[t] = rewards[t] + gamma * (1 - terminated[t]) * next_values[t] - values[t]
        A[t] = delta[t] + gamma * lam * (1 - terminated[t]) * (1 - truncated[t]) * A[t + 1]

    Args:
        rewards: `[time, ...]`, with any batch axes. The next four have the same shape.
        values: The value of each step's observation.
        next_values: That of its true successor, which is never a reset observation.
        terminated: True where the step ended its episode for good: there is no bootstrap.
        truncated: True where a time limit ended it. Both flags stop the trace.
        gamma: The discount, in [0, 1]: a scalar, or shaped like `rewards`. Likewise `lam`.
        axis: The time axis.
        schedule: "sequential" suits a CPU and "blocked" an accelerator; "auto" chooses.

    Returns:
        The advantages A and the returns `A + values`, each shaped like `rewards`.
    """
    check_choice("schedule", schedule, SCHEDULES)
    flags = {"terminated": terminated, "truncated": truncated}
    arrays = checked(
        rewards, values=values, next_values=next_values, **flags, gamma=gamma, lam=lam, axis=axis
    )
    return _gae(*arrays, axis=axis, schedule=schedule)


def compute_gae(
    rewards: ArrayLike,
    values: ArrayLike,
    dones: ArrayLike,
    gamma: ArrayLike = 0.99,
    lam: ArrayLike = 0.95,
    *,
    axis: int = 0,
    schedule: str = "auto",
) -> tuple[Array, Array]:
    """`gae` for `values` of length T+1: `(advantages, returns)`.

    `dones[t]` says that step `t` terminated its episode. A time limit is no termination, and
    needs `gae`.

    Args:
        rewards: `[T, ...]`, as is `dones`.
        values: `[T + 1, ...]`, ending with the value of the observation after the last step.
        gamma: As in `gae`, like the rest.

    Returns:
        The advantages and the returns, each `[T, ...]`.
    """
    check_choice("schedule", schedule, SCHEDULES)
    rewards, dones, gamma, lam = checked(rewards, dones=dones, gamma=gamma, lam=lam, axis=axis)
    values = as_array("values", values)
    expected = tuple(size + (i == axis % rewards.ndim) for i, size in enumerate(rewards.shape))
    if values.shape != expected:
        raise InputError(
            f"values has shape {values.shape} but rewards of shape {rewards.shape} need {expected}:"
            " T+1 rows, ending with the value of the observation after the last step."
        )
    return _compute_gae(rewards, values, dones, gamma, lam, axis=axis, schedule=schedule)


def lambda_returns(
    rewards: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: ArrayLike = 0.99,
    lam: ArrayLike = 0.95,
    axis: int = 0,
    schedule: str = "auto",
) -> Array:
    """Lambda-returns (Sutton and Barto, 2018, chapter 12).

        G[t] = rewards[t] + gamma * ((1 - lam) * next_values[t] + lam * G[t + 1])

    Args:
        rewards: `[time, ...]`. It and the other arguments are as in `gae`.

    Returns:
        G, shaped like `rewards`.
    """
    check_choice("schedule", schedule, SCHEDULES)
    flags = {"terminated": terminated, "truncated": truncated}
    arrays = checked(rewards, next_values=next_values, **flags, gamma=gamma, lam=lam, axis=axis)
    return _lambda_returns(*arrays, axis=axis, schedule=schedule)


def discounted_returns(
    rewards: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: ArrayLike = 0.99,
    axis: int = 0,
    schedule: str = "auto",
) -> Array:
    """`G[t] = rewards[t] + gamma * G[t + 1]`, bootstrapped at truncations and the last step.

    Args:
        rewards: `[time, ...]`. It and the other arguments are as in `gae`.

    Returns:
        G, shaped like `rewards`.
    """
    arrays = (rewards, next_values, terminated, truncated)
    return lambda_returns(*arrays, gamma=gamma, lam=1.0, axis=axis, schedule=schedule)


def n_step_returns(
    rewards: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    n: int,
    gamma: ArrayLike = 0.99,
    axis: int = 0,
) -> Array:
    """`n` discounted rewards and then a bootstrap, or fewer where the episode or the data ends.

        G[t] = sum(gamma^k * rewards[t + k] for k < n) + gamma^n * next_values[t + n - 1]

    Args:
        rewards: `[time, ...]`. It and the other arguments are as in `gae`.
        n: The most rewards in a return.

    Returns:
        G, shaped like `rewards`.
    """
    flags = {"terminated": terminated, "truncated": truncated}
    arrays = checked(rewards, next_values=next_values, **flags, gamma=gamma, axis=axis)
    return _n_step_returns(*arrays, axis=axis, n=min(as_count("n", n), arrays[0].shape[axis]))


def vtrace(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    ratios: ArrayLike,
    *,
    gamma: ArrayLike = 0.99,
    lam: ArrayLike = 1.0,
    max_rho: float = 1.0,
    max_c: float = 1.0,
    axis: int = 0,
    schedule: str = "auto",
) -> tuple[Array, Array]:
    """V-trace (Espeholt et al., 2018): `(policy-gradient advantages, value targets)`.

    With `ratios` = target over behaviour probability, rho = min(max_rho, ratios) and
    c = lam * min(max_c, ratios):

        E[t] = rho[t] * delta[t] + gamma * c[t] * E[t + 1]
        advantages[t] = rho[t] * (delta[t] + gamma * lam * E[t + 1]);  targets = values + E

    Args:
        rewards: `[time, ...]`. It and the other arguments are as in `gae`.
        ratios: Shaped like `rewards`, and not negative.
        max_rho: The paper's rho-bar; `max_c` is its c-bar.

    Returns:
        The advantages and the targets, each shaped like `rewards`.
    """
    check_choice("schedule", schedule, SCHEDULES)
    given = {"values": values, "next_values": next_values, "ratios": ratios}
    flags = {"terminated": terminated, "truncated": truncated}
    arrays = checked(rewards, **given, **flags, gamma=gamma, lam=lam, axis=axis)
    for name, value in ("ratios", arrays[3]), ("max_rho", max_rho), ("max_c", max_c):
        check_range(name, value, 0, math.inf)
    return _vtrace(*arrays, max_rho, max_c, axis=axis, schedule=schedule)


def td_target(rewards: Array, next_values: Array, terminated: Array, gamma: Scalar) -> Array:
    """The one-step target. The value after a termination is never read, so it may be NaN."""
    return rewards + gamma * jnp.where(terminated, 0, next_values)


def _ends(terminated: Array, truncated: Array) -> Array:
    """Where a return stops: at an episode's end, and at the last step."""
    return jnp.logical_or(terminated, truncated).at[-1].set(True)


@along_axis
def _gae(
    r: Array, v: Array, v_next: Array, terminated: Array, truncated: Array,
    gamma: Scalar, lam: Scalar, *, schedule: str,
) -> tuple[Array, Array]:  # fmt: skip
    r, v, v_next, gamma, lam = floats(r, v, v_next, gamma, lam)
    delta = td_target(r, v_next, terminated, gamma) - v
    advantages = solve(Steps(delta, gamma * lam, jnp.logical_or(terminated, truncated)), schedule)
    return advantages, advantages + v


@along_axis
def _compute_gae(
    r: Array, v: Array, dones: Array, gamma: Scalar, lam: Scalar, *, schedule: str
) -> tuple[Array, Array]:
    return _gae(r, v[:-1], v[1:], dones, False, gamma, lam, axis=0, schedule=schedule)


@along_axis
def _lambda_returns(
    r: Array, v_next: Array, terminated: Array, truncated: Array, gamma: Scalar, lam: Scalar,
    *, schedule: str,
) -> Array:  # fmt: skip
    r, v_next, gamma, lam = floats(r, v_next, gamma, lam)
    ends = _ends(terminated, truncated)
    offset = td_target(r, v_next, terminated, gamma * jnp.where(ends, 1, 1 - lam))
    return solve(Steps(offset, gamma * lam, ends), schedule)


@along_axis
def _n_step_returns(
    r: Array, v_next: Array, terminated: Array, truncated: Array, gamma: Scalar, *, n: int
) -> Array:
    r, v_next, gamma = floats(r, v_next, gamma)
    ends = _ends(terminated, truncated)
    offset = td_target(r, jnp.where(ends, v_next, 0), terminated, gamma)
    return solve_window(Steps(offset, gamma, ends), n, jnp.where(ends, 0, v_next))


@along_axis
def _vtrace(
    r: Array, v: Array, v_next: Array, ratios: Array, terminated: Array, truncated: Array,
    gamma: Scalar, lam: Scalar, max_rho: Scalar, max_c: Scalar, *, schedule: str,
) -> tuple[Array, Array]:  # fmt: skip
    r, v, v_next, ratios, gamma, lam = floats(r, v, v_next, ratios, gamma, lam)
    ends = _ends(terminated, truncated)
    delta = td_target(r, v_next, terminated, gamma) - v
    rho, c = jnp.minimum(max_rho, ratios), lam * jnp.minimum(max_c, ratios)
    errors = solve(Steps(rho * delta, gamma * c, ends), schedule)
    return rho * Steps(delta, gamma * lam, ends).apply(jnp.roll(errors, -1, axis=0)), v + errors
