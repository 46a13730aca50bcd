"""Turning an agent's `learn`, which takes one batch, into an `update` through replay."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.agents.actor_critic import ActorCritic, ActorCriticState
from jaxrl.agents.footprint import gradient_bytes
from jaxrl.core.checks import as_array, check_range
from jaxrl.core.config import choice, count
from jaxrl.core.errors import InputError
from jaxrl.core.memory import nbytes
from jaxrl.core.records import Metrics, Transition, as_observation
from jaxrl.core.spaces import map_space
from jaxrl.core.spec import EnvSpec
from jaxrl.models.policy import Policy
from jaxrl.ops.replay import Replay, layout
from jaxrl.ops.rows import scan


class OffPolicy(ActorCritic):
    """An agent that learns from replayed steps. Its state has a `replay` and `spare_steps`."""

    num_envs: int = 32
    rollout_steps: int = 50
    batch_size: int = count(256, "Steps in each gradient step's batch.")
    update_every: int = count(16, "Environment steps for each gradient step.")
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

    @property
    def slots(self) -> int:
        """The steps of each copy that the replay holds."""
        return -(-self.buffer_size // (self.num_envs * self.rollout_steps)) * self.rollout_steps

    def discount(self, spec: EnvSpec) -> float:
        """`gamma`, or else a horizon of a fifth of the time limit: more only adds variance."""
        if self.gamma is not None:
            return self.gamma
        return 0.99 if spec.time_limit is None else min(max(1 - 5 / spec.time_limit, 0.8), 0.99)

    def footprint(self, state: ActorCriticState) -> dict[str, tuple[int, str]]:
        """The bytes that learning needs beside the networks and rollout, and how to save them."""
        step = nbytes(layout(state.actor.spec))
        name, advice = "replay", "Lower buffer_size, or keep it in host memory with replay='host'."
        if self.replay == "host":
            name, advice = "host replay", "Lower buffer_size."
        return {
            name: (self.slots * self.num_envs * step, advice),
            "batch": (self.batch_size * (step + gradient_bytes(state)), "Lower batch_size."),
        }

    def learn(
        self, state: Any, batch: Transition, key: jax.Array, *, progress: Any, axis_name: Any
    ) -> tuple[Any, Metrics]:
        """One gradient step on `[batch, ...]` steps."""
        raise NotImplementedError

    def update(
        self,
        state: Any,
        rollout: Transition,
        key: jax.Array,
        progress: Any,
        *,
        axis_name: str | None = None,
    ) -> tuple[Any, Metrics]:
        """Add a `[time, env, ...]` rollout to the replay, and `learn` from samples of that."""
        if state.replay is None:
            raise InputError("With replay='host', use train or fit, or call learn with a batch.")
        replay = state.replay.add(rollout)
        shards = 1 if axis_name is None else lax.axis_size(axis_name)
        rows, keys = self.draw(key, replay.filled * rollout.reward.shape[1], shards)
        gamma = self.discount(state.actor.spec)
        fetch = partial(replay.take, like=rollout, n=self.n_step, gamma=gamma)
        state, due = self.updates_due(state.replace(replay=None), replay.filled)
        state, metrics = self.learn_each(state, fetch, rows, keys, progress, due, axis_name)
        return state.replace(replay=replay), metrics

    def updates_due(self, state: Any, filled: int | jax.Array) -> tuple[Any, jax.Array]:
        """The state with an iteration's steps counted, and the gradient steps that they earn."""
        steps, due = self.num_envs * self.rollout_steps, jnp.int32(self._most_updates)
        if state.spare_steps is not None:
            due, spare = jnp.divmod(state.spare_steps + steps, self.update_every)
            state = state.replace(spare_steps=spare)
        return state, jnp.where(filled >= -(-self.warmup_steps // self.num_envs), due, 0)

    @property
    def _most_updates(self) -> int:
        return -(-self.num_envs * self.rollout_steps // self.update_every)

    def _no_spare_steps(self) -> jax.Array | None:
        return jnp.int32(0) if self.num_envs * self.rollout_steps % self.update_every else None

    def draw(self, key: jax.Array, stored: Any, shards: int = 1) -> tuple[jax.Array, jax.Array]:
        """For each of an iteration's gradient steps, a batch of rows below `stored` and a key."""
        if self.slots * self.num_envs >= 2**31:
            raise InputError(f"buffer_size must be below 2**31; got {self.buffer_size:,}.")
        rows_key, key = jax.random.split(key)
        shape = self._most_updates, self.batch_size // shards
        return jax.random.randint(rows_key, shape, 0, stored), jax.random.split(key, shape[0])

    def learn_each(
        self,
        state: Any,
        fetch: Callable[[Any], Transition],
        sources: Any,
        keys: jax.Array,
        progress: Any,
        due: jax.Array,
        axis_name: str | None = None,
    ) -> tuple[Any, Metrics]:
        """`learn` from what `fetch` makes of the first `due` sources; the metrics' means, or 0."""

        @jax.jit
        def learn(state: Any, source: Any, key: jax.Array) -> tuple[Any, Metrics]:
            return self.learn(state, fetch(source), key, progress=progress, axis_name=axis_name)

        def step(state: Any, drawn: Any) -> tuple[Any, Metrics]:
            index, *arguments = drawn
            if state.spare_steps is None:  # then all are due, or none
                return learn(state, *arguments)
            return _only_if(index < due, lambda state: learn(state, *arguments), state)

        def all_steps(state: Any) -> tuple[Any, Metrics]:
            state, rows = scan(step, state, (jnp.arange(len(keys)), sources, keys))
            updates = jnp.clip(due, 1, len(keys)).astype(jnp.float32)
            return state, {name: x.sum(0) / updates for name, x in rows.items()} | {
                "updates": updates
            }

        state, metrics = _only_if(due > 0, all_steps, state)
        return state, {**metrics, **self._rates(progress)}

    def _new_replay(self, spec: EnvSpec) -> Replay | None:
        return Replay.create(spec, self.slots, self.num_envs) if self.replay == "device" else None

    def _checked(self, actor: Policy, batch: Transition) -> Transition:
        """A batch from anyone's replay, as JAX arrays of the right shapes."""
        if not isinstance(batch, Transition):
            raise InputError(f"batch must be a jaxrl.Transition; got {type(batch).__name__}.")
        spec = actor.spec

        def observation(obs: Any) -> Any:
            obs = as_observation(obs)
            value = map_space(
                lambda _, x: jnp.asarray(as_array("obs", x)), spec.observation, obs.value
            )
            return obs.replace(value=value)

        obs, next_obs = observation(batch.obs), observation(batch.next_obs)
        size = actor.batch_shape(obs)
        if len(size) != 1 or actor.batch_shape(next_obs) != size:
            raise InputError(
                "batch.obs and batch.next_obs must have one batch axis, the same; "
                f"got {size} and {actor.batch_shape(next_obs)}."
            )

        def part(name: str, dtype: Any, *own: int) -> jax.Array:
            x, shape = as_array(name, getattr(batch, name)), (*size, *spec.team_shape, *own)
            if x.shape != shape:
                raise InputError(f"batch.{name} must have shape {shape}; got {x.shape}.")
            return jnp.asarray(x, dtype)

        action, reward = (
            part("action", spec.action.dtype, *spec.action.shape),
            part("reward", jnp.float32),
        )
        discount = jnp.full(size, self.discount(spec), jnp.float32)
        if isinstance(batch.extras, dict) and "discount" in batch.extras:
            discount = as_array("discount", batch.extras["discount"]).astype(jnp.float32)
            check_range("discount", discount, 0, 1)
            if discount.shape != size:
                raise InputError(f"discount must have shape {size}; got {discount.shape}.")
        terminated = part("terminated", bool)  # a truncation bootstraps like any other step
        return Transition(obs, action, reward, next_obs, terminated, False, {"discount": discount})


def _only_if[State](
    wanted: jax.Array, step: Callable[[State], tuple[State, Metrics]], state: State
) -> tuple[State, Metrics]:
    """`step(state)` if `wanted`, and otherwise `state` with metrics of 0."""
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state)[1])
    return lax.cond(wanted, step, lambda same: (same, zeros), state)
