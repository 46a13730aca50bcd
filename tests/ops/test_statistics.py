import jax
import numpy as np
import pytest

from jaxrl.ops.statistics import HISTOGRAM_EDGES, advantage_statistics
from tests.probes import on_two_shards
from tests.reports.batches import GAMMA, correct, healthy

SHAPE = (32, 8)
statistics = jax.jit(advantage_statistics)


def arrays(batch):
    advantages = correct(batch)
    return [*batch.values(), advantages, advantages / 3 + 1]


def expected(batch, where):
    advantages, errors = correct(batch)[where], correct(batch, lam=0)[where]
    values, normalized = batch["values"][where], advantages / 3 + 1
    returns = correct(batch, lam=1)[where] + values
    scores = (advantages - advantages.mean()) / advantages.std()
    spread = {"advantage": advantages, "normalized": normalized, "td_error": errors}
    spread["observed_return"] = returns
    return {
        **{f"{name}_mean": x.mean() for name, x in spread.items()},
        **{f"{name}_std": x.std() for name, x in spread.items()},
        "advantage_max": abs(advantages).max(),
        "normalized_max": abs(normalized).max(),
        "td_error_rms": np.sqrt(np.mean(errors**2)),
        "reward_rms": np.sqrt(np.mean(batch["rewards"][where] ** 2)),
        "value_std": values.std(),
        "value_correlation": np.corrcoef(values, returns)[0, 1],
        "advantage_histogram": np.histogram(scores, [-99, *HISTOGRAM_EDGES, 99])[0] / scores.size,
    }


def assert_close(got, want):
    assert got.keys() == want.keys()
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("seed", range(3))
def test_they_match_numpy(seed):
    batch = healthy(seed, SHAPE)
    assert_close(statistics(*arrays(batch), gamma=GAMMA), expected(batch, np.ones(SHAPE, bool)))


def test_absent_entries_count_for_nothing_on_one_device_or_several():
    batch = healthy(0, SHAPE)
    where = np.random.default_rng(0).random(SHAPE) < np.linspace(0.1, 1, SHAPE[1])
    *given, advantages, normalized = arrays(batch)
    given += [np.where(where, advantages, np.nan), np.where(where, normalized, 1e9)]
    assert_close(statistics(*given, gamma=GAMMA, where=where), expected(batch, where))

    def shard(where, *given):
        return statistics(*given, gamma=GAMMA, where=where)

    halves = [x.reshape(SHAPE[0], 2, -1) for x in (where, *given)]
    both = on_two_shards(shard, *(x.swapaxes(0, 1) for x in halves))
    assert_close(both, expected(batch, where))


def test_a_critic_of_noise_is_not_flattered():
    batch = healthy(0, SHAPE)
    noise = 30 * np.random.default_rng(1).normal(size=SHAPE)
    batch |= {"values": noise, "next_values": np.zeros(SHAPE)}
    assert abs(statistics(*arrays(batch), gamma=GAMMA)["value_correlation"]) < 0.2


@pytest.mark.parametrize("value", [0.0, 0.1, 12345.678])
@pytest.mark.parametrize("present", [True, False])
def test_constants_have_no_spread_and_no_nan(value, present):
    same, ends = np.full(SHAPE, value), np.ones(SHAPE, bool)
    got = statistics(same, same, same, ends, ends, same, same, gamma=GAMMA, where=ends & present)
    assert all(np.isfinite(x).all() for x in got.values())
    assert got["advantage_std"] == got["value_correlation"] == 0
    assert got["advantage_histogram"][len(HISTOGRAM_EDGES) // 2] == present
