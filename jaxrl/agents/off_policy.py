"""Warm-up, replay and the ratio of updates to steps, for agents that write only `learn`."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from operator import itemgetter
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jax.typing import DTypeLike

from jaxrl.agents.agent import Agent
from jaxrl.agents.learner import Learner, gradient_steps
from jaxrl.agents.steps import scan_steps
from jaxrl.core.checks import as_array, check_range
from jaxrl.core.config import choice, count, number, ratio
from jaxrl.core.errors import InputError
from jaxrl.core.records import Batch, Obs, Observation, PerEnv, Transition, as_observation
from jaxrl.core.spaces import map_space
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics, Nested, Scalar
from jaxrl.models.critics import QFunction
from jaxrl.models.heads import masked_choices
from jaxrl.models.policy import Policy
from jaxrl.ops.minibatch import split_leading
from jaxrl.ops.parallel import psum
from jaxrl.ops.replay import ReplayBuffer
from jaxrl.ops.rows import reduce


class OffPolicyState(struct.PyTreeNode):
    """Base of an `OffPolicy` agent's state. `init` sets `replay=self.new_replay(spec)`."""

    replay: ReplayBuffer | None = struct.field(kw_only=True)

    def observe(self, batch: Batch) -> Self:
        """This state with new steps in its running statistics. It is called once a rollout."""
        return self


class ActorCriticState(OffPolicyState):
    """The state of an off-policy agent with a policy and a Q-function."""

    actor: Learner[Policy]
    critic: Learner[QFunction]
    noise: PerEnv | None = struct.field(default=None, kw_only=True)

    def observe(self, batch: Batch) -> Self:
        critic = self.critic.replace(model=self.critic.model.observe(batch))
        return self.replace(actor=self.actor.update_statistics(batch.obs), critic=critic)

    def prepare(self, batch: Batch) -> tuple[Self, Batch]:
        """This state with `batch` in its running statistics, and `batch` as its critic takes it."""
        state = self if batch.counted else self.observe(batch)
        return state, state.critic.model.prepare(batch)


