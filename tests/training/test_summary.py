import numpy as np
import pytest
from scipy import stats

from jaxrl.training.summary import (
    Score,
    Summary,
    bootstrap_interval,
    final_score,
    interquartile_mean,
)


@pytest.mark.parametrize("count", range(1, 14))
def test_interquartile_mean_is_scipys_trimmed_mean(count):
    scores = np.random.default_rng(count).normal(size=(3, count))
    np.testing.assert_allclose(interquartile_mean(scores), stats.trim_mean(scores, 0.25, axis=1))


def test_the_interval_covers_the_truth_about_as_often_as_it_says():
    samples = np.random.default_rng(0).normal(size=(300, 30))
    covered = [low < 0 < high for low, high in map(bootstrap_interval, samples)]
    assert 0.9 < np.mean(covered) < 0.99


def test_final_score_weighs_episodes_and_skips_rows_without_any():
    curve, episodes = np.full(30, np.nan), np.zeros(30)
    assert np.isnan(final_score(curve, episodes))
    curve[[3, 10]], episodes[[3, 10]] = (1, 2), 1
    assert final_score(curve, episodes) == 2
    curve[[27, 29]], episodes[[27, 29]] = (10, 20), (3, 1)
    assert final_score(curve, episodes) == 12.5


def test_a_setting_does_not_win_by_its_survivors():
    fragile = Score.of({"lr": 1.0}, np.array([9.0, 99.0]), np.array([False, True]))
    steady = Score.of({"lr": 0.1}, np.array([1.0, 2.0]), np.array([False, False]))
    assert fragile.iqm == 9
    assert Summary("", (fragile, steady)).best is steady
