"""The estimators against explicit float64 sums, and against RLax."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxrl
from jaxrl.ops.recurrence import SCHEDULES
from tests.ops import rlax_oracle

close = partial(np.testing.assert_allclose, rtol=2e-5, atol=2e-5)
schedules = pytest.mark.parametrize("schedule", SCHEDULES)
SHAPE = (19, 5)


def trajectory(shape=SHAPE, seed=0, ends=0.12):
    """Rewards, values, next values, terminated and truncated. Some steps have both flags."""
    rng = np.random.default_rng(seed)
    return (*rng.normal(size=(3, *shape)).astype(np.float32), *(rng.random((2, *shape)) < ends))


def forward_sum(terms, decay, ends):
    """Each step's sum over the rest of its episode, added up forwards with no recurrence."""
    decay, total = np.broadcast_to(decay, terms.shape), np.zeros(terms.shape)
    for start in range(len(terms)):
        weight = np.ones(terms.shape[1:])
        for t in range(start, len(terms)):
            total[start] += weight * terms[t]
            weight = weight * decay[t] * ~ends[t]
    return total


def td_errors(r, v, v_next, terminated, gamma):
    return np.float64(r) + gamma * ~terminated * np.float64(v_next) - v


def reference_gae(r, v, v_next, terminated, truncated, gamma, lam):
    delta = td_errors(r, v, v_next, terminated, gamma)
    return forward_sum(delta, gamma * lam, terminated | truncated)


def reference_n_step(r, v_next, terminated, truncated, gamma, n):
    gamma, total = np.broadcast_to(gamma, r.shape), np.zeros(r.shape)
    for start, column in np.ndindex(r.shape):
        weight = 1.0
        for t in range(start, min(start + n, len(r))):
            total[start, column] += weight * float(r[t, column])
            weight *= gamma[t, column]
            if terminated[t, column] or truncated[t, column]:
                break
        total[start, column] += weight * float(v_next[t, column]) * (not terminated[t, column])
    return total


@schedules
@pytest.mark.parametrize("shape", [(1,), (8, 2), (9,), SHAPE, (64, 2, 3), (531, 1), (3, 0)])
def test_gae_equals_the_float64_sum(shape, schedule):
    for seed, (gamma, lam, ends) in enumerate([(0.97, 0.9, 0.12), (1, 1, 0.01), (0.5, 0, 0.5)]):
        data = trajectory(shape, seed, ends)
        advantages, returns = jaxrl.gae(*data, gamma=gamma, lam=lam, schedule=schedule)
        expected = reference_gae(*data, gamma, lam)
        close(advantages, expected)
        close(returns, expected + data[1])


@pytest.mark.parametrize("axis", [1, 2, -1, -3, np.int64(1)])
def test_time_may_be_on_any_axis(axis):
    data = trajectory((11, 2, 3))
    gamma, ratios = np.random.default_rng(1).uniform(0.5, 1, (2, 11, 2, 3))
    given = (*data, gamma, ratios, np.concatenate([data[1], data[2][-1:]]))

    def estimates(r, v, v_next, terminated, truncated, gamma, ratios, all_values, **axis):
        flags, more = (terminated, truncated), {"gamma": gamma, **axis}
        return (
            jaxrl.gae(r, v, v_next, *flags, **more),
            jaxrl.compute_gae(r, all_values, terminated, **more),
            jaxrl.lambda_returns(r, v_next, *flags, **more),
            jaxrl.discounted_returns(r, v_next, *flags, **more),
            jaxrl.n_step_returns(r, v_next, *flags, n=5, **more),
            jaxrl.vtrace(r, v, v_next, *flags, ratios, **more),
            jaxrl.entropy_gae(r, v, v_next, *flags, entropy=ratios, **more),
            jaxrl.normalized_gae(r, v, v_next, *flags, **more),
        )

    moved = partial(jax.tree.map, lambda x: np.moveaxis(x, 0, axis))
    jax.tree.map(close, estimates(*moved(given), axis=axis), moved(estimates(*given)))


@schedules
def test_every_estimator_takes_gamma_and_lam_for_each_step(schedule):
    data = r, v, v_next, terminated, truncated = trajectory()
    gamma, lam, ratios = np.random.default_rng(1).uniform(0.5, 1, (3, *SHAPE))
    given = {"gamma": gamma, "lam": lam, "schedule": schedule}
    close(jaxrl.gae(*data, **given)[0], reference_gae(*data, gamma, lam))

    # Inside an episode a step's next value is the next step's value.
    ends = terminated | truncated
    v_next[:-1] = np.where(ends[:-1], v_next[:-1], v[1:])
    returns = jaxrl.lambda_returns(r, *data[2:], **given)
    close(returns, reference_gae(*data, gamma, lam) + v)
    returns = jaxrl.discounted_returns(r, *data[2:], gamma=gamma, schedule=schedule)
    close(returns, reference_n_step(r, *data[2:], gamma, len(r)))

    ratios = 4 * ratios - 2
    terms = np.minimum(ratios, 1.5) * td_errors(*data[:4], gamma)
    errors = forward_sum(terms, gamma * lam * np.minimum(ratios, 0.8), ends)
    close(jaxrl.vtrace(*data, ratios, max_rho=1.5, max_c=0.8, **given)[1], v + errors)