class OffPolicy[State: OffPolicyState](Agent[State]):
    """Base of agents that learn from replayed steps. They write `init`, `learn` and `policy`.

    Actions are uniformly random until the first gradient step, and then those of `exploration`.
    """

    num_envs: int = count(32, "Parallel environments.")
    rollout_steps: int = count(50, "Steps of each environment in an iteration.")
    gamma: float | None = number(
        None, "Discount factor. None: 1 - 5 / the time limit, within [0.8, 0.99].", high=1
    )
    batch_size: int = count(256, "Steps in each gradient step's batch.")
    update_every: float = ratio(16, "Environment steps for each gradient step; 0.5 is two a step.")
    n_step: int = count(3, "The most rewards in a target, before it bootstraps.")
    buffer_size: int = count(500_000, "Steps that the replay holds, rounded up to whole rollouts.")
    warmup_steps: int = count(5_000, "Steps of random actions before learning starts.", minimum=0)
    replay: str = choice("device", "Where the replay is kept.", ("device", "host"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_step > self.slots:
            raise InputError(
                f"n_step={self.n_step} is more than the {self.slots} steps that the replay holds "
                "of each environment. Lower it, or raise buffer_size."
            )
        held = self.slots * self.num_envs
        if self.warmup_steps > held:
            raise InputError(
                f"warmup_steps={self.warmup_steps} is more than the replay's {held} steps, so "
                "learning would never start. Lower it, or raise buffer_size."
            )

    def learn(
        self, state: State, batch: Batch, key: jax.Array, progress: Scalar = 0.0
    ) -> tuple[State, Metrics]:
        """One gradient step.

        Args:
            state: The agent's, without its replay.
            batch: `[batch_size, (agent), ...]` steps.
            key: New in each step.
            progress: 0 at a run's first iteration and 1 at its last.

        Returns:
            The next state, and metrics, which are averaged over an iteration.
        """
        raise NotImplementedError

    @property
    def period(self) -> int:
        """After how many gradient steps `learn` repeats itself; see `Batch.phase`."""
        return 1

    @property
    def slots(self) -> int:
        """The steps of each environment that the replay holds."""
        return -(-self.buffer_size // (self.num_envs * self.rollout_steps)) * self.rollout_steps

    @property
    def batch_rows(self) -> int:
        return self.batch_size

    def discount(self, spec: EnvSpec) -> float:
        """`gamma`, or else a horizon of a fifth of the time limit: more only adds variance."""
        if self.gamma is not None:
            return self.gamma
        return 0.99 if spec.time_limit is None else min(max(1 - 5 / spec.time_limit, 0.8), 0.99)

    def new_replay(self, spec: EnvSpec) -> ReplayBuffer | None:
        """The state's `replay`. It is None if the training loop keeps one in host memory."""
        on_device = self.replay == "device"
        return ReplayBuffer.create(spec, self.slots, self.num_envs) if on_device else None

    def noise(self, state: State, key: jax.Array, batch: tuple[int, ...]) -> Nested:
        spec = self.policy(state).spec
        shape = (*batch, *spec.team_shape, spec.action_size)
        uniform = jax.random.uniform(jax.random.fold_in(key, 1), shape, jnp.float32, -1, 1)
        return super().noise(state, key, batch), uniform

    def act_with_noise(self, state: State, obs: Obs, noise: Any) -> tuple[State, jax.Array, Any]:
        (noise, sample), policy = noise, self.policy(state)
        state, related = self.correlated(state, noise)
        state, action, extras = super().act_with_noise(state, obs, related)
        if related is not noise:  # the warm-up's too, made uniform
            sample = lax.erf(related / math.sqrt(2))
        if not policy.spec.continuous:
            sample = masked_choices(sample, policy.spec, as_observation(obs).mask).mode()
        return state, jnp.where(gradient_steps(state) > 0, action, policy.to_action(sample)), extras

    def update(
        self, state: State, rollout: Transition, key: jax.Array, progress: Scalar
    ) -> tuple[State, Metrics]:
        """Add a `[time, env, ...]` rollout to the replay, and `learn` from samples of that."""
        if state.replay is None:
            raise InputError(
                "With replay='host' there is no `update`. Give this agent itself to train or fit, "
                "or call learn with a batch."
            )
        replay, due = self.updates_due(state.replay.add(rollout))
        rows, keys = self.draw(key, replay.filled * rollout.reward.shape[1])
        gamma = self.discount(self.policy(state).spec)
        fetch = partial(replay.take, like=rollout, n=self.n_step, gamma=gamma)
        seen = state.replace(replay=None).observe(fetch(replay.newest(len(rollout.reward))))
        learnt, metrics = self.learn_each(seen, fetch, rows, keys, progress, due)
        return learnt.replace(replay=replay), metrics | self.logged(state, progress)

    @property
    def _updates(self) -> Fraction:
        """The gradient steps that an iteration earns."""
        every = Fraction(self.update_every).limit_denominator(1000)
        return self.num_envs * self.rollout_steps / every

    def updates_due(self, replay: ReplayBuffer) -> tuple[ReplayBuffer, jax.Array]:
        """`replay` with an iteration's steps counted, and the gradient steps that they earn."""
        due, parts = jnp.int32(math.ceil(self._updates)), self._updates.denominator
        if replay.credit is not None and parts > 1:
            extra, credit = jnp.divmod(replay.credit + self._updates.numerator % parts, parts)
            due, replay = due - 1 + extra, replay.replace(credit=credit)
        return replay, jnp.where(replay.filled >= -(-self.warmup_steps // self.num_envs), due, 0)

    def draw(self, key: jax.Array, stored: int | jax.Array) -> tuple[jax.Array, jax.Array]:
        """For each of an iteration's gradient steps, a batch of rows below `stored` and a key."""
        if self.slots * self.num_envs >= 2**31:
            raise InputError(f"buffer_size must be below 2**31; got {self.buffer_size:,}.")
        rows_key, key = jax.random.split(key)
        shape = math.ceil(self._updates), self.batch_size // psum(1)  # each shard draws its share
        return jax.random.randint(rows_key, shape, 0, stored), jax.random.split(key, shape[0])

    def learn_each[Source](
        self,
        state: State,
        fetch: Callable[[Source], Batch],
        sources: Source,
        keys: jax.Array,
        progress: Scalar,
        due: jax.Array,
    ) -> tuple[State, Metrics]:
        """`learn` from what `fetch` makes of the first `due` sources; the metrics' means, or 0."""

        # Whole periods are spelt out: a branch on the count would make a GPU wait for the host.
        whole = len(keys) % self.period == 0 and self._updates % self.period == 0
        group = self.period if whole else 1

        @partial(jax.jit, static_argnames="phase")
        def learn(
            state: State, source: Source, key: jax.Array, phase: int
        ) -> tuple[State, Metrics]:
            batch = fetch(source).replace(counted=True, phase=phase if whole else None)
            return self.learn(state, batch, key, progress)

        def step(state: State, drawn: tuple[jax.Array, Source, jax.Array]) -> tuple[State, Metrics]:
            rows = []
            for phase in range(group):
                index, source, key = jax.tree.map(itemgetter(phase), drawn)
                wanted = self._updates.denominator == 1 or index < due  # all are due, or none
                state, metrics = only_if(
                    wanted, partial(learn, source=source, key=key, phase=phase), state
                )
                rows.append(metrics)
            return state, jax.tree.map(lambda *x: sum(x[1:], x[0]), *rows)

        def all_steps(state: State) -> tuple[State, Metrics]:
            drawn = split_leading((jnp.arange(len(keys)), sources, keys), (-1, group))
            state, rows = scan_steps(step, state, drawn)
            updates = jnp.clip(due, 1, len(keys)).astype(jnp.float32)
            return state, reduce(rows, lambda x: x.sum(0) / updates) | {"updates": updates}

        return only_if(due > 0, all_steps, state)

    def as_batch(self, state: State, steps: Transition) -> Batch:
        """`[batch, ...]` steps from anyone's replay, checked, as a `Batch`.

        Their discount is `gamma`, or for n-step targets `steps.extras["discount"]`, `[batch]`.
        """
        if isinstance(steps, Batch):
            return steps
        if not isinstance(steps, Transition):
            raise InputError(f"batch must be a jaxrl.Transition; got {type(steps).__name__}.")
        policy = self.policy(state)
        spec = policy.spec

        def observation(given: Obs) -> Observation:
            obs = as_observation(given)
            arrays = partial(map_space, lambda _, x: jnp.asarray(as_array("obs", x)))
            seen = (
                None if spec.state is None or obs.state is None else arrays(spec.state, obs.state)
            )
            return obs.replace(value=arrays(spec.observation, obs.value), state=seen)

        obs, next_obs = observation(steps.obs), observation(steps.next_obs)
        size = policy.batch_shape(obs)
        if len(size) != 1 or policy.batch_shape(next_obs) != size:
            raise InputError(
                "batch.obs and batch.next_obs must have one batch axis, the same; "
                f"got {size} and {policy.batch_shape(next_obs)}."
            )

        def part(name: str, dtype: DTypeLike, *own: int) -> jax.Array:
            x, shape = as_array(name, getattr(steps, name)), (*size, *spec.team_shape, *own)
            if x.shape != shape:
                raise InputError(f"batch.{name} must have shape {shape}; got {x.shape}.")
            return jnp.asarray(x, dtype)

        action = part("action", spec.action.dtype, *spec.action.shape)
        reward, terminated = part("reward", jnp.float32), part("terminated", bool)
        gamma = jnp.full(size, self.discount(spec), jnp.float32)
        if isinstance(steps.extras, dict) and "discount" in steps.extras:
            gamma = as_array("discount", steps.extras["discount"]).astype(jnp.float32)
            check_range("discount", gamma, 0, 1)
            if gamma.shape != size:
                raise InputError(f"discount must have shape {size}; got {gamma.shape}.")
        # Nothing reads the observation after a termination, so it may be NaN.
        over = terminated.reshape(*size, -1).all(1)
        before, after = ((x.value, x.state) for x in (obs, next_obs))
        value, seen = jax.tree.map(partial(jax.vmap(jnp.where), over), before, after)
        next_obs = next_obs.replace(value=value, state=seen)
        steps = Transition(obs, action, reward, next_obs, terminated, False)
        return Batch.of(steps, gamma)


def only_if[State](
    wanted: bool | jax.Array, step: Callable[[State], tuple[State, Metrics]], state: State
) -> tuple[State, Metrics]:
    """`step(state)` if `wanted`, and otherwise `state` with metrics of 0."""
    if wanted is True:
        return step(state)
    skipped = state, jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state)[1])
    return skipped if wanted is False else lax.cond(wanted, lambda: step(state), lambda: skipped)
