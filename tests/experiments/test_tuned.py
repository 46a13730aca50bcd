import pytest

import jaxrl
from jaxrl.agents.registry import AGENTS
from jaxrl.experiments.tuned import _TUNED, _WIDE
from jaxrl.training.plan import plan

PRESETS = [(agent, name, False) for agent in _TUNED for name in _TUNED[agent]]
PRESETS += [(agent, name, True) for agent in _WIDE for name in _TUNED[agent]]
PACKAGES = {"pettingzoo": "pettingzoo.env_registry", "playground": "mujoco_playground"}


@pytest.mark.parametrize(("agent", "name", "wide"), PRESETS)
def test_tuned_settings_are_accepted_and_leave_enough_iterations(agent, name, wide):
    found = jaxrl.tuned(agent, name, wide=wide)
    made = AGENTS[agent](**found.settings)
    assert found.steps >= 50 * made.num_envs * made.rollout_steps
    suite = name.partition(":")[0] if ":" in name else "gymnax"
    if suite == "gymnasium":  # MuJoCo is no dependency
        return
    try:
        env = jaxrl.make(name, **found.env_options)
    except jaxrl.JaxrlError:
        pytest.importorskip(PACKAGES.get(suite, suite))
        raise
    plan(made, env, found.steps)


def test_an_unknown_environment_has_none_and_a_caller_cannot_change_the_table():
    assert jaxrl.tuned("ppo", "Mine-v0").settings == {}
    jaxrl.tuned("ppo", "Pendulum-v1").settings.clear()
    assert jaxrl.tuned("ppo", "Pendulum-v1").settings
