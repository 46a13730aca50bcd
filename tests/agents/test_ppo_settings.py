"""Each of PPO's settings changes the result, or is refused."""

import chex
import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import jaxrl
from tests.agents.settings import (
    SHARED_CHANGES,
    assert_each_number_matters,
    assert_each_other_setting_matters,
)
from tests.probes import KEY, Chain, Quiz, Team, small_ppo, weights_of
from tests.training.toys import Target


def test_each_number_changes_the_result():
    agent = small_ppo(clip=0.05, entropy_coef=0.01, value_clip=0.05, target_kl=0.01, epochs=4)
    agent = agent.replace(min_advantage_std=5)
    assert_each_number_matters(agent, Target(), steps=128 * 3)


class Sharp(jaxrl.CategoricalHead):
    def __call__(self, outputs, *rest):
        return super().__call__(2 * outputs, *rest)


def halved(fn):
    return lambda *args, **kwargs: jax.tree.map(lambda x: x / 2, fn(*args, **kwargs))


def test_each_other_setting_changes_the_program():
    changes = [
        *SHARED_CHANGES,
        {"epochs": 1},
        {"minibatches": 1},
        {"critic": "local"},
        {"advantage_norm": "center"},
        {"memory": 4},
        {"shared_torso": True, "critic": "local", "critic_hidden": ...},
        {"head": Sharp()},
        {"loss": halved(jaxrl.ppo_loss)},
        {"estimator": halved(jaxrl.gae)},
    ]
    assert_each_other_setting_matters(small_ppo, Team(), changes, but=["stagger", "team_reward"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"minibatches": 7}, "minibatches=7 does not divide the batch of 128"),
        ({"minibatches": 32, "memory": 4}, "must divide the 16 environments"),
        ({"max_grad_norm": 0}, "max_grad_norm must be at least"),
        ({"gamma": 1.5}, r"gamma must be in \[0, 1\]"),
        ({"advantage_norm": "yes"}, "advantage_norm must be one of"),
        ({"advantage_norm": "none", "min_advantage_std": 1}, "advantage_norm that divides"),
        ({"normalize_rewards": False, "min_advantage_std": 1}, "needs normalize_rewards"),
        ({"learning_rate": 1e-3}, "no setting 'learning_rate'"),
        ({"optimizer": optax.adam(1e-3)}, "function of the learning rate"),
        ({"actor_torso": nn.Dense}, "Linen module instance"),
        ({"actor_torso": nn.Dense(3)}, "actor_hidden=.* would do nothing"),
        ({"initial_std": 0.123}, "initial_std=.* would do nothing"),
        ({"shared_actors": True}, "shared_actors=.* would do nothing"),
        ({"shared_torso": True}, "critic_hidden=.* would do nothing"),
        ({"head": jaxrl.GaussianHead()}, "GaussianHead needs a Box"),
        ({"critic": "local"}, "critic=.* would do nothing"),
        ({"target_kl": 1, "loss": lambda _, now, __: (now.value.sum(), {})}, "named 'kl'"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(settings, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.train(small_ppo(**settings), Quiz(answer="discrete"), KEY, steps=1)


def test_the_critics_noise_is_not_scaled_up_once_a_task_is_solved():
    metrics = jaxrl.train(small_ppo(), Chain(), KEY, steps=128 * 60).metrics
    spread = metrics["advantage_std"]
    assert spread[-1] < 0.05 < spread[0]
    np.testing.assert_allclose(metrics["normalized_std"], np.minimum(spread / 0.05, 1), rtol=1e-3)


def unit_steps(rate):
    """An optimiser that adds its rate to every parameter."""
    return optax.stateless(lambda grads, _: jax.tree.map(lambda g: 0 * g + rate, grads))


@pytest.mark.parametrize(("epochs", "minibatches"), [(1, 1), (3, 4)])
def test_the_rate_reaches_its_end_value_at_the_last_update(epochs, minibatches):
    agent = small_ppo(epochs=epochs, minibatches=minibatches, optimizer=unit_steps, anneal_to=0.1)
    run = jaxrl.train(agent.replace(critic_lr=0.02), Chain(), KEY, steps=128 * 4)
    rates = np.linspace(0.01, 0.001, 4)
    np.testing.assert_allclose(run.metrics["actor_lr"], rates, rtol=1e-5)
    np.testing.assert_allclose(run.metrics["critic_lr"], 2 * rates, rtol=1e-5)
    moved = [weights_of(run.state.agent)[role]["head"]["bias"][0] for role in ("actor", "critic")]
    np.testing.assert_allclose(moved, epochs * minibatches * rates.sum() * np.array([1, 2]), 1e-5)


def test_each_networks_gradient_is_clipped_by_itself():
    agent = small_ppo(epochs=1, minibatches=1, optimizer=optax.sgd, max_grad_norm=1e-3)
    agent = agent.replace(actor_lr=100, critic_lr=200)
    before = jaxrl.init(agent, Chain(), KEY, steps=1000)
    after, metrics = jaxrl.step(agent, Chain(), before)
    change = optax.tree.sub(weights_of(after.agent), weights_of(before.agent))
    for role, norm in ("actor", 0.1), ("critic", 0.2):
        np.testing.assert_allclose(optax.tree.norm(change[role]), norm, rtol=1e-4)
        assert metrics[f"{role}_grad_norm"] > 2e-3  # reported before clipping


def test_the_kl_stop_skips_the_remaining_steps():
    def train(**settings):
        return jaxrl.train(small_ppo(epochs=4, **settings), Quiz(), KEY, steps=128)

    lax, strict = train(target_kl=1e9), train(target_kl=1e-5)
    assert (lax.metrics["updates"], strict.metrics["updates"]) == (8, 1)
    chex.assert_trees_all_close(lax.policy, train().policy, atol=1e-4)


def decay_kernels(rate):
    return optax.adamw(rate, mask=lambda params: jax.tree.map(lambda x: x.ndim > 1, params))


@pytest.mark.parametrize("optimizer", [decay_kernels, optax.contrib.muon, optax.lbfgs])
def test_optimisers_with_masks_matrices_and_line_searches_learn(optimizer):
    rate = {decay_kernels: 0.01, optax.contrib.muon: 0.05, optax.lbfgs: 1}[optimizer]
    agent = small_ppo(critic_optimizer=optimizer, critic_lr=rate, max_grad_norm=None)
    run = jaxrl.train(agent, Chain(), KEY, steps=128 * 60)
    np.testing.assert_allclose(agent.value(run.state.agent, np.arange(3)), [2.52, 2.8, 2], atol=0.1)
