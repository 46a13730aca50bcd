import numpy as np
import pytest

import jaxrl
from tests.reports.batches import by_hand, correct, healthy


def named(batch, advantages):
    findings = jaxrl.diagnose(**batch, advantages=advantages.astype(np.float32)).findings
    return {finding.name for finding in findings}


def mistaken(rewards, values, next_values, terminated, truncated):
    done, never = terminated | truncated, np.zeros_like(terminated)
    following = np.concatenate([values[1:], next_values[-1:]])
    late = np.concatenate([never[:1], done[:-1]])
    late_terminal = np.concatenate([~never[:1], terminated[:-1]])  # a first row that we never see
    early = [np.roll(flags, -1, axis=0) for flags in (terminated, done)]
    ways = [
        ({"value_leak"}, next_values, never, done),
        ({"trace_not_cut"}, next_values, terminated, never),
        ({"trace_not_cut"}, next_values, terminated, terminated),
        ({"value_leak", "trace_not_cut"}, next_values, never, never),
        ({"truncation_as_termination"}, next_values, done, done),
        ({"truncation_as_termination"}, following, done, done),
        ({"reset_bootstrap"}, following, terminated, done),
        ({"shifted_flags"}, next_values, *early),
        ({"shifted_flags"}, next_values, late_terminal, late | late_terminal),
        ({"shifted_flags", "truncation_as_termination"}, following, late, late),
    ]
    return [(names, by_hand(rewards, values, *way)) for names, *way in ways]


FORMS = {
    "raw": lambda x: x,
    "centred": lambda x: x - x.mean(),
    "standardised": lambda x: (x - x.mean()) / (x.std(ddof=1) + 1e-8),
    "safe": lambda x: np.asarray(jaxrl.normalize_advantages(x)),
}


@pytest.mark.parametrize("seed", range(2))
def test_each_mistake_is_named(seed):
    batch = healthy(seed)
    for names, advantages in mistaken(**batch):
        assert named(batch, advantages) == names


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_normalising_hides_nothing_and_is_no_mistake(form):
    batch = healthy()
    assert not named(batch, form(correct(batch)))
    for names, advantages in mistaken(**batch)[:8]:
        assert named(batch, form(advantages)) == names


def test_a_mistake_shows_in_one_step():
    batch = {"rewards": [1], "values": [0], "next_values": [10], "gamma": 0.9}
    truncated = batch | {"terminated": [0], "truncated": [1]}
    terminated = batch | {"terminated": [1], "truncated": [0]}
    assert named(truncated, np.array([1])) == {"truncation_as_termination"}
    assert named(terminated, np.array([10])) == {"value_leak"}
    assert not named(truncated, np.array([10]))


def test_an_unknown_mistake_is_not_given_a_known_name():
    batch = healthy()
    returns = correct(batch) + batch["values"]
    for advantages in correct(batch, lam=0.9), returns, correct(batch)[::-1], -correct(batch):
        assert named(batch, advantages) == {"advantages_differ"}
