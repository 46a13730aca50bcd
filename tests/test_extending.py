"""What a researcher adds with public names only: the manual's examples run, and they learn."""

import re
from pathlib import Path
from types import SimpleNamespace

import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxrl
from tests.probes import KEY, Chain, small_ppo


def run_page(name):
    text, names = (
        (Path(__file__).parents[1] / "docs" / name).read_text("utf-8"),
        {"__name__": __name__},
    )
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    return SimpleNamespace(**names)


@pytest.fixture(scope="module")
def page():
    return run_page("extending.md")


def test_the_estimators_page_runs():
    assert run_page("estimators.md").returns.tolist() == [10, 1]


def test_train_has_a_derivative(page):
    difference = (page.final_loss(0.91) - page.final_loss(0.89)) / 0.02
    assert page.slope == pytest.approx(float(difference), rel=0.05)


def solve(agent, env):
    """The run of an agent that must find the shortest way."""
    run = jaxrl.train(agent, env, KEY, steps=10_000)
    assert run.metrics["episode_return"][-1] > -env.length - 1
    assert jaxrl.evaluate(run.policy, env, KEY, episodes=2).returns.tolist() == [-env.length] * 2
    return run


def test_an_own_environment_trains_and_a_change_to_it_counts(page):
    env = page.Corridor()
    solve(small_ppo(), env)
    env.length = 3
    solve(small_ppo(), env)


def test_a_third_agent_trains_and_can_be_swept(page):
    solve(page.Reinforce(), page.env)
    assert page.state.iteration < page.state.iterations  # the page's loop stopped early

    def last_return(lr):
        run = jaxrl.train(page.Reinforce(lr=lr), page.env, KEY, steps=10_000)
        return run.metrics["episode_return"][-1]

    frozen, learning = jax.vmap(last_return)(np.array([0, 0.03]))
    assert frozen < -10 < -5 < learning


def test_an_auxiliary_loss_trains_and_reports(page):
    def only_reported(*arguments):
        return jaxrl.ppo_loss(*arguments)[0], page.with_place(*arguments)[1]

    trained, untrained = (
        solve(small_ppo(loss=loss), page.env).metrics["place_loss"][-1]
        for loss in (page.with_place, only_reported)
    )
    assert trained < untrained / 10


def test_an_own_torso_and_estimator_train(page):
    agent = small_ppo(actor_torso=page.Normed(), actor_hidden=..., estimator=page.three_step)
    assert "LayerNorm_0" in solve(agent, page.env).policy.params["torso"]


@pytest.mark.parametrize(
    ("torso", "message"),
    [
        (nn.BatchNorm(use_running_average=False), "LayerNorm for BatchNorm"),
        (nn.DenseGeneral((2, 3)), r"one \[batch, features\] array"),
    ],
)
def test_a_torso_that_cannot_work_is_refused(torso, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.train(small_ppo(actor_torso=torso, actor_hidden=...), Chain(), KEY, steps=1)


def test_an_agent_learns_in_a_users_own_loop():
    agent, spec = small_ppo(), jaxrl.EnvSpec(jaxrl.Box(-1, 1, (1,)), jaxrl.Discrete(2))
    state, obs = jax.jit(agent.init, static_argnums=1)(KEY, spec), np.zeros((8, 16, 1), np.float32)
    act, update, ends = jax.jit(agent.act), jax.jit(agent.update), np.ones((8, 16), bool)
    for key in jax.random.split(KEY, 10):
        steps = [
            act(state, row, k)[1:] for row, k in zip(obs, jax.random.split(key, 8), strict=True)
        ]
        action, extras = jax.tree.map(lambda *rows: np.stack(rows), *steps)
        rollout = jaxrl.Transition(obs, action, np.float32(action), obs, ends, ~ends, extras)
        state, _ = update(state, rollout, key, 0.0)
    assert action.mean() > 0.9
