"""The memory that a gradient step needs, from the shapes of its networks' computations."""

import jax
import jax.numpy as jnp

from jaxrl.agents.actor_critic import ActorCriticState
from jaxrl.core.memory import nbytes
from jaxrl.models.encoding import example
from jaxrl.models.network import Network
from jaxrl.models.recurrent import Past

_ROWS = 1009  # a prime, by which arrays that grow with the batch are told from weights


def gradient_bytes(state: ActorCriticState) -> int:
    """For each row of a batch: what the backward passes keep, and a quarter for gradients."""
    kept = [x for x in _residuals.eval_shape(state) if x.size % _ROWS == 0]
    return 5 * nbytes(kept) // (4 * _ROWS)


@jax.jit
def _residuals(state: ActorCriticState) -> list[jax.Array]:
    actor, critic = state.actor, state.critic
    seen = actor.encode(example(actor.spec.observation, (1, *actor.spec.team_shape)))
    passes = [
        (actor.network, actor.params, seen),
        (critic.network, critic.params, critic.example()),
    ]
    return jax.tree.leaves([_backward(*each) for each in passes])


def _backward(network: Network, params: object, row: object) -> object:
    inputs = jax.tree.map(lambda x: jnp.repeat(x, _ROWS, 0), row)
    past = Past(network.initial_memory((_ROWS,)), jnp.ones(_ROWS, bool))
    return jax.vjp(lambda params: network.apply(params, inputs, past)[0], params)[1]
