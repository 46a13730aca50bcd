"""A PettingZoo environment's `state()` when agents are missing. No JAX is imported."""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxrl.core.codec import Part
from jaxrl.core.errors import InputError

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv


def read_state(
    env: "ParallelEnv", parts: Sequence[Part], shown: list[Hashable]
) -> list[np.ndarray]:
    """The arrays of the state in which the agents `shown` have their observations.

    Many a `state()` loops over `env.agents`, which has already lost the truncated agents that
    bootstrap from it. So it is asked with those put back, and failing that with other lists.
    """
    lists = [agents for agents in (shown, env.agents, env.possible_agents) if len(agents)]
    errors = []
    for agents in lists:
        try:
            with _listing(env, agents):
                state = env.state()
            return [part.read([state])[0] for part in parts]
        except Exception as error:  # it may have dropped the data of an agent that left
            errors.append(error)
    raise InputError(
        f"state() must keep its shape as agents leave and join. With only {shown} it gave "
        f"{type(errors[0]).__name__}: {errors[0]}"
    ) from errors[0]


@contextlib.contextmanager
def _listing(env: "ParallelEnv", agents: Sequence[Hashable]) -> Iterator[None]:
    """`env.agents` is `agents` meanwhile, unless it is a property."""
    layers = [vars(layer) for layer in (env, getattr(env, "unwrapped", env))]
    saved = [(layer, layer["agents"]) for layer in layers if "agents" in layer]
    for layer, _ in saved:
        layer["agents"] = list(agents)
    try:
        yield
    finally:
        for layer, own in saved:
            layer["agents"] = own
