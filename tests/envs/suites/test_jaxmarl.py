import importlib.util

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.envs.extras import import_extra
from jaxrl.envs.registry import recipe
from tests.envs.suites.checks import KEY, assert_draws, episode, refusal

if importlib.util.find_spec("jaxmarl") is None:
    pytest.skip("needs the jaxmarl extra", allow_module_level=True)
jaxmarl = import_extra("jaxmarl", "jaxmarl")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
EAST, STOP = 1, 4


def beside(env, raw, choose):
    """Step both to the episode's end, and return our last step with JaxMARL's last state."""
    state, spec = raw.reset(KEY)[1], env.spec
    for length, (key, action, ours) in enumerate(episode(env, choose), 1):
        actions = dict(zip(raw.agents, action, strict=True))
        obs, state, rewards, dones, _ = raw.step_env(key, state, actions)
        for i, name in enumerate(raw.agents):
            seen = np.ravel(ours.obs.value[i])
            np.testing.assert_allclose(seen[: obs[name].size], obs[name].ravel(), atol=1e-5)
            assert not seen[obs[name].size :].any()
            assert ours.reward[i] == pytest.approx(float(rewards[name]), abs=1e-5)
            if ours.obs.mask is not None:
                np.testing.assert_array_equal(ours.obs.mask[i], raw.get_avail_actions(state)[name])
        if spec.state is not None:
            np.testing.assert_allclose(ours.obs.state, obs["world_state"], atol=1e-5)
        assert ((ours.terminated | ours.truncated) == dones["__all__"]).all()
        assert ours.terminated.any() or not dones["__all__"] or length == spec.time_limit
    return ours, state


def test_smax_beside_jaxmarl_through_a_battle_and_a_time_limit():
    scenario = jaxmarl.environments.smax.map_name_to_scenario("3m")
    env = jaxrl.make("jaxmarl:HeuristicEnemySMAX", scenario="3m", max_steps=30)
    raw = jaxmarl.make("HeuristicEnemySMAX", scenario=scenario, max_steps=30)
    assert env.spec.cooperative and env.spec.state.shape == (raw.state_size,)
    assert recipe(env) == ("jaxmarl:HeuristicEnemySMAX", {"max_steps": 30, "scenario": "3m"})

    lost, state = beside(env, raw, lambda *_: [EAST] * 3)
    assert lost.terminated.all() and not lost.truncated.any() and lost.info["won"] == 0
    assert not state.state.unit_alive[:3].any()

    step, first = jax.jit(env.step), raw.reset(KEY)[1]
    for time in 29, 30:  # JaxMARL looks at its clock before it counts the step
        late = first.replace(state=first.state.replace(step=first.state.step + time))
        ours = step(KEY, late, np.full(3, STOP))[1]
        theirs = raw.step_env(KEY, late, dict.fromkeys(raw.agents, np.int32(STOP)))[3]["__all__"]
        assert ours.truncated == theirs == (time + 1 == env.spec.time_limit) and not ours.terminated

    alone = state.state.replace(
        unit_alive=np.arange(6) == 0, unit_health=45.0 * (np.arange(6) == 0)
    )
    won = step(KEY, state.replace(state=alone), np.full(3, STOP))[1]
    assert won.terminated and won.info["won"]
    assert_draws(env)


def test_overcooked_and_unequal_agents_are_truncated_at_their_limits():
    layout = jaxmarl.environments.overcooked.overcooked_layouts["coord_ring"]
    env = jaxrl.make("jaxmarl:overcooked", layout="coord_ring", max_steps=9)
    raw = jaxmarl.make("overcooked", layout=layout, max_steps=9)
    last, _ = beside(env, raw, lambda time, _: [time % 6, 5 - time % 6])
    assert last.truncated.all() and not last.terminated.any() and env.spec.cooperative
    assert_draws(env)

    env, raw = jaxrl.make("jaxmarl:MPE_simple_tag_v3"), jaxmarl.make("MPE_simple_tag_v3")
    last, _ = beside(env, raw, lambda time, _: (time + np.arange(4)) % 5)
    assert last.truncated.all() and env.spec.time_limit == 26
    assert env.spec.sides == {"adversary": (0, 1, 2), "agent": (3,)}
    assert_draws(env)


def test_teams_are_cooperative_and_hold_no_scripted_agent():
    assert jaxrl.make("jaxmarl:hanabi").spec.cooperative
    env = jaxrl.make("jaxmarl:MPE_simple_facmac_v1")
    assert env.spec.cooperative and env.spec.agents == tuple(f"adversary_{i}" for i in range(3))
    step = jax.eval_shape(lambda: env.step(KEY, env.reset(KEY)[0], jax.numpy.ones((3, 5)))[1])
    assert step.reward.shape == (3,)


def test_every_id_traces_or_is_refused():
    refused = {name for name in jaxmarl.registered_envs if refusal(f"jaxmarl:{name}")}
    assert {name for name in refused if not name.startswith("JaxRobotarium")} <= {
        "LearnedPolicyEnemySMAX",  # it needs a policy
        *("storm", "storm_2p", "storm_np"),  # they do not follow JaxMARL's interface
    }


def test_bad_input():
    with pytest.raises(jaxrl.InputError, match="Did you mean 'overcooked'"):
        jaxrl.make("jaxmarl:overcoked")
    with pytest.raises(jaxrl.InputError, match=r"scenario must be one of '3m', .*got '3n'"):
        jaxrl.make("jaxmarl:HeuristicEnemySMAX", scenario="3n")
    with pytest.raises(jaxrl.InputError, match="without wrappers; got str"):
        jaxrl.envs.from_jaxmarl("SMAX")
