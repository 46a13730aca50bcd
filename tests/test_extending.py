"""What a researcher adds with public names only: the manual's examples run, and they learn."""

import ast
import inspect
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.agents.registry import AGENTS
from jaxrl.cli.main import main
from tests.probes import KEY, Chain, small_ppo


def code_of(name):
    text = (Path(__file__).parents[1] / "docs" / name).read_text("utf-8")
    return "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))


def run_page(name):
    exec(code_of(name), names := {"__name__": __name__})
    return SimpleNamespace(**names)


@pytest.fixture(scope="module")
def page():
    return run_page("extending.md")


def test_the_estimators_page_runs():
    assert run_page("estimators.md").returns.tolist() == [10, 1]


def test_the_experiments_page_runs(tmp_path, monkeypatch):
    pytest.importorskip("gymnax")
    monkeypatch.chdir(tmp_path)
    run_page("experiments.md")
    assert "First" in Path("table.tex").read_text()
    text = (Path(__file__).parents[1] / "docs/experiments.md").read_text("utf-8")
    Path("pendulum.toml").write_text(re.findall(r"```toml\n(.*?)```", text, re.DOTALL)[0])
    assert jaxrl.load_config("pendulum.toml")["agent"].max_grad_norm is None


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
        (nn.BatchNorm(use_running_average=False), "argument `train`"),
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


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """The command line, in a folder where the page's classes are the module `mine`."""
    nodes = ast.parse(code_of("extending.md")).body
    kept = [x for x in nodes if isinstance(x, (ast.Import, ast.ImportFrom, ast.ClassDef))]
    (tmp_path / "mine.py").write_text("\n".join(map(ast.unparse, kept)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [x for x in sys.path if x])

    def run(words, status=0):
        assert main(words.split()) == status
        return "".join(capsys.readouterr())

    yield run
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    ("agent", "flags", "grid"),
    [
        ("mine:DQN", f"--lr 3e-3 --shards {jax.device_count()}", "epsilon=0.1,0.3"),
        ("mine:Curious", "--ppo.rollout-steps 16 --ppo.actor-lr 0.01", "ppo.lam=0.5,0.9"),
    ],
)
def test_the_pages_agents_get_every_command(command, agent, flags, grid):
    env = "--env mine:Corridor --env-option length=3"
    assert "Mean return: -3.00" in command(f"train {agent} {env} {flags} --steps 8000 --out a")
    assert "--agent my_module:MyAgent" in command(f"resume a {env}", status=1)
    assert "Mean return: -3.00" in command(f"resume a --agent {agent} {env} --steps 9000")
    assert "Mean return: -3.00" in command(f"evaluate a {env}")
    assert "Wrote" in command("export a") and "Wrote" in command("report a")
    flags = flags.partition(" --shards")[0]
    table = command(f"sweep {agent} {env} {flags} --steps 2000 --seeds 1 --grid {grid} --out b")
    assert grid.partition("=")[0] in table
    assert len(set(jaxrl.read_history("b").metrics["loss"][:, 0, -1])) == 2


def test_curiosity_learns_its_own_network(page):
    loss = solve(page.Curious(ppo=small_ppo()), page.env).metrics["novelty_loss"]
    assert loss[-1] < loss[0] / 10


def test_a_folder_cannot_name_a_function_to_call(tmp_path):
    config = '{"kind": "run", "format": 2, "env": {"name": "os:getcwd", "options": {}}}'
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(jaxrl.InputError, match="code of your own"):
        jaxrl.load_env(tmp_path)


@pytest.mark.parametrize("agent", AGENTS.values())
def test_our_agents_use_only_public_names(agent):
    """Type aliases, which do nothing, aside."""
    module = inspect.getmodule(agent)
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxrl"):
            for name in (x.name for x in node.names):
                assert name in jaxrl.__all__ or not callable(getattr(module, name)), name
        if isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_") or node.attr.endswith("__")
