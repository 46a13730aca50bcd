"""Critics: functions that value observations, or observations and actions."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.core.records import Batch, Obs, Transition, as_observation
from jaxrl.core.types import Nested
from jaxrl.models.actions import from_action
from jaxrl.models.model import Model
from jaxrl.models.torsos import flatten
from jaxrl.ops.cooperation import filled_in, pooled
from jaxrl.ops.moments import RootMeanSquare, masked_mean
from jaxrl.ops.reward_scale import RewardScale, ValueScale


class Critic(Model):
    """What critics share.

    Attributes:
        team_reward: "mean" or "sum" if it values that of a team's rewards. None if it values each
            agent's own.
    """

    team_reward: str | None = struct.field(pytree_node=False)

    def pool[Steps: Transition](self, steps: Steps) -> Steps:
        """`steps` with the rewards and the episode ends that it values."""
        return pooled(steps, self.team_reward) if self.team_reward else steps

    def fill(self, values: jax.Array, obs: Obs) -> jax.Array:
        """`[..., agent]` values, where an absent agent has the team's if that is what counts."""
        return filled_in(values, as_observation(obs).alive) if self.team_reward else values


class ValueFunction(Critic):
    """V(s), for each agent. A central one is a single network with an output for each.

    Attributes:
        reads_features: The width of the actor's features, if it takes those for its inputs.
    """

    reads_features: int = struct.field(pytree_node=False, default=0)

    def example(self) -> Nested:
        features = jnp.zeros((1, *self.spec.team_shape, self.reads_features))
        return features if self.reads_features else super().example()

    def __call__(self, obs: Obs) -> jax.Array:
        """`[batch, (agent)]` values, for a batch of observations."""
        return self.values(super().__call__(obs))

    def values(self, outputs: jax.Array) -> jax.Array:
        """The network's outputs as `[batch, (agent)]`."""
        return outputs.reshape(len(outputs), *self.spec.team_shape)


