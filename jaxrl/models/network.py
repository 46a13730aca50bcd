"""A torso with a linear layer on top: one, one for each agent of a team, or an ensemble."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.core.errors import InputError
from jaxrl.core.types import Nested, Params
from jaxrl.models.conv import Conv
from jaxrl.models.modules import call
from jaxrl.models.recurrent import GRU, Carry, Recurrent, RecurrentTorso, as_torso
from jaxrl.models.torsos import MLP, dense, new_layer
from jaxrl.ops.minibatch import merge_leading, split_leading

TORSOS = (MLP, Conv, GRU, Recurrent)
BATCH_STATS = "batch_stats"


class Output(NamedTuple):
    """What a `Network` computes. Each array is `[(member), batch, (agent), width]`.

    Attributes:
        outputs: Those of the last layer.
        features: Those of the torso.
        state: A recurrent torso's state after each step, or None.
    """

    outputs: jax.Array
    features: jax.Array
    state: Any


@dataclasses.dataclass(frozen=True)
class Network:
    """Pure `init` and `apply` functions, which map `[batch, (agent), ...]` to `outputs` numbers.

    Attributes:
        torso: A Linen or NNX module from a batch of inputs to `[batch, features]`.
        outputs: The width of the linear layer that follows it.
        agents: The length of the agent axis, or 0 if there is none.
        shared: Whether the agents use one set of weights, or one each.
        ensemble: How many members see the same inputs, along a new first axis; 0 for no axis.
    """

    torso: nn.Module
    outputs: int
    agents: int = 0
    shared: bool = False
    ensemble: int = 0

    def __post_init__(self) -> None:
        vars(self)["torso"] = as_torso("torso", self.torso)

    @property
    def state_size(self) -> int:
        """The width of a recurrent torso's state, or 0."""
        return self.torso.state_size if isinstance(self.torso, RecurrentTorso) else 0

    @property
    def is_exact(self) -> bool:
        """Whether a row's outputs are known not to depend on the size of its batch."""
        return all(
            _is_ours(x) and getattr(x, "precision", "float32") == "float32" for x in self._parts
        )

    @property
    def _parts(self) -> list[nn.Module]:
        parts = [self.torso]
        while isinstance(parts[-1], (Conv, RecurrentTorso)):
            parts.append(parts[-1].torso)
        return parts

    def initial_state(self, batch: tuple[int, ...]) -> jax.Array | None:
        """The recurrent state at an episode's start, `[*batch, (agent), size]`, or None."""
        shape = (*batch, *[self.agents] * bool(self.agents), self.state_size)
        return jnp.zeros(shape, jnp.float32) if self.state_size else None

    def initial_carry(self, batch: int) -> Carry | None:
        """The `Carry` of `batch` steps that each start an episode, or None."""
        state = self.initial_state((batch,))
        return None if state is None else Carry(state, jnp.ones(batch, bool))

    def init(self, key: jax.Array, inputs: Nested, head_scale: float = 1.0) -> Params:
        """Fresh parameters for a batch of one, with leading axes for members and unshared agents.

        They are {"torso", "head"}, and "batch_stats" for a torso that keeps any. `head_scale` is
        the gain of the last layer's orthogonal kernel.
        """
        arguments = self._arguments(inputs, self.initial_carry(1))
        one = partial(self._init, head_scale=head_scale)
        if not all(map(_is_ours, self._parts)):
            # Another's initialisers may call LAPACK, which deadlocks jaxlib 0.11 when batched.
            one = jax.custom_batching.sequential_vmap(one)  # type: ignore[assignment]

        def team(key: jax.Array) -> Params:
            if not self.agents:
                return one(key, arguments)
            if self.shared:
                return one(key, merge_leading(arguments))
            return jax.vmap(one, (0, 1))(jax.random.split(key, self.agents), arguments)

        return jax.vmap(team)(jax.random.split(key, self.ensemble)) if self.ensemble else team(key)

    def apply(
        self,
        params: Params,
        inputs: Nested,
        carry: Carry | None = None,
        key: jax.Array | None = None,
    ) -> Output:
        """Compute a batch.

        Args:
            params: As `init` makes them.
            inputs: `[batch, (agent), ...]`.
            carry: What came before, which only a recurrent torso needs.
            key: Given, the torso is in training: it drops out, and uses the batch's statistics.
                The gradient for "batch_stats" is then what `updated_statistics` takes.
        """
        arguments = self._arguments(inputs, carry)

        def team(params: Params, key: jax.Array | None) -> Output:
            if not self.agents:
                return self._apply(params, arguments, key)
            if self.shared:
                batch = len(jax.tree.leaves(inputs)[0]), self.agents
                return split_leading(self._apply(params, merge_leading(arguments), key), batch)
            return jax.vmap(self._apply, (0, 1, 0), 1)(params, arguments, _split(key, self.agents))

        if self.ensemble:
            return jax.vmap(team)(params, _split(key, self.ensemble))
        return team(params, key)

    def _arguments(self, inputs: Nested, carry: Carry | None) -> tuple[Nested, ...]:
        if not self.state_size:
            return (inputs,)
        if carry is None:
            raise InputError("This network is recurrent, so it needs the steps that came before.")
        reset = jnp.repeat(carry.reset[:, None], self.agents, 1) if self.agents else carry.reset
        return inputs, Carry(carry.state, reset)

    def _init(self, key: jax.Array, arguments: tuple[Nested, ...], head_scale: float) -> Params:
        torso_key, head_key = jax.random.split(key)
        result, variables = self.torso.init_with_output(torso_key, *arguments, method=call)
        features = result[0] if self.state_size else result
        name, batch = type(self.torso).__name__, len(jax.tree.leaves(arguments)[0])
        if not isinstance(features, jax.Array) or features.shape[:-1] != (batch,):
            raise InputError(
                f"The torso {name} must return one [batch, features] array; for inputs of shape "
                f"{jax.tree.map(jnp.shape, arguments[0])} it returned "
                f"{jax.tree.map(jnp.shape, features)}."
            )
        if others := sorted(variables.keys() - {"params", BATCH_STATS}):
            raise InputError(f"The torso {name} may keep params and batch_stats; it has {others}.")
        head = new_layer(head_key, features.shape[-1], self.outputs, head_scale)
        params = {"torso": variables.get("params", {}), "head": head}
        if running := variables.get(BATCH_STATS):
            params[BATCH_STATS] = {
                "running": running,
                "calls": jax.tree.map(jnp.zeros_like, running),
            }
        return params

    def _apply(
        self, params: Params, arguments: tuple[Nested, ...], key: jax.Array | None
    ) -> Output:
        kept = {BATCH_STATS: params[BATCH_STATS]["running"]} if BATCH_STATS in params else {}
        variables = {"params": params["torso"], **jax.lax.stop_gradient(kept)}
        rngs, mutable = ({}, []) if key is None else ({"dropout": key}, list(kept))
        # A user's layers too compute in float32, unless they or the user ask for less.
        with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
            try:
                result, changed = self.torso.apply(
                    variables, *arguments, rngs=rngs, mutable=mutable, method=call
                )
            except (flax.errors.InvalidRngError, flax.errors.ModifyScopeVariableError) as error:
                raise InputError(
                    f"The torso {type(self.torso).__name__} must drop out and update statistics "
                    "only in training. Give its __call__ an argument `train`, and follow that."
                ) from error
        features, state = result if self.state_size else (result, None)
        features = features.astype(jnp.promote_types(features.dtype, jnp.float32))
        if changed:
            change = jax.tree.map(jnp.subtract, changed, kept)[BATCH_STATS]
            gradient = {"running": change, "calls": jax.tree.map(jnp.ones_like, change)}
            features = _with_gradient(features, params[BATCH_STATS], gradient)
        return Output(dense(params["head"], features.T).T, features, state)


def updated_statistics(statistics: Params, gradient: Params) -> Params:
    """The "batch_stats" after a loss: moved by the mean change over its calls of the network."""

    def moved(old: jax.Array, change: jax.Array, calls: jax.Array) -> jax.Array:
        return old + change / jnp.maximum(calls, 1)

    parts = statistics["running"], gradient["running"], gradient["calls"]
    return statistics | {"running": jax.tree.map(moved, *parts)}


@jax.custom_vjp
def _with_gradient(x: jax.Array, tree: Params, gradient: Params) -> jax.Array:
    """`x`, such that any function of it has `gradient` for `tree`. So a loss stays pure."""
    return x


_with_gradient.defvjp(lambda x, _, gradient: (x, gradient), lambda kept, dx: (dx, kept, None))


def _split(key: jax.Array | None, count: int) -> jax.Array | None:
    return None if key is None else jax.random.split(key, count)


def _is_ours(module: nn.Module) -> bool:
    return type(module) in (MLP, Conv, GRU)
