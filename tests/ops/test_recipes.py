import numpy as np
import pytest

import jaxrl
from tests.reports.batches import correct, healthy

BATCH = healthy(0, (32, 8))


@pytest.mark.parametrize(
    ("entropy", "lam"), [(0, 0.8), (-3, 0.8), (np.log(2), 0.9), (np.log(4), 0.95), (99, 1)]
)
def test_entropy_multiplies_the_trace_length_by_the_number_of_choices(entropy, lam):
    got, _ = jaxrl.entropy_gae(**BATCH, entropy=np.full((32, 8), entropy), lam=0.8)
    np.testing.assert_allclose(got, correct(BATCH, lam=lam), atol=1e-3)


def test_each_step_has_its_own_lambda():
    zeros = [0, 0, 0]
    entropy = np.log([2, 4, 8])
    got, _ = jaxrl.entropy_gae([0, 0, 1], *[zeros] * 4, entropy=entropy, gamma=1, lam=0)
    np.testing.assert_allclose(got, [0.5 * 0.75, 0.75, 1], rtol=1e-6)


def test_normalised_discounting_scales_only_the_rewards():
    got, returns = jaxrl.normalized_gae(**BATCH)
    want = correct(BATCH | {"rewards": 0.01 * BATCH["rewards"]})
    np.testing.assert_allclose(got, want, atol=1e-3)
    np.testing.assert_allclose(returns, want + BATCH["values"], atol=1e-3)


@pytest.mark.parametrize("gamma", [0.5, 0.999])
def test_a_constant_reward_is_its_own_value_at_any_gamma(gamma):
    same, never = np.full((32, 8), 3), np.zeros((32, 8), bool)
    advantages, _ = jaxrl.normalized_gae(same, same, same, never, never, gamma=gamma)
    np.testing.assert_allclose(advantages, 0, atol=1e-5)


def test_bad_input_is_named():
    with pytest.raises(jaxrl.InputError, match="gamma must be below 1"):
        jaxrl.normalized_gae(**BATCH, gamma=1)
    with pytest.raises(jaxrl.InputError, match="entropy has shape"):
        jaxrl.entropy_gae(**BATCH, entropy=np.ones(8))


def test_they_plug_into_ppo():
    def first(estimator):
        agent = jaxrl.PPO(
            **{"num_envs": 4, "rollout_steps": 8, "epochs": 1, "minibatches": 1, "lam": 0.0},
            **{"actor_hidden": (), "critic_hidden": (), "gamma": 0.9},
            normalize_rewards=False,
            estimator=estimator,
        )
        metrics = jaxrl.train(agent, jaxrl.make("gymnasium:CartPole-v1"), 0, steps=32).metrics
        return {name: x[0].tolist() for name, x in metrics.items()}

    # At lambda 0 the advantages would be the TD errors, but for the entropy.
    adapted, scaled = first(jaxrl.entropy_gae), first(jaxrl.normalized_gae)
    assert adapted["advantage_mean"] > 1.3 * adapted["td_error_mean"] > 0
    assert scaled["advantage_mean"] == pytest.approx(adapted["td_error_mean"] - 0.9, abs=1e-3)
    assert scaled["td_error_mean"] == pytest.approx(scaled["advantage_mean"], abs=1e-5)
