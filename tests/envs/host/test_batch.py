from functools import partial

import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl.envs import from_gymnasium, from_pettingzoo
from tests.envs.host import toys
from tests.envs.host.marks import needs_registry


def frames(env, steps, action=0):
    """Two copies' records after a reset, and after each step."""
    batch = env.open(2)
    batch.reset([4, 5])
    seen = [batch.frame.copy()]
    for _ in range(steps):
        shape = (2, *env.spec.team_shape, *env.spec.action.shape)
        batch.step(np.full(shape, action, env.spec.action.dtype))
        seen.append(batch.frame.copy())
    return np.stack(seen)


def test_an_agent_that_joins_late_is_paid_in_that_step_and_has_not_terminated():
    env = from_pettingzoo(partial(toys.Relay, stops=(1, 9, 9), cuts=(3, 3, 3), joins=(0, 1, 2)))
    seen = frames(env, 3)[:, 0]
    steps = seen[1:]
    np.testing.assert_array_equal(
        seen["obs"]["alive"], [[1, 0, 0], [0, 1, 0], [0, 1, 1], [1, 0, 0]]
    )
    np.testing.assert_array_equal(steps["reward"], [[1, 2, 0], [0, 2, 3], [0, 2, 3]])
    np.testing.assert_array_equal(steps["terminated"], [[1, 0, 1], [1, 0, 0], [1, 0, 0]])
    np.testing.assert_array_equal(steps["truncated"], [[0, 0, 0], [0, 0, 0], [0, 1, 1]])
    np.testing.assert_array_equal(env.observation(steps["next_obs"]).value[0, 1], [1, 1])
    np.testing.assert_array_equal(steps["next_obs"]["alive"], ~steps["terminated"])
    np.testing.assert_array_equal(env.observation(seen["obs"]).value[2], [[0, 0], [2, 1], [2, 2]])
    assert steps["ended"].tolist() == [False, False, True]


def test_the_last_state_is_kept_beside_the_next_episodes_first():
    env = from_pettingzoo(toys.Overseen)
    steps = frames(env, 4)[1:, 0]
    assert env.observation(steps["next_obs"]).state.ravel().tolist() == [10, 20, 30, 40]
    assert env.observation(steps["obs"]).state.ravel().tolist() == [10, 20, 30, 0]


def test_nested_observations_keep_their_structure_and_their_bytes():
    image = spaces.Box(0, 255, (3, 3, 1), np.uint8)
    inner = spaces.Tuple([spaces.Discrete(9, start=2), spaces.Box(0, 1, (), np.float64)])
    make = partial(toys.Echo, spaces.Dict([("z", image), ("a", inner)]))
    env = from_gymnasium(make)
    obs = env.observation(frames(env, 0)["obs"])
    assert [x.dtype for x in jax.tree.leaves(obs)] == [np.int32, np.float32, np.uint8]
    expected = make().reset(seed=5)[0]
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x[0, 1], y, 1e-6), obs, dict(expected))


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (spaces.Box(-0.1, 0.1, (2,), np.float64), 0.1),  # float32 rounds it out of bounds
        (spaces.Box(0, 1, (2, 2), np.float16), 1),
        (spaces.Box(0, 1, ()), 1),
        (spaces.Discrete(2, start=-3), -3),
        (spaces.MultiDiscrete([2, 3], np.int8), 1),
        (spaces.MultiBinary(3), 1),
    ],
)
@pytest.mark.filterwarnings("error")
def test_actions_arrive_as_elements_of_the_environments_own_space(space, action):
    env = from_gymnasium(partial(toys.Echo, action=space))
    assert frames(env, 1, action)["reward"][1].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((0.5, 0, False, False, {}), r"observation must have shape \(2,\); got \(\)"),
        ((np.zeros(2), None, False, False, {}), "reward must be numbers; got None"),
        ((np.zeros(2), [1, 2], False, False, {}), r"reward must have shape \(\); got \(2,\)"),
        ((np.zeros(2), 0, False, {}), "got 4 values"),
        ((np.zeros(2), 0, False, False, {"action_mask": [1, 0]}), "info from reset must have one"),
    ],
)
def test_a_malformed_step_is_named_and_never_broadcast(result, message):
    env = from_gymnasium(partial(toys.Echo, action=spaces.Discrete(2), result=result))
    with pytest.raises(jaxrl.InputError, match=message):
        frames(env, 1)


def test_a_truncated_agent_must_have_a_last_observation():
    class Forgetful(toys.Relay):
        def step(self, actions):
            obs, *rest = super().step(actions)
            return {name: obs[name] for name in self.agents}, *rest

    env = from_pettingzoo(Forgetful)
    assert frames(env, 2)["terminated"][2, 0].tolist() == [True, False, False]
    with pytest.raises(jaxrl.InputError, match="'a10' has not terminated, but has no observation"):
        frames(env, 3)


