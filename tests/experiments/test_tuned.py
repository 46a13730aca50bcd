import pytest

import jaxrl
from jaxrl.experiments.tuned import _TUNED
from jaxrl.training.plan import plan

AGENTS = {"ppo": jaxrl.PPO, "maddpg": jaxrl.MADDPG}


@pytest.mark.parametrize(("agent", "name"), [(a, name) for a in _TUNED for name in _TUNED[a]])
@pytest.mark.parametrize("wide", [False, True])
def test_tuned_settings_are_accepted_and_leave_enough_iterations(agent, name, wide):
    found = jaxrl.tuned(agent, name, wide=wide)
    made = AGENTS[agent](**found.settings)
    assert found.steps >= 50 * made.num_envs * made.rollout_steps
    if ":" not in name and name != "simple_spread":
        pytest.importorskip("gymnax")
    if name.startswith("pettingzoo:"):
        pytest.importorskip("pettingzoo.env_registry")
    if not name.startswith("gymnasium:"):  # MuJoCo is no dependency
        plan(made, jaxrl.make(name, **found.env_options), found.steps)


def test_an_unknown_environment_has_none_and_a_caller_cannot_change_the_table():
    assert jaxrl.tuned("ppo", "Mine-v0").settings == {}
    jaxrl.tuned("ppo", "Pendulum-v1").settings.clear()
    assert jaxrl.tuned("ppo", "Pendulum-v1").settings
