from functools import partial

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxrl.ops.distributions import Categorical, Gaussian

close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5)
OUTPUTS = np.random.default_rng(0).normal(size=(4, 2, 5)).astype(np.float32)
LOG_STD = np.float32([-1, 0, 0.5, 1, -2])


def test_categorical_groups_are_independent_softmaxes():
    distribution = Categorical(OUTPUTS, (2, 3))
    first, second = special.softmax(OUTPUTS[..., :2], -1), special.softmax(OUTPUTS[..., 2:], -1)
    close(distribution.log_prob(np.tile([1, 2], (4, 2, 1))), np.log(first[..., 1] * second[..., 2]))
    close(distribution.entropy(), stats.entropy(first, axis=-1) + stats.entropy(second, axis=-1))
    close(distribution.mode(), np.stack([first.argmax(-1), second.argmax(-1)], -1))


def test_categorical_samples_come_as_often_as_their_probability():
    logits = OUTPUTS[0, 0]
    samples = Categorical(np.tile(logits, (20_000, 1)), (2, 3)).sample(jax.random.key(0))
    joint = np.outer(special.softmax(logits[:2]), special.softmax(logits[2:]))
    close(np.bincount(np.asarray(samples) @ [3, 1]) / 20_000, joint.ravel(), atol=0.012)


@pytest.mark.parametrize("used", [None, np.array([True, True, False, True, False])])
def test_gaussian_matches_scipy_without_its_padding(used):
    distribution, oracle = Gaussian(OUTPUTS, LOG_STD, used), stats.norm(OUTPUTS, np.exp(LOG_STD))
    where = True if used is None else used
    close(distribution.log_prob(-OUTPUTS), oracle.logpdf(-OUTPUTS).sum(-1, where=where))
    close(distribution.entropy(), oracle.entropy().sum(-1, where=where))


def test_gaussian_samples_have_its_mean_and_spread():
    samples = Gaussian(np.tile(OUTPUTS[0, 0], (5000, 1)), LOG_STD).sample(jax.random.key(0))
    scores = (np.asarray(samples) - OUTPUTS[0, 0]) / np.exp(LOG_STD)
    assert stats.kstest(scores.ravel(), "norm").pvalue > 1e-4
