"""Spaces, and the specs made of them."""

import gymnasium.spaces as theirs
import numpy as np
import pytest

from jaxrl import Box, Dict, Discrete, EnvSpec, InputError, MultiDiscrete, Tuple
from jaxrl.core.spaces import as_space
from jaxrl.core.spec import check_compatible, flat_size

SEEN = Box(0, 1, (2,))


@pytest.mark.parametrize(
    ("given", "ours", "size"),
    [
        (theirs.Discrete(3, start=-1), Discrete(3, -1), 3),
        (theirs.MultiDiscrete([2, 3], start=[1, 0]), MultiDiscrete([2, 3], [1, 0]), 5),
        (theirs.MultiBinary(2), MultiDiscrete([2, 2]), 4),
        (theirs.Box(-np.inf, 1, (2, 3), np.float64), Box(-np.inf, 1, (2, 3)), 6),
        (
            theirs.Dict(b=theirs.Discrete(3), a=theirs.Box(0, 1, (2,))),
            Dict({"a": SEEN, "b": Discrete(3)}),
            5,
        ),
        (theirs.Tuple([theirs.Discrete(3)] * 2), Tuple([Discrete(3)] * 2), 6),
    ],
)
def test_gymnasiums_spaces_convert_and_compare_by_value(given, ours, size):
    assert {as_space(given)} == {ours}
    assert flat_size(ours) == size
    assert ours != SEEN


def test_the_largest_float_is_no_bound():
    huge = np.finfo(np.float32).max
    assert Box([-1, -huge, 0], [1, huge, np.inf]).bounded.tolist() == [True, False, False]


def test_unequal_agents_are_padded():
    spec = EnvSpec.of_team({"a": (Discrete(4), Discrete(2)), "b": (SEEN, Discrete(3))})
    assert (spec.observation.shape, spec.action, spec.team_shape) == ((4,), Discrete(3), (2,))
    assert spec.action_used.tolist() == [[1, 1, 0], [1, 1, 1]]

    spec = EnvSpec.of_team({"a": (SEEN, Box(2, 3, (1,))), "b": (SEEN, Box(-1, 1, (2,)))})
    assert spec.action_box == Box([[2, 0], [-1, -1]], [[3, 0], [1, 1]])


def test_an_entry_that_an_agent_lacks_has_one_choice():
    spec = EnvSpec.of_team({"a": (SEEN, Discrete(3)), "b": (SEEN, MultiDiscrete([2, 2]))})
    assert spec.action_used.tolist() == [[1, 1, 1, 1, 0], [1, 1, 0, 1, 1]]


def test_a_policy_fits_other_observation_bounds_but_no_other_shapes_or_actions():
    trained = EnvSpec(SEEN, Box(0, 1, (1,)))
    check_compatible(trained, EnvSpec(Box(-5, 5, (2,)), trained.action))
    for other in (
        EnvSpec(Box(0, 1, (3,)), trained.action),
        EnvSpec(SEEN, Box(0, 2, (1,))),
        EnvSpec(SEEN, trained.action, agents=["a"]),
    ):
        with pytest.raises(InputError, match="The policy is for"):
            check_compatible(trained, other)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Discrete(0), "n must be a whole number"),
        (lambda: MultiDiscrete([2, 0.5]), "nvec must be a whole number"),
        (lambda: MultiDiscrete([]), "nvec must not be empty"),
        (lambda: Box(1, 0), "low must not exceed"),
        (lambda: Box([0, 0], 1, (3,)), "must broadcast"),
        (lambda: Box([0, 0], [1, 1, 1]), "must broadcast"),
        (lambda: EnvSpec(theirs.Text(5), SEEN), "not supported"),
        (lambda: EnvSpec(SEEN, Dict({"a": SEEN})), "action space .* is not supported"),
        (lambda: EnvSpec(SEEN, Box(0, 5, (1,), int)), "action space .* is not supported"),
        (lambda: EnvSpec(SEEN, SEEN, agents=3), "agents must be distinct names"),
        (lambda: EnvSpec(SEEN, SEEN, agents=["a", "a"]), "agents must be distinct names"),
        (lambda: EnvSpec.of_team({}), "at least one agent"),
        (lambda: EnvSpec.of_team({"a": (SEEN, SEEN), "b": (SEEN, Discrete(2))}), "of one kind"),
    ],
)
def test_bad_spaces_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