def test_one_environment_cannot_serve_as_several_copies():
    only = toys.Clock()
    with pytest.raises(jaxrl.InputError, match="a new environment each time"):
        from_gymnasium(lambda: only).open(2)


@needs_registry
def test_pettingzoos_own_agents_that_die_are_absent_until_the_next_episode():
    env = jaxrl.make("pettingzoo:butterfly/knights_archers_zombies")
    seen = frames(env, 200)
    alive, steps = seen["obs"]["alive"][:-1], seen[1:]
    assert not alive.all() and steps["ended"].any() and env.spec.state is not None
    assert steps["terminated"][~alive].all() and not steps["reward"][~alive].any()
    assert not env.observation(seen["obs"][:-1]).value[~alive].any()
    assert steps["obs"]["alive"][steps["ended"]].all()


def test_a_reward_for_an_agent_that_has_left_is_recorded():
    class Pension(toys.Relay):
        def step(self, actions):
            obs, rewards, *rest = super().step(actions)
            return obs, {"b": 100} | rewards, *rest

    steps = frames(from_pettingzoo(Pension), 4)[1:, 0]
    assert steps["reward"][:, 0].tolist() == [1, 1, 100, 100]
    assert steps["terminated"][:, 0].tolist() == [False, True, True, True]


def last_states(state, **options):
    """The successor states of one episode of a relay, all of whose agents are cut at step 3."""
    kind = type("Listed", (toys.Relay,), {"state": state})
    env = from_pettingzoo(partial(kind, **{"stops": (9, 9, 9), "cuts": (3, 3, 3)} | options))
    return env.observation(frames(env, 3)[1:, 0]["next_obs"]).state.tolist()


@pytest.mark.parametrize(
    "state",
    [
        lambda env: np.float32([env.time for _ in env.agents]),
        lambda env: np.concatenate([[env.time] for _ in env.agents]),  # raises when empty
        lambda env: np.float32([env.time * (n in env.agents) for n in env.possible_agents]),
    ],
)
def test_a_state_built_from_the_agents_is_the_true_one_at_a_truncation(state):
    assert last_states(state) == [[1] * 3, [2] * 3, [3] * 3]


def test_a_state_built_from_the_agents_outlasts_agents_that_leave():
    states = last_states(lambda env: np.float32([env.time for _ in env.agents]), stops=(1, 2, 3))
    assert states == [[1] * 3, [2] * 3, [3] * 3]


def test_a_last_state_that_is_lost_is_the_one_before_and_an_earlier_one_is_refused():
    assert last_states(lambda env: np.full(2 * (env.time < 3), env.time)) == [
        [1, 1],
        [2, 2],
        [2, 2],
    ]
    with pytest.raises(jaxrl.InputError, match=r"state\(\) must keep its shape.*got \(0,\)"):
        last_states(lambda env: np.full(2 * (env.time < 2), env.time), stops=(2, 9, 9))


@pytest.mark.parametrize(
    ("space", "obs", "message"),
    [
        (spaces.Discrete(2), 3, "The observation must be whole and from 0 to 1.*got 3"),
        (spaces.Discrete(2), 2**32, "got 4294967296"),
        (spaces.Discrete(2), 0.5, "got 0.5"),
        (spaces.Discrete(2), np.nan, "got nan"),
        (spaces.Discrete(2, start=5), 4, "from 5 to 6.*got 4"),
        (spaces.MultiDiscrete([2, 9]), [2, 2], r"to \[1 8\].*got \[2 2\]"),
        (spaces.Dict(door=spaces.MultiBinary(2)), {"door": [0, -1]}, r"observation\['door'\]"),
        (spaces.Discrete(2, start=2**40), 2**40, "observation must fit 32-bit integers"),
        (spaces.Box(0, 255, (2,), np.uint8), [1, 2**32], "from 0 to 255.*got 4294967296"),
    ],
)
def test_an_observation_that_its_space_cannot_hold_is_refused(space, obs, message):
    with pytest.raises(jaxrl.InputError, match=message):
        frames(from_gymnasium(partial(toys.Echo, space, result=(obs, 0, False, False, {}))), 1)


def test_integers_past_32_bits_become_the_right_floats():
    space, big = spaces.Box(0, 2**50, (1,), np.int64), 2**40
    env = from_gymnasium(partial(toys.Echo, space, result=(np.int64([big]), big, 0, 0, {})))
    step = frames(env, 1)[1, :1]
    assert env.observation(step["next_obs"]).item() == step["reward"].item() == big
