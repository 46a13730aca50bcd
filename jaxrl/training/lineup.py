"""A policy for each agent of a team."""

from collections.abc import Mapping
from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.core.errors import InputError, nearest
from jaxrl.core.spec import EnvSpec
from jaxrl.training.acting import Actor, decide, initial_carry
from jaxrl.training.blind import Blind

type Player = Actor | Literal["random"]


class Lineup(struct.PyTreeNode):
    """Each of `policies` acts for the whole team, and an agent takes the action of its own.

    Attributes:
        seats: `[agent]`, each one's index in `policies`.
        greedy: For each policy, whether it takes its likeliest actions.
    """

    policies: tuple[Actor, ...]
    seats: np.ndarray
    greedy: tuple[bool, ...] = struct.field(pytree_node=False)

    @classmethod
    def of(cls, players: Mapping[str, Actor], spec: EnvSpec, greedy: bool) -> Self:
        """From a policy for each agent or side. An agent's own name counts before its side's."""
        if not spec.agents:
            raise InputError("policy is a dict of players, but env has a single agent.")
        places = spec.sides | {name: (i,) for i, name in enumerate(spec.agents)}
        for name in players.keys() - places.keys():
            raise InputError(f"There is no agent or side {name!r}. {nearest(str(name), places)}")
        chosen = {i: players[name] for name in places if name in players for i in places[name]}
        if missing := [name for i, name in enumerate(spec.agents) if i not in chosen]:
            raise InputError(f'policy has none for {", ".join(missing)}. Give one, or "random".')
        distinct = {id(policy): policy for policy in players.values()}
        seats = [list(distinct).index(id(chosen[i])) for i in range(len(spec.agents))]
        policies = tuple(distinct.values())
        manners = tuple(greedy and not isinstance(policy, Blind) for policy in policies)
        return cls(policies, np.array(seats, np.int32), manners)

    def initial_memory(self, batch: tuple[int]) -> tuple[object, ...]:
        return tuple(initial_carry(policy, *batch) for policy in self.policies)

    def step(self, memory: tuple, obs: object, key: jax.Array) -> tuple[tuple, jax.Array]:
        each = enumerate(zip(self.policies, self.greedy, memory, strict=True))
        carries, actions = zip(*(decide(*own, obs, key, i) for i, own in each), strict=True)
        seats = self.seats.reshape(1, -1, *[1] * (np.ndim(actions[0]) - 2))
        return carries, jnp.select([seats == i for i in range(len(actions))], actions)
