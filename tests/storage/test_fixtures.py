import json
import shutil
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.agents.off_policy import ActorCriticState
from jaxrl.storage.files import FORMAT
from jaxrl.training import stepping
from jaxrl.training.resets import SMALL_STATE, ResetPool
from tests.envs.host.marks import needs_registry
from tests.experiments.runs import assert_same
from tests.fixtures.cases import CASES, STOPPED, TOTAL, actions, spread

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMATS = [f"format-{n}" for n in range(1, FORMAT + 1)]
# Since format 1, independent learners normalise their advantages apart.
LEARN_DIFFERENTLY = {("format-1", "unequal")}


@pytest.fixture
def as_then(format, monkeypatch):
    """Format 1's keys for large states' resets, and its statistics of each sampled batch.

    Neither is stored, and with both a migrated run must repeat the old one's numbers.
    """
    if format != "format-1":
        yield
        return
    jax.clear_caches()

    def draw(env, key, shape, size, today=ResetPool.draw):
        if size <= SMALL_STATE:
            return today(env, key, shape, size)
        keys = jax.vmap(lambda key: jax.random.split(key, shape[1]))(
            jax.random.split(key, shape[0])
        )
        return ResetPool(jax.vmap(partial(stepping.reset, env))(keys), shape[0])

    def prepare(state, batch, observe=ActorCriticState.observe):
        state = observe(state, batch)
        return state, state.critic.model.prepare(batch)

    monkeypatch.setattr(ResetPool, "draw", draw)
    monkeypatch.setattr(ActorCriticState, "observe", lambda state, batch: state)
    monkeypatch.setattr(ActorCriticState, "prepare", prepare)
    yield
    jax.clear_caches()


def expected(format, name):
    return json.loads((FIXTURES / format / "expected.json").read_text())[name]


def assert_acts(policy, env, then, tolerance=1e-5):
    np.testing.assert_allclose(actions(policy, env), then, atol=tolerance, rtol=1e-5)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=needs_registry) if x == "host-replay" else x for x in CASES]
)
@pytest.mark.parametrize("format", FORMATS)
class TestEachCase:
    def test_its_policy_acts_as_it_did_and_saves_again(self, format, name, tmp_path):
        agent, make = CASES[name]
        policy = jaxrl.load_policy(FIXTURES / format / "cases" / name, torso=agent.actor_torso)
        assert_acts(policy, make(), expected(format, name)["stopped"])
        jaxrl.save_policy(tmp_path, policy)
        assert_same(jaxrl.load_policy(tmp_path, torso=agent.actor_torso), policy)

    def test_its_run_finishes_as_it_would_have(self, format, name, tmp_path, as_then):
        (agent, make), then = CASES[name], expected(format, name)
        folder, env = shutil.copytree(FIXTURES / format / "cases" / name, tmp_path / name), make()
        assert_acts(jaxrl.load_run(folder, agent=agent, env=env).policy, env, then["stopped"])
        finished = jaxrl.resume(folder, agent=agent, env=env, progress=False)
        losses = finished.metrics["critic_loss"]
        assert len(losses) == TOTAL and losses[:STOPPED].tolist() == then["critic_loss"][:STOPPED]
        if (format, name) not in LEARN_DIFFERENTLY:
            np.testing.assert_allclose(losses, then["critic_loss"], rtol=1e-3)
            assert_acts(finished.policy, env, then["finished"], 1e-3)
        assert_same(jaxrl.load_run(folder, agent=agent, env=env).policy, finished.policy)
        assert_same(jaxrl.load_policy(folder, torso=agent.actor_torso), finished.policy)


@pytest.mark.parametrize("format", FORMATS)
def test_a_sweep_is_read(format):
    folder, then = FIXTURES / format / "sweep", expected(format, "sweep")
    losses = jaxrl.read_history(folder).metrics["critic_loss"]
    np.testing.assert_allclose(losses, then["critic_loss"], rtol=1e-5)
    assert_acts(jaxrl.load_policy(folder / "policies/lam=0.9,seed=1"), spread(), then["finished"])


class TestFormat1:
    folder = FIXTURES / "format-1"

    def test_its_first_policies_act_as_they_did(self):
        for name, then in json.loads((self.folder / "actions.json").read_text()).items():
            action = jaxrl.load_policy(self.folder / name).act(then["obs"])
            np.testing.assert_allclose(action, then["action"], atol=1e-5)

    def test_a_gymnax_run_is_finished(self, tmp_path):
        pytest.importorskip("gymnax")
        finished = jaxrl.resume(shutil.copytree(self.folder / "run", tmp_path / "run"))
        assert finished.steps == 768
        assert finished.metrics["loss"][0] == jaxrl.load_run(self.folder / "run").metrics["loss"][0]

    def test_a_run_without_a_checkpoint_starts_again_and_can_stop_again(self, tmp_path):
        shutil.copy(self.folder / "cases/shared-ippo/config.json", tmp_path)
        stop = {"stop": lambda: True, "progress": False}
        assert len(jaxrl.resume(tmp_path, **stop).metrics["loss"]) == 1
        finished = jaxrl.resume(tmp_path, progress=False)
        assert_acts(
            finished.policy, spread(), expected("format-1", "shared-ippo")["finished"], 1e-3
        )
