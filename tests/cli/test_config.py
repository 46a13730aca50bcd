import json
import shlex
from pathlib import Path

import pytest

import jaxrl
from tests.experiments.runs import PPO, as_flags, assert_same, timeless

SMALL = f"{shlex.join(as_flags(PPO))} --env simple_spread --env-option N=2"
TOML = """# Für den Entwurf
agent = "ppo"
steps = 1e3
tuned = false
num-envs = 8
actor_hidden = [8, 8]
max_grad_norm = "none"
advantage_norm = "none"

[env]
name = "simple_spread"
N = 2
"""
WANTED = {
    "agent": jaxrl.PPO(num_envs=8, actor_hidden=(8, 8), max_grad_norm=None, advantage_norm="none"),
    "env": jaxrl.make("simple_spread", N=2),
    "key": 0,
    "steps": 1000,
}


def test_a_runs_own_file_repeats_it_and_flags_override_it(jaxrl_):
    first = jaxrl_(f"train {SMALL} --steps 512 --seed 3 --eval-every 200 --shards 2 --out a")
    jaxrl_("train --config a/config.json --out b")
    assert timeless(Path("a")) == timeless(Path("b")) and "best evaluation" in first
    assert_same(jaxrl.load_run("a").state, jaxrl.load_run("b").state)

    jaxrl_(
        "train ppo --config a --lam 0.5 --seed 4 --env-option local_ratio=0 --start a/best --out c"
    )
    before, after = (json.loads(Path(name, "config.json").read_text()) for name in "ac")
    assert after["agent"] == before["agent"] | {"lam": 0.5} and after["start"]
    assert after["env"]["options"] == before["env"]["options"] | {"local_ratio": 0}
    assert after["key"]["data"] == [0, 4] and after["eval_every"] == 200

    assert "is for PPO; got the agent SAC" in jaxrl_("train sac --config a", 1)
    Path("a/config.json").write_text(json.dumps(before | {"stpes": 5}))
    assert "no entry 'stpes'. Did you mean 'steps'" in jaxrl_("train --config a", 1)
    assert "| PPO, lam=0.5" not in (table := jaxrl_("report b c --out table.md"))
    assert "local\\_ratio=0 |" in table and Path("table.md").read_text() in table


def test_a_search_is_scored_again_and_its_own_file_repeats_it(jaxrl_):
    search = "--search value_coef=log:0.1:1 env.local_ratio=0:1 --trials 2 --rescore 2"
    first = jaxrl_(f"sweep {SMALL} --steps 256 {search} --out a")
    assert "on fresh seeds" in first and Path("a/policies/setting=1,seed=0").exists()
    jaxrl_("sweep --config a --out b")
    assert Path("a/metrics.csv").read_bytes() == Path("b/metrics.csv").read_bytes()
    assert "which is for `jaxrl sweep`" in jaxrl_("train --config a", 1)
    assert "the sweep varies value_coef" in jaxrl_("sweep --config a --value-coef 1", 1)
    assert "Did you mean 'entropy'" in jaxrl_("sweep --config a --metric entrpy --out c", 1)
    assert not Path("c").exists()
    assert "LOW:HIGH" in jaxrl_(f"sweep {SMALL} --search value_coef=lin:0:1", 1)
    assert "without a search" in jaxrl_(f"sweep {SMALL} --trials 3", 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_editors_save_it(encoding, newline, tmp_path):
    (file := tmp_path / "a.toml").write_text(TOML, encoding, newline=newline)
    assert jaxrl.load_config(file) == WANTED


def test_changes_reach_sizes_and_single_options(tmp_path):
    (file := tmp_path / "a.toml").write_text(
        f"eval_every = 9\n{TOML}[eval_env_options]\nmax_cycles = 7"
    )
    made = jaxrl.load_config(file, wide=True, eval_env_options={"local_ratio": 0})
    assert made["agent"].num_envs == 2048 and made["agent"].actor_hidden == (8, 8)
    assert made["eval_env"] == jaxrl.make("simple_spread", N=2, max_cycles=7, local_ratio=0)


def test_other_layouts_and_changes(tmp_path):
    (file := tmp_path / "a.toml").write_text(
        'env = "simple_spread"\nseeds = 3\n[agent]\nname = "MADDPG"\ntau = 0.5\n'
        '[env_options]\nN = 2\n[grid]\nenv.local_ratio = [0, 1]\nmax-grad-norm = [1, "none"]\n'
    )
    loaded, tuned = (
        jaxrl.load_config(file, seed=2, gamma=0.5),
        jaxrl.tuned("maddpg", "simple_spread"),
    )
    assert loaded["agent"] == jaxrl.MADDPG(**tuned.settings | {"tau": 0.5, "gamma": 0.5})
    assert loaded["env"] == jaxrl.make("simple_spread", N=2, continuous_actions=True)
    assert loaded["grid"] == {"env.local_ratio": [0, 1], "max_grad_norm": [1, None]}
    assert (loaded["key"], loaded["seeds"], loaded["steps"]) == (2, 3, tuned.steps)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lamda = 0.9\n" + TOML, "unknown key 'lamda'. Did you mean 'lam'"),
        ("eval_evry = 9\n" + TOML, "Did you mean 'eval_every'"),
        (TOML + "lam = 0.9", "SimpleSpread has no setting 'lam'"),
        ("num_envs = 4\n" + TOML, "gives 'num_envs' twice"),
        ("lam = 0,9\n" + TOML, "must be JSON, or TOML .* line 1"),
        ("agent = “ppo”", "must be JSON, or TOML"),
        ("env = 'simple_spread'", "must name an agent"),
        ("agent = 'ppo'", "An environment is needed"),
        ("grid = 3\n" + TOML, "'grid' in .* must be a table"),
    ],
)
def test_a_mistake_is_named(text, message, tmp_path):
    (file := tmp_path / "a.toml").write_text(text, "utf-8")
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.load_config(file)
