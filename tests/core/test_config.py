import dataclasses
import pickle

import jax
import numpy as np
import pytest

import jaxrl


class Settings(jaxrl.Config):
    rate: float = jaxrl.number(0.5, "A share.", high=1)
    limit: float | None = jaxrl.number(None, "A limit.")
    bare: float = 2.0
    copies: int = jaxrl.count(4, "Copies.")
    hidden: tuple[int, ...] = jaxrl.sizes((8,), "Widths.")
    fast: bool = jaxrl.choice(True, "A switch.")
    fn: object = jaxrl.code(abs, "A function.")


def test_floats_are_leaves_and_the_rest_is_structure():
    assert jax.tree.leaves(Settings(limit=3)) == [0.5, 3, 2]
    assert jax.tree.structure(Settings()) == jax.tree.structure(Settings(rate=1, bare=0.0))
    assert jax.tree.structure(Settings()) != jax.tree.structure(Settings(copies=5))


def test_every_way_to_write_a_setting_shares_one_trace():
    traces = []
    traced = jax.jit(lambda settings: traces.append(settings.copies))
    for rate, hidden, bare in (1, 8, 1), (0.9, [8], 0.5), (np.float32(0.9), np.array([8]), 2.0):
        traced(Settings(rate=rate, bare=bare, hidden=hidden, copies=4.0, fast=1))
    assert traces == [4]


def test_it_is_frozen_picklable_and_swept_by_vmap():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Settings().rate = 0.1
    assert pickle.loads(pickle.dumps(Settings(copies=2))) == Settings(copies=2)
    swept = jax.vmap(lambda rate: Settings().replace(rate=rate))(np.array([0, 1.0]))
    assert swept.rate.tolist() == [0, 1]
    assert jax.tree.map(lambda _: -1, Settings()).rate == -1  # unflattening checks nothing


def test_a_new_default_keeps_the_checks():
    class Slower(Settings):
        rate: float = 0.1
        limit: float | None = 3

    assert jax.tree.leaves(Slower()) == [0.1, 3, 2]
    with pytest.raises(jaxrl.InputError, match="rate must be in"):
        Slower(rate=2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rat": 1}, "no setting 'rat'. Did you mean 'rate'"),
        ({"rate": 2}, r"rate must be in \[0, 1\]; got 2"),
        ({"rate": float("nan")}, "rate must be in"),
        ({"rate": None}, "rate must be a number"),
        ({"rate": "0.5"}, "rate must be a number"),
        ({"copies": 0}, "copies must be a whole number"),
        ({"hidden": "8,8"}, "each of hidden must be a whole number"),
        ({"fast": "no"}, "fast must be one of True, False"),
        ({"fast": np.array([True, False])}, "fast must be one of"),
        ({"fn": 3}, "fn must be callable"),
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(jaxrl.InputError, match=message):
        Settings().replace(**changes)


def test_a_new_default_needs_no_annotation():
    class Slow(jaxrl.PPO):
        actor_lr = 3e-4

    assert Slow().actor_lr == 3e-4
    with pytest.raises(jaxrl.InputError, match="actor_lr must be at least 0"):
        Slow(actor_lr=-1)


def test_a_held_agents_settings_have_dotted_names():
    class Holder(jaxrl.Wrapper):
        ppo: jaxrl.PPO = jaxrl.PPO()

    changed = Holder().replace(**{"ppo.lam": 0.25, "ppo.num_envs": 8})
    assert changed.num_envs == 8 and 0.25 in jax.tree.leaves(changed)
    for name in "pop.lam", "ppo.lamb":
        with pytest.raises(jaxrl.InputError, match=r"Did you mean '(ppo\.)?lam'"):
            changed.replace(**{name: 1})
