import dataclasses

import gymnasium
import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.training.evaluator import Evaluator
from tests.experiments.runs import BATCH, ENV, PPO, assert_same, fit, stopping_after
from tests.probes import Quiz, small_ppo
from tests.training.toys import assert_close

EVERY = {"eval_every": 300, "eval_episodes": 1}  # after iterations 3, 5 and the last


def evaluated(metrics):
    return (np.flatnonzero(~np.isnan(metrics["eval_return"])) + 1).tolist()


def of_training(metrics):
    return {name: x for name, x in metrics.items() if not name.startswith("eval_")}


@pytest.mark.parametrize(("batch", "every"), [(2048, 50_000), (128, 256), (100, 7), (6, 10**8 + 1)])
def test_one_is_due_whenever_a_multiple_is_passed(batch, every):
    agent, evaluator = (
        jaxrl.PPO(num_envs=batch, rollout_steps=1, minibatches=1),
        Evaluator(None, every, 1),
    )
    done = np.arange(1, 5000)
    due = evaluator.is_due(agent, done.astype(np.int32), 4321)
    np.testing.assert_array_equal(
        due, (done * batch // every > (done - 1) * batch // every) | (done == 4321)
    )


@pytest.fixture(scope="module")
def whole():
    return fit(**EVERY)


def test_it_leaves_training_as_it_was_and_train_agrees(whole):
    plain = fit()
    assert_same((whole.policy, of_training(whole.metrics)), (plain.policy, plain.metrics))
    assert evaluated(whole.metrics) == [3, 5, 6] and plain.best_policy is None
    assert whole.metrics["eval_episodes"].tolist() == [0, 0, 1, 0, 1, 1]
    at_once = jaxrl.train(PPO, ENV, 0, steps=6 * BATCH, **EVERY)
    assert_close((at_once.metrics, at_once.best_policy), (whole.metrics, whole.best_policy), 1e-3)


def test_the_best_policy_is_saved_and_survives_a_resume(whole, tmp_path):
    best = int(np.nanargmax(whole.metrics["eval_return"])) + 1
    assert best < 6, "the test needs a run that gets worse"
    assert_same(fit(tmp_path, **EVERY, **stopping_after(best)).policy, whole.best_policy)
    resumed = jaxrl.resume(tmp_path, progress=False)
    assert_same((resumed.metrics, resumed.best_policy), (whole.metrics, whole.best_policy))
    assert_same(jaxrl.load_policy(tmp_path / "best"), whole.best_policy)
    assert_same(jaxrl.load_run(tmp_path).best_policy, whole.best_policy)
    assert jaxrl.load_env(tmp_path / "best") == ENV


def test_a_sweep_is_evaluated_in_another_environment():
    agent, env = small_ppo(), Quiz(answer="discrete")
    how = {"steps": 20 * BATCH, "eval_every": 10 * BATCH, "eval_env": env.replace(scale=1000.0)}
    runs = jaxrl.sweep(agent, env, 0, seeds=2, grid={"actor_lr": [0, 0.01]}, **how)
    idle, learnt = runs.summary("eval_return").rows
    assert learnt.iqm == 0 and idle.iqm < -100
    run = runs.select(actor_lr=0.01, seed=1)
    assert evaluated(run.metrics) == [10, 20]
    assert_same(run.best_policy, run.policy)  # of equals, the later


class Dice(gymnasium.Wrapper):
    """CartPole that draws from the global generator."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, np.random.random(), *rest


def test_on_the_host_too_it_changes_nothing(tmp_path):
    env, runs = jaxrl.envs.from_gymnasium(Dice), []
    for how in {}, EVERY | {"out": tmp_path}:
        np.random.seed(0)
        runs.append(fit(env=env, **how))
    assert_same(of_training(runs[1].metrics), runs[0].metrics)
    assert evaluated(jaxrl.read_history(tmp_path).metrics) == [3, 5, 6]
    assert runs[1].state.best.score == np.nanmax(runs[1].metrics["eval_return"])


@dataclasses.dataclass
class HostQuiz(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, seed=None, options=None):
        return np.float32([1000, 0]), {}

    def step(self, action):
        return np.float32([1000, 0]), 5.0, True, False, {"right": action == 1}


def test_a_sharded_run_is_evaluated_on_the_device_or_the_host():
    work, host = (small_ppo(), Quiz(answer="discrete"), 0), jaxrl.envs.from_gymnasium(HostQuiz)
    how = {"steps": 20 * BATCH, "eval_every": 8 * BATCH, "mesh": 2}
    inside, apart = jaxrl.train(*work, **how), jaxrl.train(*work, **how, eval_env=host)
    assert evaluated(inside.metrics) == evaluated(apart.metrics) == [8, 16, 20]
    assert inside.metrics["eval_return"][-1] == 0 and apart.metrics["eval_info/right"][-1] == 1
    assert_close(apart.best_policy, inside.policy, 1e-3)
    with pytest.raises(jaxrl.InputError, match="eval_env runs on the host"):
        jax.jit(lambda: jaxrl.train(*work, **how, eval_env=host))()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"eval_env": ENV}, "would do nothing: pass eval_every"),
        ({"eval_every": 0}, "eval_every must be a whole number"),
        ({"eval_every": 1, "eval_episodes": 0.5}, "eval_episodes must be a whole number"),
        ({"eval_every": 1, "eval_env": "simple_spread"}, "eval_env must come from jaxrl.make"),
        ({"eval_every": 1, "eval_env": Quiz()}, "but eval_env has observations"),
    ],
)
def test_bad_arguments(how, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.train(PPO, ENV, 0, steps=1, **how)
