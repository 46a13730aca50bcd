"""What PPO keeps between iterations, and what its networks make of a batch."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl.agents.actor_critic import ActorCriticState
from jaxrl.core.records import PerEnv, as_observation
from jaxrl.models.recurrent import Past
from jaxrl.ops.losses import Prediction
from jaxrl.ops.reward_scale import RewardScale


class Inputs(NamedTuple):
    """Observations as the networks take them. `first` marks episodes' starts, for memory."""

    actor: Any
    critic: Any
    mask: Any
    first: Any


class Memory(NamedTuple):
    """Each copy's memories, None for a network without.

    Attributes:
        actor: The actor's after its latest step.
        critic: The critic's after the latest rollout that it has learnt from.
        first: Whether the next step starts an episode.
    """

    actor: Any
    critic: Any
    first: Any


def cleared[State](state: State, ended: jax.Array) -> State:
    """`state` with each `Memory` in it, however deep, starting anew where `ended`."""

    def clear(node: object) -> object:
        return node._replace(first=ended) if isinstance(node, Memory) else node

    return jax.tree.map(clear, state, is_leaf=lambda node: isinstance(node, Memory))


class PPOState(ActorCriticState):
    """Everything that PPO learns and keeps."""

    reward_scale: RewardScale | None
    memory: PerEnv | None

    def with_memory(self, **changes: Any) -> Self:
        """This state with some fields of its `Memory` changed, if it has one."""
        if self.memory is None:
            return self
        return self.replace(memory=PerEnv(self.memory.value._replace(**changes)))

    def inputs(self, obs: Any, first: Any) -> Inputs:
        """A flat batch of observations, encoded."""
        return Inputs(
            self.actor.encode(obs), self.critic.view.encode(obs), as_observation(obs).mask, first
        )

    def predict(self, inputs: Inputs, memories: Any = (None, None)) -> Prediction:
        """The networks' outputs. With memory, `inputs` are time-major and follow on `memories`."""
        actor_past, critic_past = (Past(memory, inputs.first) for memory in memories)
        outputs, actor_features = self.actor.network.apply(
            self.actor.params, inputs.actor, actor_past
        )
        value, critic_features = self.critic.apply(inputs.critic, critic_past)
        distribution = self.actor.head(outputs, inputs.mask)
        return Prediction(distribution, value, actor_features, critic_features, self.params)

    def next_value(self, next_obs: Any, now: Prediction) -> jax.Array:
        """The value of each step's true successor, remembering that step and all before it."""
        past = Past(now.critic_features, jnp.zeros(len(now.value), bool))
        return self.critic.apply(self.critic.view.encode(next_obs), past)[0]
