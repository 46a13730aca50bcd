import argparse

import pytest

import jaxrl
from jaxrl.cli import flags, work


def parsed(agent, *words):
    parser = argparse.ArgumentParser()
    flags.add_fields(parser, agent)
    return flags.typed_fields(parser.parse_args(words))


@pytest.mark.parametrize("text", ["5e5", "500_000", "500000", "500,000", "500000.0", " 0500000"])
def test_counts_as_people_type_them(text):
    assert flags.count(text) == 500_000


@pytest.mark.parametrize("text", ["8,16", "8x16", "(8, 16)", "[8,16]", "8 16"])
def test_widths_as_people_type_them(text):
    assert flags.widths(text) == (8, 16)


@pytest.mark.parametrize("agent", work.AGENTS.values())
def test_each_plain_field_is_a_flag_with_help_that_reads_its_own_default(agent):
    parser = argparse.ArgumentParser()
    flags.add_fields(parser, agent)
    assert parsed(agent) == {}
    shown = "".join(parser.format_help().split())
    for name, field in flags.plain_fields(agent).items():
        assert "".join(field.metadata["help"].split()) + "Default:" in shown
        assert parsed(agent, *flags.as_typed(field, field.default).split()) == {name: field.default}


def test_none_is_a_name_where_it_is_a_choice():
    words = "--advantage-norm none --max-grad-norm None --no-normalize-rewards"
    wanted = {"advantage_norm": "none", "max_grad_norm": None, "normalize_rewards": False}
    assert parsed(jaxrl.PPO, *words.split()) == wanted


def test_a_grid_is_read_by_the_kind_of_each_field():
    given = ["lam=0,.9", "actor-hidden=8x8,(4,4),2", "normalize_rewards=true,False"]
    assert flags.grid(jaxrl.PPO, [*map(flags.assignment, given)]) == {
        "lam": [0, 0.9],
        "actor_hidden": [(8, 8), (4, 4), (2,)],
        "normalize_rewards": [True, False],
    }
