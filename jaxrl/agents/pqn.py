"""The parallelised Q-network (Gallici et al., 2024, arXiv:2407.04811)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.epochs import Epochs, RecurrentState
from jaxrl.agents.learner import Learner, Terms
from jaxrl.agents.value_based import ValueBased, with_epsilon
from jaxrl.core.config import count, number
from jaxrl.core.records import Obs, Transition, as_observation
from jaxrl.core.spaces import Space
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics, Scalar
from jaxrl.models.critics import td_statistics
from jaxrl.models.mixing import Mixer
from jaxrl.models.policy import Policy
from jaxrl.models.recurrent import GRU, RecurrentTorso
from jaxrl.ops.distributions import EpsilonGreedy
from jaxrl.ops.minibatch import merge_leading
from jaxrl.ops.returns import lambda_returns
from jaxrl.ops.reward_scale import RewardScale


class PQNState(RecurrentState):
    """A Q-network, how a team's values combine, and the rewards' scale."""

    q: Learner[Policy]
    mixer: Mixer
    reward_scale: RewardScale | None


class PQN(Epochs[PQNState], ValueBased[PQNState]):
    """Q(lambda) on parallel environments, kept stable by LayerNorm: no replay, and no target.

    On a team it is PQN-VDN or independent. Unlike in the paper, observations and rewards are
    normalised by running statistics, LayerNorm has no learnt gain, and the optimiser is Adam.
    With VDN, Q is the sum over the agents present, and r is the team's mean reward.
    """

    num_envs: int = 32
    rollout_steps: int = 32
    epochs: int = 4
    minibatches: int = 8
    lam: float = number(0.65, "Q(lambda)'s: higher leans on rewards, lower on values.", high=1)
    memory: int = count(0, "The width of a GRU after the torso; 0 for none.", minimum=0)

    def init(self, key: jax.Array, spec: EnvSpec) -> PQNState:
        """An untrained Q-network."""
        q, mixer, envs = self.new_q_network(key, spec), self.new_mixer(spec), self.num_envs
        alone = bool(spec.agents) and not (mixer.vdn or q.network.shared)
        return PQNState(
            Learner.create(q, self.q_optimizer()),
            mixer,
            RewardScale.start((envs, *spec.team_shape), alone) if self.normalize_rewards else None,
            carries=PQNState.first_carries(envs, q),
        )

    def policy(self, state: PQNState) -> Policy:
        """The Q-network. It is greedy, or given a key epsilon-greedy with the final `epsilon`."""
        return with_epsilon(state.q.model, self.epsilon)

    def exploration(self, state: PQNState) -> Policy:
        return state.q.model

    def update(
        self, state: PQNState, rollout: Transition, key: jax.Array, progress: Scalar
    ) -> tuple[PQNState, Metrics]:
        """Compute lambda-returns, then take epochs of minibatch steps to them (algorithm 2).

            R[t] = r[t] + gamma * (lam * R[t + 1] + (1 - lam) * max_a Q(s[t + 1], a))
            minimise (Q(s[t], a[t]) - R[t])^2 / 2

        The maximum is over allowed actions. A time limit, like the rollout's end, takes lam = 0.

        Args:
            state: The one that collected `rollout`.
            rollout: `[time, env, (agent), ...]` steps.
            key: For the minibatches, and dropout.
            progress: From 0 to 1; it anneals the learning rate and epsilon.

        Returns:
            The next state, and metrics.
        """
        shape, settings = rollout.reward.shape[:2], self.logged(state, progress)
        self.check_minibatches(shape[0], shape[1], bool(state.carries))
        rollout = state.mixer.pool(rollout)
        scale = state.reward_scale and state.reward_scale.update(rollout, self.gamma)
        reward = scale.normalize(rollout, self.gamma) if scale else rollout.reward

        def best(values: EpsilonGreedy, obs: Obs) -> jax.Array:
            return state.mixer(values.value(values.best()), obs)

        flags, later = (
            (rollout.terminated, rollout.truncated),
            self.at_successors(best, state, rollout),
        )
        returns = lambda_returns(reward, later, *flags, gamma=self.gamma, lam=self.lam)

        def learn(state: PQNState, taken: tuple, rows: jax.Array) -> tuple[PQNState, Metrics]:
            inputs, obs, action, reward, target, reset = taken
            carry = self.carry_into(rollout, rows, reset)

            def loss(network: Policy) -> tuple[jax.Array, Terms]:
                values = network.from_outputs(network.apply(inputs, carry).outputs, obs.mask)
                q = state.mixer(values.value(network.from_action(action)), obs)
                return 0.5 * jnp.square(q - target), td_statistics(q, target, reward, scale)

            optimizer = self.at(state).q_optimizer(progress)
            q, metrics = state.q.step(loss, optimizer, key, obs.alive, "critic")
            return state.replace(q=q), metrics

        obs = merge_leading(as_observation(rollout.obs))
        recorded = rollout.action, rollout.reward, returns, rollout.extras.get("reset")
        table = state.q.model.encoder(obs), obs.replace(value=None, state=None)
        state, metrics = self.over_minibatches(
            learn, state, (*table, *merge_leading(recorded)), shape, key
        )
        q = state.q.update_statistics(obs)
        q = q.replace(model=with_epsilon(q.model, self.at(state).epsilon_at(progress)))
        return state.replace(q=q, reward_scale=scale), metrics | settings

    def q_torso(self, space: Space) -> nn.Module:
        """That of `ValueBased`, followed by a GRU if `memory` asks for one."""
        torso = super().q_torso(space)
        return GRU(torso, self.memory) if self.memory else torso

    def __post_init__(self) -> None:
        super().__post_init__()
        if recurrent := isinstance(self.torso, RecurrentTorso):
            self.refuse_changed("memory", "the torso is recurrent already")
        self.check_minibatches(self.rollout_steps, self.num_envs, recurrent or bool(self.memory))
