"""Deep Q-learning (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016)."""

from typing import Self

import jax
import jax.numpy as jnp

from jaxrl.agents.learner import Learner, Terms
from jaxrl.agents.off_policy import OffPolicy, OffPolicyState
from jaxrl.agents.value_based import ValueBased, with_epsilon
from jaxrl.core.config import choice, number
from jaxrl.core.errors import InputError
from jaxrl.core.records import Batch, Transition
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics, Scalar
from jaxrl.models.critics import td_statistics
from jaxrl.models.mixing import Mixer
from jaxrl.models.policy import Policy
from jaxrl.ops.reward_scale import ValueScale


class DQNState(OffPolicyState):
    """A Q-network with its target, how a team's values combine, and the values' scale."""

    q: Learner[Policy]
    mixer: Mixer
    scale: ValueScale | None

    def observe(self, batch: Batch) -> Self:
        batch = self.mixer.pool(batch)
        where = None if self.mixer.vdn else batch.alive
        scale = self.scale and self.scale.update(batch.reward, batch.discount, where)
        return self.replace(q=self.q.update_statistics(batch.obs), scale=scale)


class DQN(OffPolicy[DQNState], ValueBased[DQNState]):
    """Epsilon-greedy Q-learning from a replay. On a team it is VDN or independent Q-learning.

    Unlike the first paper's, its target moves a little at each step, its errors are squared, and
    its targets sum three rewards. It has LayerNorm and Adam, and normalises values where the paper
    clips rewards. With VDN, Q is the sum over the agents present, and r is the team's mean reward.
    """

    num_envs: int = 16
    rollout_steps: int = 32
    update_every: float = 8
    warmup_steps: int = 2_000
    tau: float = number(0.05, "How far the target moves to the network at each update.", high=1)
    double: bool = choice(True, "Let the network, and not its target, pick the next action.")

    def init(self, key: jax.Array, spec: EnvSpec) -> DQNState:
        """An untrained Q-network, with its target."""
        q = self.new_q_network(key, spec)
        if q.network.state_size:
            raise InputError("DQN replays single steps, so its torso cannot have memory. Use PQN.")
        return DQNState(
            Learner.create(q, self.q_optimizer(), target=True),
            self.new_mixer(spec),
            ValueScale.start(spec.team_shape, False) if self.normalize_rewards else None,
            replay=self.new_replay(spec),
        )

    def policy(self, state: DQNState) -> Policy:
        """The Q-network. It is greedy, or given a key epsilon-greedy with the final `epsilon`."""
        return with_epsilon(state.q.model, self.epsilon)

    def exploration(self, state: DQNState) -> Policy:
        return state.q.model

    def learn(
        self, state: DQNState, batch: Transition, key: jax.Array, progress: Scalar = 0.0
    ) -> tuple[DQNState, Metrics]:
        """One step for the Q-network, then its target Q'.

            y = r + gamma * Q'(s', argmax_a Q(s', a))           (van Hasselt et al., equation 4)
            minimise (Q(s, a) - y)^2

        The argmax is over allowed actions. `batch.reward` sums up to `n_step` rewards, and
        `batch.discount` is gamma to that power, or 0 after a termination.

        Args:
            state: As `init` makes it.
            batch: `[batch, (agent), ...]` steps, from any replay; see `as_batch`.
            key: For dropout.
            progress: From 0 to 1; it anneals the learning rate and epsilon.

        Returns:
            The next state, and metrics.
        """
        batch = self.as_batch(state, batch)
        state = state if batch.counted else state.observe(batch)
        batch, mix, scale = state.mixer.pool(batch), state.mixer, state.scale
        reward = scale.normalize(batch.reward, batch.discount) if scale else batch.reward

        later = state.q.target(batch.next_obs)
        best = (state.q(batch.next_obs) if self.double else later).best()
        y = reward + batch.discount * mix(later.value(best), batch.next_obs)

        def loss(network: Policy) -> tuple[jax.Array, Terms]:
            q = mix(network(batch.obs).value(network.from_action(batch.action)), batch.obs)
            return jnp.square(q - y), td_statistics(q, y, batch.reward, scale)

        q, metrics = state.q.step(loss, self.q_optimizer(progress), key, batch.alive, "critic")
        q = q.replace(model=with_epsilon(q.model, self.epsilon_at(progress)))
        return state.replace(q=q.update_target(self.tau)), metrics