@pytest.mark.parametrize("n", [1, 2, 3, 7, 12, 19, 100])
def test_n_step_returns_equal_the_float64_sum(n):
    r, _, *rest = trajectory(ends=0.05)
    for gamma in 0.9, np.random.default_rng(n).uniform(0.5, 1, SHAPE):
        close(
            jaxrl.n_step_returns(r, *rest, n=n, gamma=gamma), reference_n_step(r, *rest, gamma, n)
        )


@pytest.fixture(scope="module")
def rlax():
    return rlax_oracle.outputs()


@schedules
def test_estimators_agree_with_rlax(schedule, rlax):
    r, values, dones, ratios = rlax_oracle.inputs()
    v, v_next, never = values[:-1], values[1:], np.zeros_like(dones)
    given, steps = {"gamma": 0.9, "schedule": schedule}, (r, v_next, dones, never)
    close(jaxrl.compute_gae(r, values, dones, lam=0.8, **given)[0], rlax["gae"])
    close(jaxrl.lambda_returns(*steps, lam=0.8, **given), rlax["lambda"])
    close(jaxrl.discounted_returns(*steps, **given), rlax["discounted"])
    close(jaxrl.n_step_returns(*steps, n=4, gamma=0.9), rlax["n_step"])
    advantages, targets = jaxrl.vtrace(r, v, v_next, dones, never, ratios, lam=0.8, **given)
    close(targets - v, rlax["vtrace_errors"])
    close(advantages, rlax["vtrace_advantages"])


def test_integers_past_32_bits_keep_their_size():
    close(jaxrl.gae([3_000_000_000], [0], [0], [1], [0])[0], [3e9])
    close(jaxrl.discounted_returns([-(10**30)], [0], [1], [0]), [-1e30])
    large = np.array([0, 3, 6]) * 10**9
    close(jaxrl.normalize_advantages(large), jaxrl.normalize_advantages([0.0, 3.0, 6.0]))


@pytest.mark.parametrize(
    "estimator",
    [
        partial(jaxrl.n_step_returns, n=3),
        jaxrl.lambda_returns,
        jaxrl.discounted_returns,
        lambda r, *rest, gamma: jaxrl.gae(r, r, *rest, gamma=gamma)[0],
        lambda r, *rest, gamma: jaxrl.vtrace(r, r, *rest, np.ones(SHAPE), gamma=gamma)[0],
    ],
)
def test_a_terminal_value_reaches_no_gradient(estimator):
    r, _, v_next, terminated, truncated = trajectory()

    def slope(terminal):
        later = np.where(terminated, terminal, v_next)
        return jax.grad(lambda g: estimator(r, later, terminated, truncated, gamma=g).sum())(0.9)

    assert np.isfinite(slope(np.nan))
    close(slope(np.nan), slope(0))


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"), [(False, True, 10), (True, False, 1), (True, True, 1)]
)
def test_a_time_limit_bootstraps_and_termination_wins(terminated, truncated, expected):
    advantages, _ = jaxrl.gae([1], [0], [10], [terminated], [truncated], gamma=0.9)
    close(advantages, [expected])


@schedules
@pytest.mark.parametrize("flag", [3, 4], ids=["terminated", "truncated"])
def test_nothing_crosses_a_boundary_not_even_nan(schedule, flag):
    def estimates(r, v, v_next, *flags):
        return (
            jaxrl.gae(r, v, v_next, *flags, schedule=schedule),
            jaxrl.lambda_returns(r, v_next, *flags, schedule=schedule),
            jaxrl.n_step_returns(r, v_next, *flags, n=7),
            jaxrl.vtrace(r, v, v_next, *flags, np.full(SHAPE, 0.9), schedule=schedule),
        )

    for last in 0, 7, 8, 12:
        data = trajectory(ends=0)
        data[flag][last] = True
        clean = estimates(*data)
        for x in data[:3]:
            x[last + 1 :] = np.nan
        if flag == 3:
            data[2][last] = np.nan  # the value of a terminal state is never read
        earlier = partial(jax.tree.map, lambda x, last=last: x[: last + 1])
        chex.assert_tree_all_finite(earlier(estimates(*data)))
        chex.assert_trees_all_equal(earlier(estimates(*data)), earlier(clean))