class QFunction(Critic):
    """Q(s, a) of the state and all agents' actions: one for the team, or one for each agent.

    With a `scale`, its values are in units of its own, which `prepare` converts rewards to.
    """

    scale: ValueScale | None

    def __call__(  # type: ignore[override]
        self, obs: Obs, actions: jax.Array, others: jax.Array | None = None
    ) -> jax.Array:
        """Value a batch.

        Args:
            obs: `[batch, (agent), ...]`.
            actions: `[batch, (agent), action_size]`: within [-1, 1], or one-hot.
            others: Shaped likewise. Given, an agent's own critic takes only that agent's action
                from `actions`, and the rest from here. A team's critic takes no others.

        Returns:
            `[(member), batch]`, with an agent axis last if each agent has its own critic.
        """
        if (used := self.used(obs)) is not None:
            actions = jnp.where(used, actions, 0)
        if others is not None and self.network.agents:
            own = jnp.eye(self.network.agents, dtype=bool)[None, :, :, None]
            actions = jnp.where(own, actions[:, None], others[:, None])
        q = self.apply(self._inputs(self.encoder(obs), actions)).outputs[..., 0]
        return self.fill(q, obs) if self.network.agents else q

    @property
    def agent_shape(self) -> tuple[int, ...]:
        """The agent axis of its values: `(agents,)`, or `()` if there is one critic."""
        return self.spec.team_shape if self.network.agents else ()

    def observe(self, batch: Batch) -> Self:
        """This critic with `batch` in the statistics of its observations and its values."""
        own = self._own(batch)
        scale = self.scale and self.scale.update(own.reward, own.discount, own.alive)
        return self.update_statistics(batch.obs).replace(scale=scale)

    def prepare(self, batch: Batch) -> Batch:
        """`batch` as it takes it.

        That has `[batch, (agent), action_size]` actions, and a reward and a discount for each of
        its values. The reward is in its units, and `alive` is None unless each agent has a critic.
        """
        batch, action = self._own(batch), from_action(self.spec, batch.action)
        if (used := self.used(batch.obs)) is not None:
            action = jnp.where(used, action, 0)
        reward = self.scale.normalize(batch.reward, batch.discount) if self.scale else batch.reward
        return batch.replace(action=action, reward=reward)

    def _own(self, batch: Batch) -> Batch:
        """`batch` with a reward and a discount for each of its values."""
        batch = self.pool(batch)
        reward, discount, alive = batch.reward, batch.discount, batch.alive
        if self.team_reward:  # the team goes on while any agent does
            discount = jnp.broadcast_to(discount.max(-1, keepdims=True), discount.shape)
        if self.spec.agents and not self.network.agents:
            reward, discount, alive = reward[:, 0], discount[:, 0], None
        return batch.replace(reward=reward, discount=discount, alive=alive)

    def to_value(self, q: jax.Array) -> jax.Array:
        """Its values in the rewards' own units."""
        return self.scale.to_value(q) if self.scale else q

    def statistics(
        self, q: jax.Array, target: jax.Array, batch: Batch
    ) -> dict[str, jax.Array | RootMeanSquare]:
        """What to log of `q` and its `target` for each sample, in the rewards' own units."""
        reward = batch.reward
        if self.scale:
            reward = self.to_value(reward) - batch.discount * self.to_value(0 * reward)
        return td_statistics(q, jnp.broadcast_to(target, q.shape), reward, self.scale)

    def used(self, obs: Obs) -> jax.Array | None:
        """Which entries of the actions are neither padding nor an absent agent's; None if all."""
        alive, used = as_observation(obs).alive, self.spec.action_used
        used = None if used is None else jnp.asarray(used)[None]
        if alive is None:
            return used
        return alive[..., None] if used is None else alive[..., None] & used

    def sum_over_agents(self, x: jax.Array, obs: Obs) -> jax.Array:
        """`[batch, (agent)]` terms, added up for each value over the agents that it is for."""
        alive = as_observation(obs).alive
        x = x if alive is None else jnp.where(alive, x, 0)
        return x.sum(1) if self.spec.agents and not self.network.agents else x

    def mean_over_actions(self, x: jax.Array, obs: Obs) -> jax.Array:
        """`[batch, (agent), action_size]` terms, averaged for each value over its used entries."""
        axes = -1 if self.network.agents else tuple(range(1, x.ndim))
        return masked_mean(x, self.used(obs), axes)

    def example(self) -> Nested:
        actions = jnp.zeros((1, *self.spec.team_shape, self.spec.action_size))
        return self._inputs(self.encoder.example(), actions)

    def _inputs(self, encoded: Nested, actions: jax.Array) -> Nested:
        def for_each(x: jax.Array) -> jax.Array:
            critics = self.network.agents
            return jnp.repeat(x[:, None], critics, axis=1) if critics else x

        each = actions.ndim == 4  # [batch, critic, agent, size]
        joint = actions.reshape(*actions.shape[:2], -1) if each else for_each(flatten(actions))
        return {"action": joint, "observation": jax.tree.map(for_each, encoded)}


def td_statistics(
    q: jax.Array, target: jax.Array, reward: jax.Array, scale: ValueScale | RewardScale | None
) -> dict[str, jax.Array | RootMeanSquare]:
    """What to log for each sample. `q` and its `target` are in `scale`, and `reward` is raw."""
    q, target = (scale.to_value(x) if scale else x for x in (q, target))
    squared = {"td_error_rms": RootMeanSquare(target - q), "reward_rms": RootMeanSquare(reward)}
    return {"q_mean": q, "target_mean": target, "td_error_mean": target - q, **squared}


def smaller(twins: jax.Array) -> jax.Array:
    """The minimum of two critics' values, `[2, ...]`.

    The gradient of `min` looks for the entries that equal it. Where XLA computes them a second time
    with other rounding, it finds none and is NaN.
    """
    first, second = twins
    return jnp.where(second < first, second, first)
