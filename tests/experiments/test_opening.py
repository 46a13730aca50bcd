"""Opening a folder whose config.json was edited, or came from a stranger."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jaxrl
from jaxrl.cli.main import main
from tests.envs.host.marks import needs_registry
from tests.experiments.runs import JAXRL, fit, snapshot

HELPER = "import pathlib; pathlib.Path('ran').touch()"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    fit(folder := tmp_path_factory.mktemp("run"), 1)
    return folder


@pytest.fixture
def run(made, tmp_path, monkeypatch):
    """A run in ./shared, with the current folder on the path as under `python -m`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield shutil.copytree(made, tmp_path / "shared")
    for name in ("shared", "shared.helper", "helper"):
        sys.modules.pop(name, None)


def edit(run, **changes):
    path = run / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def name_env(run, name, **options):
    edit(run, env={"name": name, "options": options})


@pytest.mark.parametrize("opening", [jaxrl.load_env, jaxrl.load_run, jaxrl.resume])
@pytest.mark.parametrize(
    "name",
    [
        "gymnasium:shared.helper:CartPole-v1",
        "gymnasium:helper:CartPole-v1",
        "pettingzoo:shared.helper",
        "pettingzoo:helper",
    ],
)
def test_no_code_beside_a_run_is_imported(run, opening, name):
    for folder in (run, run.parent):
        (folder / "helper.py").write_text(HELPER)
    name_env(run, name)
    with pytest.raises(jaxrl.InputError, match=r"module (shared\.)?helper.*--env"):
        opening(run)
    assert not Path("ran").exists()


def test_nor_from_another_folder_or_through_an_option(run, monkeypatch):
    (run / "helper.py").write_text(HELPER)
    (packages := run.parent / ".venv/site-packages").mkdir(parents=True)
    (packages / "plugins_env.py").write_text(
        "import importlib\ndef parallel_env(plugin): importlib.import_module(plugin)"
    )
    monkeypatch.syspath_prepend(packages)
    monkeypatch.chdir(packages.parent)
    name_env(run, "pettingzoo:plugins_env", plugin="shared.helper")
    with pytest.raises(jaxrl.InputError, match=r"module shared\.helper"):
        jaxrl.load_env(run)
    assert sys.modules.pop("plugins_env") and not Path("ran").exists()


def test_a_runs_files_do_not_pass_for_installed_packages(run):
    (run / "jax_plugins").mkdir()  # JAX imports whatever it finds in a package of this name
    for name in ("jax.py", "jax_plugins/mine.py"):
        (run / name).write_text(HELPER)
    env = os.environ | {"PYTHONPATH": str(Path(jaxrl.__file__).parents[1])}
    subprocess.run([*JAXRL, "evaluate", ".", "--episodes=2"], cwd=run, env=env, check=True)
    assert not (run / "ran").exists()


def test_python_m_finds_a_module_that_the_user_names(run):
    Path("helper.py").write_text(HELPER)
    env = os.environ | {"PYTHONPATH": str(Path(jaxrl.__file__).parents[1])}
    command = [*JAXRL, "evaluate", run, "--env=gymnasium:helper:CartPole-v1"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert Path("ran").exists() and "The policy is for" in done.stderr


@needs_registry
def test_installed_packages_open(run):
    name_env(run, "pettingzoo:mpe2.simple_spread_v4", N=2)
    assert len(jaxrl.load_env(run).spec.agents) == 2


def test_a_module_that_is_named_again_is_imported(run):
    Path("helper.py").write_text(HELPER)
    name = "gymnasium:helper:CartPole-v1"
    fit("own", 1, env=jaxrl.make(name))
    assert jaxrl.load_env("own").name == name
    del sys.modules["helper"]
    assert main(["resume", "own", "--episodes=0"]) == 1
    assert main(["resume", "own", "--episodes=0", "--env", name]) == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": "simple_spread"}, "'env' in .* must be an object.*got 'simple_spread'"),
        ({"env": {"name": "simple_spread"}}, "'env' in .* must be an object"),
        ({"env": {"name": "simple_spread", "options": {"M": 2}}}, "'env' in .*'M'"),
        ({"env": {"name": "simple_spread", "options": {"N": {"class": "array"}}}}, "'env' in"),
        ({"agent": "ppo"}, "'agent' in .* must be an object"),
        ({"agent": {"class": "PPO", "lamda": 1}}, "'agent' in .*lamda"),
        ({"agent": {"class": "PPO", "lam": 7}}, "'agent' in .*lam must be in"),
        ({"agent": {"class": "list"}}, "'agent' in .*items"),
        ({"key": {"class": "key"}}, "'key' in"),
        ({"key": "seven"}, "'key' in"),
        ({"steps": "1e6"}, "'steps' in .* must be a whole number"),
        ({"shards": None}, "'shards' in .* must be a whole number"),
        ({"checkpoint_every": "often"}, "checkpoint_every must be"),
        ({"divergence": True}, "'divergence' in"),
        ({"axes": 3}, "'axes' in"),
        ({"axes": {"seed": [0], "tau": [1]}}, "'axes' in .* with 'seed' last"),
    ],
)
def test_a_bad_entry_is_named(run, changes, message):
    edit(run, **changes)
    before = snapshot(run)
    with pytest.raises(jaxrl.JaxrlError, match=message):
        jaxrl.resume(run)
    assert main(["resume", str(run)]) == 1 and snapshot(run) == before