@schedules
def test_gae_maps_over_columns_and_over_lam(schedule):
    data, lams = trajectory(), np.array([0, 0.5, 1])

    def one(lam, *column):
        return jaxrl.gae(*column, gamma=0.9, lam=lam, schedule=schedule)[0]

    columns = jax.vmap(one, (None, 1, 1, 1, 1, 1), 1)
    swept = jax.jit(jax.vmap(columns, (0, *[None] * 5)))(lams, *data)
    close(swept, [reference_gae(*data, 0.9, lam) for lam in lams])


@schedules
def test_gradients_match_finite_differences(schedule):
    *arrays, terminated, truncated = trajectory((11, 2))

    @jax.jit
    def estimates(r, v, v_next, gamma, lam):
        flags, given = (terminated, truncated), {"gamma": gamma, "lam": lam, "schedule": schedule}
        return (
            jaxrl.gae(r, v, v_next, *flags, **given),
            jaxrl.lambda_returns(r, v_next, *flags, **given),
            jaxrl.n_step_returns(r, v_next, *flags, n=3, gamma=gamma),
            jaxrl.vtrace(r, v, v_next, *flags, jnp.exp(v), **given),
        )

    with jax.enable_x64():
        check_grads(estimates, (*np.float64(arrays), 0.9, 0.8), 1, eps=1e-6)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@schedules
def test_half_precision_accumulates_in_float32(dtype, schedule):
    ones, zeros = np.ones(3000, dtype), np.zeros(3001, dtype)
    advantages, _ = jaxrl.compute_gae(ones, zeros, np.zeros(3000, bool), 1, 1, schedule=schedule)
    chex.assert_type(advantages, jnp.float32)
    np.testing.assert_array_equal(advantages, np.arange(3000, 0, -1))


@schedules
def test_float64_stays_float64_and_float32_is_not_promoted(schedule):
    data = trajectory()
    with jax.enable_x64():
        wide, _ = jaxrl.gae(*np.float64(data[:3]), *data[3:], schedule=schedule)
        narrow, _ = jaxrl.gae(*data, gamma=np.float64(0.99), schedule=schedule)
    chex.assert_type([wide, narrow], [jnp.float64, jnp.float32])
    close(wide, reference_gae(*data, 0.99, 0.95), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("dones", [[0, 1, 0], (0.0, 1.0, 0.0), np.uint8([0, 1, 0])])
def test_lists_integers_and_numeric_flags(dones):
    advantages, returns = jaxrl.compute_gae([1, 2, 3], [0, 1, 0, 4], dones, 0.5, 1)
    close(advantages, [2, 1, 5])
    close(returns, [2, 2, 5])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"values": np.zeros((4, 2, 1))}, r"values has shape \(4, 2, 1\).*\(4, 2\)"),
        ({"terminated": False}, r"terminated has shape \(\)"),
        ({"truncated": np.full((4, 2), 0.99)}, "truncated must hold booleans"),
        ({"gamma": 99}, r"gamma must be in \[0, 1\]; got 99"),
        ({"gamma": float("nan")}, "gamma must be in"),
        ({"lam": -jnp.ones((4, 2))}, "lam must be in"),
        ({"lam": np.ones(2)}, "make lam a scalar"),
        ({"gamma": "0.9"}, "gamma must hold real numbers"),
        ({"rewards": [[1], [1, 2]]}, "rewards must be a rectangular"),
        ({"rewards": []}, "at least one step"),
        ({"next_values": None}, "next_values must hold real numbers"),
        ({"axis": 2}, r"axis must be an integer from -2 to 1, for rewards of shape \(4, 2\)"),
        ({"axis": 1.0}, "axis must be an integer"),
        ({"schedule": "fast"}, "schedule must be one of"),
    ],
)
def test_bad_input_is_named(changes, message):
    names = ("rewards", "values", "next_values", "terminated", "truncated")
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.gae(**dict(zip(names, trajectory((4, 2)), strict=True)) | changes)


def test_each_estimators_own_arguments_are_checked():
    data = r, v, _, dones, _ = trajectory()
    with pytest.raises(jaxrl.InputError, match=r"need \(20, 5\): T\+1"):
        jaxrl.compute_gae(r, v, dones)
    with pytest.raises(jaxrl.InputError, match="n must be a whole number"):
        jaxrl.n_step_returns(r, *data[2:], n=0)
    with pytest.raises(jaxrl.InputError, match="ratios must be at least 0"):
        jaxrl.vtrace(*data, ratios=v)  # log-ratios by mistake


def test_a_concrete_gamma_is_checked_under_jit():
    with pytest.raises(jaxrl.InputError, match="gamma"):
        jax.jit(partial(jaxrl.gae, gamma=jnp.float32(1.5)))(*trajectory())
