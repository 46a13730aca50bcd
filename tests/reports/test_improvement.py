"""Whether the return improved, judged on real runs of tasks whose answers are known."""

import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.reports.baselines import Baselines
from jaxrl.training.blind import Blind
from tests.probes import Quiz, Team, small_ppo

AGENT, STEPS = small_ppo(), 128 * 60
NEVER = 1e9


class Coins(jaxrl.Config):
    """Each step shows a coin and pays `base`, `hit` for naming it, and `press` for action 1."""

    base: float = 0.0
    hit: float = 0.0
    press: float = 0.0
    length: float = 20.0
    spec = jaxrl.EnvSpec(jaxrl.Discrete(2), jaxrl.Discrete(2))

    def reset(self, key):
        coin = jax.random.randint(key, (), 0, 2)
        return (0, coin), coin

    def step(self, key, state, action):
        (time, coin), later = state, self.reset(key)[1]
        reward = self.base + self.hit * (action == coin) + self.press * action
        return (time + 1, later), jaxrl.TimeStep(later, reward, False, time + 1 >= self.length)


def train(agent=AGENT, **task):
    return jaxrl.train(agent, Coins(**task), 0, steps=STEPS)


def findings(run, **known):
    return {finding.name: finding for finding in jaxrl.diagnose_run(run, **known)}


def scores(text):
    found = re.search(r"final policy scores (\S+), and a random policy (-?[\d.]*\d)", text)
    return float(found[1]), float(found[2])


@pytest.mark.parametrize(
    "task",
    [
        {"hit": 1.0},
        {"hit": 1.0, "base": -1.0},  # the best return is 0, which no constant action gets
        {"hit": 1.0, "base": -3.0},
        {"hit": 1e-3, "base": -3e-3},
        {"hit": 1.0, "base": 10.0},
        {"hit": 1.0, "length": NEVER},
        {"hit": 1.0, "base": -1.0, "length": NEVER},
        {"press": -1.0, "length": NEVER},
        {"press": -1.0, "length": 1.0},
        {"base": 1.0},  # solved from the start
        {"base": 1.0, "length": NEVER},
        {"base": -1.0, "length": 1.0},
    ],
    ids=str,
)
def test_a_solved_task_is_not_said_to_stall(task):
    assert not findings(train(**task)).keys() & {"no_improvement", "entropy_collapse"}


def test_a_goal_that_is_never_reached_is_put_down_to_exploration_and_to_gamma():
    (finding,) = jaxrl.diagnose_run(train(base=-1.0, length=400.0))
    assert finding.evidence.startswith("The return did not improve")
    assert scores(finding.evidence) == (-400, -400)
    assert "exploration" in finding.advice and "Raise gamma: 0.9 looks" in finding.advice


def test_learning_only_to_avoid_costs_is_no_improvement():
    found = findings(train(press=-1.0))
    assert scores(found["no_improvement"].evidence) == pytest.approx((0, -10), abs=0.7)
    assert "exploration" in found["no_improvement"].advice
    assert found.keys() <= {"no_improvement", "entropy_collapse"}


def test_ppo_that_never_reaches_deep_seas_treasure_is_told_to_explore():
    pytest.importorskip("gymnax")
    # Its actions are shuffled in each cell, so no constant action avoids the costs.
    run = jaxrl.train(AGENT, jaxrl.make("DeepSea-bsuite", size=20), 0, steps=4 * STEPS)
    assert scores(findings(run)["no_improvement"].evidence) == pytest.approx((0, -5e-3), abs=3e-4)
    for found in findings(run), findings(run.metrics):
        assert "exploration" in found["no_improvement"].advice
        assert not any("normal" in finding.advice for finding in found.values())


@pytest.mark.parametrize("length", [1.0, 20.0, NEVER])
def test_a_run_without_rewards_is_told_to_explore(length):
    (finding,) = jaxrl.diagnose_run(train(length=length))
    assert "never saw a reward" in finding.evidence and "exploration" in finding.advice


def test_an_endless_task_whose_policy_froze_is_found_by_playing_it():
    run = train(hit=1.0, length=NEVER)
    wrong = run.replace(policy=Blind(Coins.spec))
    assert findings(wrong).keys() == {"no_improvement", "entropy_collapse"}
    assert "over 1,000 steps" in findings(wrong)["no_improvement"].evidence


def test_a_gain_that_only_exploration_earned_is_none():
    run = train(hit=1.0, base=10.0)
    assert "no_improvement" in findings(run.replace(policy=Blind(Coins.spec)))


def test_a_run_that_lost_its_environment_can_be_given_it_again():
    env = Coins(press=-1.0)
    run = jaxrl.train(AGENT, env, 0, steps=STEPS)
    mapped = jax.tree.map(lambda x: x, run)
    assert jax.tree.structure(mapped) == jax.tree.structure(train(hit=1.0))
    assert mapped.origin.env is pickle.loads(pickle.dumps(run.origin)).env is None
    assert findings(mapped, agent=AGENT, env=env) == findings(run) != findings(mapped)


def test_a_sweeps_report_plays_each_member_and_knows_its_settings(tmp_path):
    env, grid = jaxrl.make("simple_spread", N=1), {"actor_lr": [0.0]}
    runs = jaxrl.fit_sweep(AGENT, env, 0, steps=128 * 20, seeds=1, grid=grid, out=tmp_path / "s")
    finding = findings(runs.select())["no_improvement"]
    assert "raise actor_lr" in finding.advice and scores(finding.evidence)
    for source in runs, tmp_path / "s":
        page = jaxrl.report(source, out=tmp_path / "a.html").read_text()
        assert finding.evidence in page and finding.advice in page


@pytest.mark.parametrize("env", [Team(), Team(continuous=True), Quiz(answer="multi")], ids=str)
def test_blind_policies_take_only_legal_actions(env):
    baselines = Baselines(lambda: env)  # a Team's reward is NaN for any other
    assert baselines.random(10).std() > 0 and np.isfinite(baselines.constant(10)).all()


def test_random_actions_cover_a_box_whatever_its_bounds():
    spec = jaxrl.EnvSpec(jaxrl.Discrete(2), jaxrl.Box([10, 10, -np.inf], [12, np.inf, np.inf]))
    actions = np.asarray(Blind(spec).act(jnp.zeros(4000, int), jax.random.key(0)))
    np.testing.assert_allclose(np.quantile(actions[:, 0], [0, 0.25, 1]), [10, 10.5, 12], atol=0.05)
    assert actions[:, 1].min() == 10 and (actions.std(0) > 0.5).all()
    np.testing.assert_array_equal(Blind(spec).act(jnp.zeros(1, int)), [[10, 10, 0]])
