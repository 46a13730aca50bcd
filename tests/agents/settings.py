"""Checks that no setting of an agent is silently ignored."""

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

import jaxrl
from jaxrl.ops.platforms import only_cpu
from tests.probes import KEY, weights_of

SHARED_CHANGES = [
    {"num_envs": 8},
    {"rollout_steps": 4},
    {"actor_hidden": (8,)},
    {"critic_hidden": (8,)},
    {"activation": "relu"},
    {"layer_norm": True},
    {"precision": "bfloat16"},
    {"normalize_observations": False},
    {"normalize_rewards": False},
    {"shared_actors": True},
    {"actor_torso": jaxrl.MLP((3,)), "actor_hidden": ...},
    {"critic_torso": jaxrl.MLP((3,)), "critic_hidden": ...},
    {"optimizer": optax.sgd},
    {"actor_optimizer": optax.sgd},
    {"critic_optimizer": optax.sgd},
]


def assert_each_number_matters(agent, env, steps):
    """Halve each float setting in turn, in one `vmap`, and see that the weights change."""
    kinds = {name: field.metadata["kind"] for name, field in agent.__dataclass_fields__.items()}
    names = [name for name, kind in kinds.items() if kind == "number"]
    if getattr(agent, "noise_correlation", 0) is None:  # see test_correlated_noise.py
        names.remove("noise_correlation")
    agents = [agent, *(agent.replace(**{name: getattr(agent, name) / 2}) for name in names), agent]

    def weights(agent):
        return ravel_pytree(weights_of(jaxrl.train(agent, env, KEY, steps=steps).state.agent))[0]

    results = np.asarray(jax.vmap(weights)(jax.tree.map(lambda *x: np.array(x), *agents)))
    *moved, noise = abs(results - results[0]).max(1)[1:]
    idle = [name for name, change in zip(names, moved, strict=True) if not change > 10 * noise]
    assert not idle, f"{idle} changed nothing"


def assert_each_other_setting_matters(make, env, changes, but=()):
    """Each of `changes` alters the code that a policy depends on, and they cover every field."""

    def program(agent):
        def train(key):
            return jax.tree.leaves(jaxrl.train(agent, env, key, steps=1000).policy)

        with only_cpu(True):  # half the tracing
            return jax.jit(train).lower(KEY).as_text()

    fields = make().__dataclass_fields__
    static = {name for name, field in fields.items() if field.metadata["kind"] != "number"}
    missed = static - {name for change in changes for name in change} - set(but)
    missed -= {"sort_sets", "conv_channels", "image_layout"}  # see the models' tests
    assert not missed, f"{missed} are not tested"
    plain = program(make())
    assert plain == program(make())
    idle = [change for change in changes if program(make(**change)) == plain]
    assert not idle, f"{idle} changed nothing"
