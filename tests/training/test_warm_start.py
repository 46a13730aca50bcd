import shutil

import jax
import numpy as np
import pytest

import jaxrl
from tests.experiments.runs import ENV, PPO, assert_same, fit
from tests.probes import Quiz, small_ppo, small_sac, weights_of
from tests.training.toys import assert_close

FROZEN = {"actor_lr": 0.0, "critic_lr": 0.0}


@pytest.fixture(scope="module")
def earlier():
    return fit(key=5)


def test_a_policy_gives_the_actor_and_a_run_the_critic_too(earlier):
    agent, env = PPO.replace(**FROZEN), ENV.replace(local_ratio=0.1)
    fresh, tuned, whole = (
        fit(None, 1, agent, env, start=x) for x in (None, earlier.policy, earlier)
    )
    old = weights_of(earlier.state.agent)
    assert_same(weights_of(whole.state.agent), old)
    assert_same(
        weights_of(tuned.state.agent), weights_of(fresh.state.agent) | {"actor": old["actor"]}
    )
    counts = [x.policy.encoder.statistics.count[0] for x in (earlier, fresh, tuned, whole)]
    assert counts[0] + counts[1] == counts[2] == counts[3]
    assert (
        whole.state.agent.reward_scale.moments.count > tuned.state.agent.reward_scale.moments.count
    )
    assert whole.state.agent.actor.count == fresh.state.agent.actor.count == 4


def test_a_folder_keeps_its_start_to_begin_again_and_for_its_config(earlier, tmp_path):
    first = fit(tmp_path / "a", start=earlier)
    again = jaxrl.fit(**jaxrl.load_config(tmp_path / "a"), progress=False)
    assert_same((again.state, again.metrics), (first.state, first.metrics))
    for name in "checkpoints", "policy":  # as if it had been killed at once
        shutil.rmtree(tmp_path / "a" / name)
    (tmp_path / "a/metrics.csv").unlink()
    assert_same(jaxrl.resume(tmp_path / "a", progress=False).state, first.state)


def test_a_sweep_of_agents_that_replay_acts_by_its_start_in_the_warm_up():
    agent, env = small_sac(), Quiz()
    learnt = jaxrl.train(agent, env, 0, steps=4000)
    runs = jaxrl.sweep(agent.replace(**FROZEN), env, 1, steps=384, seeds=2, start=learnt)
    assert (runs.metrics["episode_return"][:, 0] > learnt.metrics["episode_return"][0] / 2).all()
    state = runs.select(seed=1).state.agent
    assert_close(weights_of(state), weights_of(learnt.state.agent), 0)
    assert abs(state.log_alpha.model - learnt.state.agent.log_alpha.model) < 0.5


@pytest.mark.parametrize(
    ("changes", "whole", "message"),
    [
        ({"actor_hidden": (8,)}, False, r"Policy has torso.hidden=\(16,\), but .* has \(8,\)"),
        ({"activation": "relu"}, False, "torso.activation='tanh', but this agent's has 'relu'"),
        ({"memory": 4}, False, "torso='MLP', but this agent's has 'GRU'"),
        ({"shared_actors": False}, False, "shared=True"),
        ({"sort_sets": False}, False, "has sets="),
        ({"normalize_observations": False}, False, "the same normalize_observations"),
        ({"critic_hidden": (8,)}, True, "ValueFunction has torso.hidden"),
        ({"normalize_rewards": False}, True, "the same normalize_rewards"),
    ],
)
def test_other_networks_are_refused_by_name(earlier, changes, whole, message):
    with pytest.raises(jaxrl.InputError, match=message):
        fit(agent=small_ppo(**changes), start=earlier if whole else earlier.policy)


def test_other_misfits_are_refused(earlier):
    broken = jax.tree.map(lambda x: x * np.nan, earlier.policy)
    for how, message in [
        ({"start": earlier, "agent": jaxrl.MADDPG()}, "another kind of agent.*its policy alone"),
        ({"start": earlier, "env": jaxrl.make("simple_spread")}, "is for 2 agents.*has 3 agents"),
        ({"start": "runs/a"}, "start must be a Policy or a Run.*got str"),
        ({"start": broken}, "finite weights"),
    ]:
        with pytest.raises(jaxrl.InputError, match=message):
            fit(**how)
