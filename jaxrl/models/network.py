"""A torso with a linear head, for one agent or for each of a team."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.core.errors import InputError
from jaxrl.models.conv import Conv
from jaxrl.models.recurrent import GRU, Past
from jaxrl.models.torsos import MLP, dense, new_layer
from jaxrl.ops.minibatch import merge_leading, split_leading

TORSOS = (MLP, Conv, GRU)


@dataclasses.dataclass(frozen=True)
class Network:
    """Maps `[batch, (agent), ...]` to `outputs` numbers for each.

    Attributes:
        agents: The length of the agent axis, or 0 if there is none.
        shared: Whether the agents use one set of weights, or one each.
    """

    torso: nn.Module
    outputs: int
    agents: int = 0
    shared: bool = False

    @property
    def memory_size(self) -> int:
        """The width of a recurrent torso's memory, or 0."""
        return getattr(self.torso, "memory_size", 0)

    def initial_memory(self, batch: tuple[int, ...]) -> jax.Array | None:
        """The memory at an episode's start, or None for a torso without."""
        team = (self.agents,) if self.agents else ()
        return (
            jnp.zeros((*batch, *team, self.memory_size), jnp.float32) if self.memory_size else None
        )

    def init(self, key: jax.Array, inputs: Any, head_scale: float = 1.0) -> Any:
        """Fresh parameters, with a leading agent axis unless they are shared."""

        inputs = self._arguments(inputs, Past(self.initial_memory((1,)), jnp.ones(1, bool)))

        def one(key: jax.Array, inputs: Any) -> Any:
            torso_key, head_key = jax.random.split(key)
            features, variables = self.torso.init_with_output(torso_key, *inputs)
            self._check(inputs[0], features, variables)
            head = new_layer(head_key, features.shape[-1], self.outputs, head_scale)
            return {"torso": variables.get("params", {}), "head": head}

        if not _built_in(self.torso):
            # Another's initialisers may call LAPACK, which deadlocks jaxlib 0.11 when batched.
            one = jax.custom_batching.sequential_vmap(one)
        if not self.agents:
            return one(key, inputs)
        if self.shared:
            return one(key, merge_leading(inputs))
        return jax.vmap(one, (0, 1))(jax.random.split(key, self.agents), inputs)

    def apply(
        self, params: Any, inputs: Any, past: Past | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """The outputs, and the torso's features. Only a torso with memory reads `past`."""
        inputs = self._arguments(inputs, past)

        def one(params: Any, inputs: Any) -> Any:
            # A user's layers too compute in float32, unless they or the user ask for less.
            with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
                features: Any = self.torso.apply({"params": params["torso"]}, *inputs)
            features = features.astype(jnp.promote_types(features.dtype, jnp.float32))
            return dense(params["head"], features.T).T, features

        if not self.agents:
            return one(params, inputs)
        if self.shared:
            batch = len(jax.tree.leaves(inputs)[0])
            return split_leading(one(params, merge_leading(inputs)), (batch, self.agents))
        return jax.vmap(one, (0, 1), 1)(params, inputs)

    def _arguments(self, inputs: Any, past: Past | None) -> tuple[Any, ...]:
        if not self.memory_size:
            return (inputs,)
        if past is None:
            raise InputError("This network has memory, so it needs the steps that came before.")
        first = jnp.repeat(past.first[:, None], self.agents, 1) if self.agents else past.first
        return inputs, Past(past.memory, first)

    def _check(self, inputs: Any, features: Any, variables: Any) -> None:
        name, batch = type(self.torso).__name__, len(jax.tree.leaves(inputs)[0])
        if not isinstance(features, jax.Array) or features.shape[:-1] != (batch,):
            raise InputError(
                f"The torso {name} must return one [batch, features] array; for inputs of shape "
                f"{jax.tree.map(jnp.shape, inputs)} it returned "
                f"{jax.tree.map(jnp.shape, features)}."
            )
        if others := sorted(variables.keys() - {"params"}):
            raise InputError(
                f"The torso {name} keeps {others} beside its parameters, and those would never be "
                "updated. Use layers without state, such as LayerNorm for BatchNorm."
            )


def _built_in(torso: nn.Module) -> bool:
    inner = getattr(torso, "torso", None)
    return type(torso) in TORSOS and (inner is None or _built_in(inner))
