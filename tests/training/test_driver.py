import gymnasium
import jax
import numpy as np
import pytest
from jax.sharding import Mesh

import jaxrl
from jaxrl.training import driver
from tests.probes import Quiz
from tests.training.toys import Climber, Target, assert_close, small_maddpg


class HostTarget(gymnasium.Env):
    """`Target` for Gymnasium."""

    observation_space = gymnasium.spaces.Box(0, 4, (1,))
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        miss = float(action[0]) - 1
        return np.float32([self.time]), -miss * miss, False, self.time == 4, {}


@pytest.fixture(scope="module")
def host():
    return jaxrl.envs.from_gymnasium(HostTarget)


def test_train_learns_on_the_host_over_several_chunks(host, monkeypatch):
    monkeypatch.setattr(driver, "MAX_CHUNK", 16)
    run = jaxrl.train(Climber(), host, 0, steps=1270)
    assert run.steps == 1280 and not run.diverged
    np.testing.assert_array_equal(run.metrics["episode_length"], [4] * 40)
    assert run.policy == pytest.approx(1, abs=0.3)


def test_a_diverged_run_on_the_host_stops_and_says_so(host):
    run = jaxrl.train(Climber(lr=np.inf), host, 0, steps=1280)
    assert run.diverged and "parameter at iteration 0" in run.state.divergence.describe()
    assert run.steps == 32 and len(run.metrics["slope"]) == 1


def test_chunks_equal_a_whole_run():
    whole = jaxrl.train(Climber(), Target(), 0, steps=640)
    with driver.Driver(Climber(), Target()) as chunks:
        state, early = chunks.advance(chunks.start(jax.random.key(0), 20), 7)
        state, late = chunks.advance(state, 13)
    assert_close(state, whole.state)
    assert_close(np.concatenate([early["slope"], late["slope"]]), whole.metrics["slope"])


def test_the_host_is_refused_where_python_cannot_run(host):
    key = jax.random.key(0)

    def train(agent=Climber(), key=key):  # noqa: B008
        return jaxrl.train(agent, host, key, steps=1).policy

    for call in [
        jax.jit(train),
        lambda: jax.jit(jaxrl.train, static_argnames="steps")(Climber(), host, key, steps=1),
        lambda: jax.vmap(lambda key: train(key=key))(key[None]),
        lambda: jax.vmap(lambda lr: train(Climber(lr=lr)))(np.ones(2)),
        jax.jit(lambda: jaxrl.train(small_maddpg(replay="host"), Quiz(), key, steps=1)),
        lambda: jaxrl.init(Climber(), host, key, steps=1),
        lambda: jaxrl.step(Climber(), host, None),
        lambda: jaxrl.train(Climber(), host, key, steps=1, mesh=Mesh(jax.devices(), ("x",))),
    ]:
        with pytest.raises(jaxrl.InputError, match="on the host"):
            call()
