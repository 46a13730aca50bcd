"""The torso with memory."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.models.torsos import MLP, dense, new_layer


class Past(NamedTuple):
    """What comes before `[time * env]` steps, which lie in time-major order.

    Attributes:
        memory: `[env, (agent), size]`, from before the first of them.
        first: `[time * env]`, True where a step starts an episode and so inherits no memory.
    """

    memory: Any
    first: Any


class GRU(nn.Module):
    """`torso`, then a gated recurrent unit (Cho et al., 2014). Its features are its memory."""

    torso: nn.Module = MLP((64,))
    memory_size: int = 64

    @nn.compact
    def __call__(self, inputs: Any, past: Past) -> jax.Array:
        x, size, envs = self.torso(inputs).T.astype(jnp.float32), self.memory_size, len(past.memory)
        recur = self.param("recurrent", new_layer, size, 3 * size, 3**0.5)
        # All that does not depend on the memory is computed for every step at once.
        drive = dense(self.param("input", new_layer, len(x), 3 * size, 3**0.5), x)

        def step(memory: jax.Array, now: Any) -> tuple[jax.Array, jax.Array]:
            drive, first = now
            memory = jnp.where(first[None], 0, memory)
            recalled = dense(recur, memory)
            reset = nn.sigmoid(drive[:size] + recalled[:size])
            keep = nn.sigmoid(drive[size:-size] + recalled[size:-size] + 1)  # lean to remembering
            candidate = jnp.tanh(drive[-size:] + reset * recalled[-size:])
            memory = candidate + keep * (memory - candidate)
            return memory, memory.T

        time = x.shape[1] // envs
        steps = drive.reshape(3 * size, time, envs).swapaxes(0, 1), past.first.reshape(time, envs)
        return lax.scan(step, past.memory.T, steps)[1].reshape(time * envs, size)
