"""An Optax schedule in place of a setting."""

import jax
import numpy as np
import optax
import pytest

import jaxrl
from tests.agents.test_ppo_settings import unit_steps
from tests.experiments.runs import assert_same, fit, stopping_after
from tests.probes import KEY, Chain, Quiz, small_maddpg, small_ppo

FALLING = optax.linear_schedule(0.1, 0, 100)


def test_each_gradient_step_takes_its_own_rate_and_the_first_is_logged():
    agent = small_ppo(actor_lr=FALLING, optimizer=unit_steps)
    run, rates = jaxrl.train(agent, Chain(), KEY, steps=128 * 3), FALLING(np.arange(12))
    np.testing.assert_allclose(run.policy.params["head"]["bias"], rates.sum(), rtol=1e-5)
    np.testing.assert_allclose(run.metrics["actor_lr"], rates[::4], rtol=1e-5)


def test_a_coefficient_changes_within_an_iteration():
    def loss(agent, prediction, batch):
        return jaxrl.ppo_loss(agent, prediction, batch)[0], {"seen": agent.entropy_coef}

    run = jaxrl.train(small_ppo(entropy_coef=FALLING, loss=loss), Chain(), KEY, steps=128 * 3)
    values = FALLING(np.arange(12)).reshape(3, 4)
    np.testing.assert_allclose(run.metrics["seen"], values.mean(1), rtol=1e-5)
    np.testing.assert_allclose(run.metrics["entropy_coef"], values[:, 0], rtol=1e-5)


@pytest.mark.parametrize(
    "agent",
    [small_ppo(value_clip=1, target_kl=1), small_maddpg(), small_maddpg(replay="host")],
    ids=["PPO", "MADDPG", "host replay"],
)
def test_any_number_may_be_one_and_a_constant_one_changes_nothing(agent):
    agent = agent.replace(anneal_to=1)
    numbers = {n: x for n, x in vars(agent).items() if isinstance(x, float)}
    numbers = {
        n: x for n, x in numbers.items() if n not in ("anneal_to", "initial_std", "critic_lr")
    }
    scheduled = agent.replace(**{n: optax.constant_schedule(x) for n, x in numbers.items()})
    plain, run = (jaxrl.train(x, Quiz(), KEY, steps=128 * 4) for x in (agent, scheduled))
    np.testing.assert_allclose(run.metrics["critic_loss"], plain.metrics["critic_loss"], rtol=1e-3)
    assert {n: run.metrics[n][0] for n in numbers} == pytest.approx(numbers)


def test_exploration_follows_its_schedule():
    agent = small_maddpg(action_noise=FALLING)
    run = jaxrl.train(agent, Quiz(), KEY, steps=128 * 4)
    assert np.exp(run.policy.head.log_std) == pytest.approx(2 * FALLING(3 * 16))


def test_a_run_resumes_with_its_own_schedule_only(tmp_path):
    agent = small_ppo(actor_lr=FALLING)
    fit(tmp_path, agent=agent, **stopping_after(2))
    with pytest.raises(jaxrl.InputError, match=r"agent\.actor_lr"):
        jaxrl.resume(tmp_path, agent=agent.replace(actor_lr=optax.linear_schedule(0.1, 0, 50)))
    assert_same(jaxrl.resume(tmp_path, agent=agent, progress=False), fit(agent=agent))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jaxrl.PPO(lam=optax.linear_schedule(1, 2, 100)), r"schedule must be in \[0, 1\]"),
        (lambda: jaxrl.PPO(initial_std=FALLING), "initial_std must be a number"),
        (lambda: jaxrl.PPO(actor_lr=FALLING, critic_lr=FALLING, anneal_to=1), "would do nothing"),
        (lambda: jaxrl.make("simple_spread", local_ratio=FALLING), "only an Agent"),
    ],
)
def test_one_that_cannot_apply_is_refused(make, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jax.tree.leaves(make())
