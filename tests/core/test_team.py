import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from jaxrl import Box, Dict, Discrete, EnvSpec, InputError, MultiDiscrete
from jaxrl.core import team

PAIR = Box(-1, 1, (2,))
EQUAL = EnvSpec(PAIR, Discrete(3), agents=("z", "agent_10", "agent_2"))
UNEQUAL = EnvSpec.of_team(
    {
        "a": (Dict({"x": PAIR, "k": Discrete(3, start=1)}), Discrete(2, start=5)),
        "b": (Box(0, 1, (2, 1)), MultiDiscrete([3, 2], start=[0, -1])),
    }
)


def test_pack_follows_the_team_order_and_blanks_absent_agents():
    obs = team.pack(EQUAL, {"agent_2": jnp.array([5, 6]), "z": [1, 2]})
    np.testing.assert_array_equal(obs.value, [[1, 2], [0, 0], [5, 6]])
    assert obs.value.dtype == np.float32 and obs.mask is None
    assert obs.alive.tolist() == [True, False, True]


def test_unequal_observations_are_flattened_and_padded():
    obs = team.pack(UNEQUAL, {"a": {"x": [0.5, -0.5], "k": 3}, "b": [[0.25], [1]]})
    np.testing.assert_array_equal(obs.value, [[0, 0, 1, 0.5, -0.5], [0.25, 1, 0, 0, 0]])


def test_masks_come_from_the_argument_before_the_observation():
    seen = {"observation": [1, 2], "action_mask": np.int8([0, 1, 0])}
    obs = team.pack(EQUAL, {"z": seen, "agent_2": seen}, {"agent_2": [1, 0, 0]})
    np.testing.assert_array_equal(obs.mask, [[0, 1, 0], [1, 1, 1], [1, 0, 0]])
    np.testing.assert_array_equal(obs.value[0], [1, 2])


def test_unequal_masks_land_on_each_agents_own_choices():
    obs = {"a": {"x": [0, 0], "k": 1}, "b": [0, 0]}
    mask = team.pack(UNEQUAL, obs, {"a": [0, 1], "b": ([0, 0, 1], [1, 0])}).mask
    np.testing.assert_array_equal(mask & UNEQUAL.action_used, [[0, 1, 0, 1, 0], [0, 0, 1, 1, 0]])


def test_unpack_drops_padding_and_restores_starts():
    actions = team.unpack(UNEQUAL, jnp.array([[1, 0], [2, 0]]), ["b", "a"])
    assert list(actions) == ["b", "a"] and type(actions["a"]) is int and actions["a"] == 6
    assert actions["b"].tolist() == [2, -1]
    assert spaces.MultiDiscrete([3, 2], start=[0, -1]).contains(actions["b"])


def test_unpack_gives_writable_float32_arrays_of_each_agents_shape():
    spec = EnvSpec.of_team({"a": (PAIR, Box(0, 9, (2, 2))), "b": (PAIR, Box(0, 9, (1,)))})
    actions = team.unpack(spec, jnp.arange(8.0).reshape(2, 4), ["a", "b"])
    assert actions["a"].tolist() == [[0, 1], [2, 3]] and actions["b"].tolist() == [4]
    assert all(x.dtype == np.float32 and x.flags.writeable for x in actions.values())


def test_a_dict_space_is_told_from_a_dict_of_agents():
    spec = EnvSpec(Dict({"x": PAIR}), Discrete(2), agents=("a", "b"))
    assert team.is_team_dict(spec, {"a": {"x": [0, 0]}})
    assert not team.is_team_dict(spec, {"x": np.zeros((2, 2))})
    assert team.is_team_dict(EQUAL, {}) and not team.is_team_dict(EQUAL, np.zeros((3, 2)))
    assert not team.is_team_dict(EnvSpec(Dict({"x": PAIR}), Discrete(2)), {"x": [0, 0]})


def test_a_mask_entry_that_the_space_keeps_stays_in_the_observation():
    obs = {"observation": [0, 0], "action_mask": [1, 0]}
    assert team.split_mask(EnvSpec(PAIR, Discrete(2)), obs) == ([0, 0], [1, 0])
    kept = EnvSpec(Dict({"observation": PAIR, "action_mask": PAIR}), Discrete(2))
    assert team.split_mask(kept, obs) == (obs, None)


@pytest.mark.parametrize(
    ("obs", "masks", "message"),
    [
        ({"agent2": [0, 0]}, None, "no agent 'agent2'. Did you mean 'agent_2'"),
        ({"z": 1.0}, None, r"z's observation must have shape \(2,\); got \(\)"),
        ({"z": [None, 1]}, None, "z's observation must be numbers"),
        ({"z": [0, 0]}, {"z": [1, 1]}, r"z's action mask must have shape \(3,\)"),
        ({"z": [0, 0]}, np.ones((3, 3)), "mask must be {agent: mask}"),
    ],
)
def test_bad_input_is_named(obs, masks, message):
    with pytest.raises(InputError, match=message):
        team.pack(EQUAL, obs, masks)
