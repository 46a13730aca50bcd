import functools
import json

import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import Box, Discrete, EnvSpec, MultiDiscrete
from jaxrl.models.network import TORSOS
from jaxrl.storage.description import CustomCodeError, describe, differences, rebuild
from tests.experiments.runs import MADDPG, Own
from tests.probes import CUES, Team


def as_json(value):
    return json.loads(json.dumps(describe(value), allow_nan=False))


@pytest.mark.parametrize(
    "value",
    [
        jaxrl.PPO(max_grad_norm=None, clip=np.inf, actor_hidden=()),
        jaxrl.PPO(actor_torso=jaxrl.MLP((3,), "relu")),
        MADDPG,
        *(torso() for torso in TORSOS),
        *(space for space, _ in CUES.values()),
        Team().spec,
        Team(continuous=True).spec,
        EnvSpec(Box(-np.inf, np.arange(5000.0)), MultiDiscrete([[2], [3]], 1), state=Discrete(2)),
        {"class": [1, (2, None)], 3: {"a": "b"}},
    ],
    ids=lambda value: type(value).__name__,
)
def test_our_own_values_are_rebuilt(value):
    assert rebuild(as_json(value)) == value


@pytest.mark.parametrize(
    "own",
    [
        {"optimizer": optax.adam},  # named as the default is
        {"estimator": functools.wraps(jaxrl.gae)(lambda *args: None)},
        {"actor_torso": type("MLP", (Own,), {})()},
    ],
)
def test_a_users_code_never_passes_for_ours(own):
    with pytest.raises(CustomCodeError):
        rebuild(as_json(jaxrl.PPO(**own)))


def test_differences_name_the_field():
    def agent(width=8, decay=0.1, **more):
        optimizer = functools.partial(optax.adamw, weight_decay=decay)
        return as_json(jaxrl.PPO(actor_torso=Own(width), optimizer=optimizer, lam=0.5, **more))

    assert differences(agent(), agent()) == []
    assert sorted(differences(agent(), agent(9, 0.2), "agent")) == [
        "agent.actor_torso.width was 8 and is 9",
        "agent.optimizer.keywords.weight_decay was 0.1 and is 0.2",
    ]
    assert differences({"options": {}}, {"options": {"g": 3}})


def test_only_listed_classes_are_built():
    with pytest.raises(jaxrl.InputError, match="has no Path"):
        rebuild({"class": "Path"})
