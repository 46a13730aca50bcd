"""Recurrent torsos."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxrl.core.types import Nested
from jaxrl.models.modules import Nnx, Torso, as_linen, call
from jaxrl.models.torsos import MLP, dense, new_layer


class Carry(NamedTuple):
    """What comes before `[time * env]` steps, which lie in time-major order.

    Attributes:
        state: The recurrent state before the first of them, `[env, (agent), size]`.
        reset: `[time * env]`, True where a step starts an episode, and so starts from zeros.
    """

    state: jax.Array
    reset: jax.Array


class RecurrentTorso(nn.Module):
    """Maps inputs and a `Carry` to `[time * env, features]` and the state after each step."""

    torso: nn.Module = MLP((64,))

    def __post_init__(self) -> None:
        vars(self)["torso"] = as_linen("torso", self.torso)
        super().__post_init__()

    @property
    def state_size(self) -> int:
        """The width of its recurrent state."""
        raise NotImplementedError


class GRU(RecurrentTorso):
    """`torso`, then a gated recurrent unit (Cho et al., 2014) of width `memory_size`."""

    memory_size: int = 64

    @property
    def state_size(self) -> int:
        return self.memory_size

    @nn.compact
    def __call__(self, inputs: Nested, carry: Carry) -> tuple[jax.Array, jax.Array]:
        x, size = call(self.torso, inputs).T.astype(jnp.float32), self.memory_size
        recurrent = self.param("recurrent", new_layer, size, 3 * size, 3**0.5)
        # All that does not depend on the state is computed for every step at once.
        drive = dense(self.param("input", new_layer, len(x), 3 * size, 3**0.5), x)

        def step(state: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            drive, starts = now
            state = jnp.where(starts[None], 0, state)
            hidden = dense(recurrent, state)
            reset = nn.sigmoid(drive[:size] + hidden[:size])
            keep = nn.sigmoid(drive[size:-size] + hidden[size:-size] + 1)  # lean to remembering
            candidate = jnp.tanh(drive[-size:] + reset * hidden[-size:])
            state = candidate + keep * (state - candidate)
            return state, state.T

        envs = len(carry.state)
        time = x.shape[1] // envs
        steps = drive.reshape(3 * size, time, envs).swapaxes(0, 1), carry.reset.reshape(time, envs)
        states = lax.scan(step, carry.state.T, steps)[1].reshape(time * envs, size)
        return states, states


class Recurrent(RecurrentTorso):
    """`torso`, then any Linen or NNX recurrent `cell`, such as `flax.linen.LSTMCell(64)`.

    Its state is the cell's carry, flattened, less the carry that the cell starts from.
    """

    cell: Any = nn.LSTMCell(64)

    def __post_init__(self) -> None:
        vars(self)["cell"] = as_linen("cell", self.cell)
        super().__post_init__()

    @nn.nowrap
    def _first_carry(self) -> Nested:
        return self.cell.initialize_carry(jax.random.key(0), (1,))

    @property
    def state_size(self) -> int:
        return sum(x.size for x in jax.tree.leaves(jax.eval_shape(self._first_carry)))

    @nn.compact
    def __call__(self, inputs: Nested, carry: Carry) -> tuple[jax.Array, jax.Array]:
        x, envs = call(self.torso, inputs).astype(jnp.float32), len(carry.state)
        first, unravel = ravel_pytree(self._first_carry())

        def step(
            cell: nn.Module, state: jax.Array, x: jax.Array, starts: jax.Array
        ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            state = first[None] + jnp.where(starts[:, None], 0, state)
            after, features = call(cell, jax.vmap(unravel)(state), x)
            state = jax.vmap(lambda one: ravel_pytree(one)[0])(after) - first[None]
            return state, (features, state)

        scan = nn.scan(step, variable_broadcast="params", split_rngs=_SPLIT_KEYS)
        steps = x.reshape(-1, envs, x.shape[1]), carry.reset.reshape(-1, envs)
        features, states = scan(self.cell, carry.state, *steps)[1]
        return features.reshape(len(x), -1), states.reshape(len(x), -1)


_SPLIT_KEYS: dict[Any, bool] = {"params": False, "dropout": True}


def as_torso(name: str, torso: Torso) -> nn.Module:
    """`as_linen`, with a bare recurrent cell made a `Recurrent` that has no layers before it."""
    module = as_linen(name, torso)
    kind = module.kind if isinstance(module, Nnx) else type(module)
    is_cell = any(base.__name__ == "RNNCellBase" for base in kind.__mro__)  # Linen's or NNX's
    return Recurrent(MLP(()), module) if is_cell else module
