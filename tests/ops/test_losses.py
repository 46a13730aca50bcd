import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.ops.distributions import Categorical

AGENT = jaxrl.PPO(clip=0.2, entropy_coef=0.1, value_clip=None)
RATIOS, ADVANTAGES = np.array([1.5, 1.5, 0.5, 0.5, 1.1]), np.array([1.0, -1, 1, -1, 2])
BATCH = jaxrl.Minibatch(
    sample=np.zeros((5, 1), int),
    log_prob=np.log(0.5 / RATIOS),
    value=np.zeros(5),
    advantage=ADVANTAGES,
    target=np.array([3.0, 3, -1, -1, 1]),
)


def loss(agent=AGENT, batch=BATCH, logits=(0.0, 0.0)):
    distribution = Categorical(np.zeros((5, 2)) + jax.numpy.asarray(logits), (2,))
    return jaxrl.ppo_loss(agent, jaxrl.Prediction(distribution, np.ones(5)), batch)


def test_the_loss_is_the_papers_on_each_side_of_the_clip():
    total, metrics = loss()
    actor, critic = -(1.2 - 1.5 + 0.5 - 0.8 + 2.2) / 5, (4 + 4 + 4 + 4 + 0) / 10
    expected = {
        "actor_loss": actor,
        "critic_loss": critic,
        "entropy": np.log(2),
        "kl": np.mean(RATIOS - 1 - np.log(RATIOS)),
        "clip_fraction": 0.8,
    }
    assert {name: float(metrics[name]) for name in expected} == pytest.approx(expected, abs=1e-6)
    assert total == pytest.approx(actor - 0.1 * np.log(2) + critic)


def test_only_steps_that_gained_too_much_lose_their_gradient():
    gradient = jax.grad(lambda logits: loss(logits=logits)[0])(np.zeros((5, 2)))
    assert (abs(gradient[:, 0]) > 1e-6).tolist() == [False, True, True, False, True]


def test_value_clipping_takes_the_larger_error():
    _, metrics = loss(AGENT.replace(value_clip=0.5))
    assert metrics["critic_loss"] == pytest.approx((2.5**2 + 2.5**2 + 4 + 4 + 0.5**2) / 10)


def test_absent_agents_are_left_out_of_the_means():
    _, metrics = loss(batch=BATCH.replace(alive=np.arange(5) == 4))
    assert (metrics["actor_loss"], metrics["critic_loss"]) == pytest.approx((-2.2, 0))


def test_a_wild_ratio_stays_finite():
    assert np.isfinite(loss(batch=BATCH.replace(log_prob=np.full(5, -1e4)))[0])
