"""Turning an agent's `learn`, which takes one batch, into an `update` through replay."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.agents.actor_critic import ActorCritic
from jaxrl.core.checks import as_array, check_range
from jaxrl.core.config import choice, count
from jaxrl.core.errors import InputError
from jaxrl.core.records import Metrics, Transition, as_observation
from jaxrl.core.spaces import map_space
from jaxrl.core.spec import EnvSpec
from jaxrl.models.policy import Policy
from jaxrl.ops.replay import Replay, layout
from jaxrl.ops.rows import scan


class OffPolicy(ActorCritic):
    """An agent that learns from replayed steps. Its state has a `replay`."""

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
        if self.n_step > self.rollout_steps:
            self._refuse_changed("n_step", f"targets end with a rollout of {self.rollout_steps}")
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

    def footprint(self, spec: EnvSpec) -> dict[str, tuple[int, str]]:
        """The bytes that learning needs beside the rollout, and how to shrink them."""
        step = sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(layout(spec)))
        name, advice = "replay", "Lower buffer_size, or keep it in host memory with replay='host'."
        if self.replay == "host":
            name, advice = "host replay", "Lower buffer_size."
        return {
            name: (self.slots * self.num_envs * step, advice),
            "batch": (self.batch_size * (step + self._activation_bytes(spec)), "Lower batch_size."),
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
        fetch = partial(replay.take, like=rollout, n=self.n_step, gamma=self.gamma)
        state, metrics = self.learn_each(
            state.replace(replay=None), fetch, rows, keys, progress, self.ready(replay), axis_name
        )
        return state.replace(replay=replay), metrics

    def ready(self, replay: Replay) -> Any:
        """Whether the warm-up is over."""
        return replay.filled >= -(-self.warmup_steps // self.num_envs)

    def draw(self, key: jax.Array, stored: Any, shards: int = 1) -> tuple[jax.Array, jax.Array]:
        """For each of an iteration's gradient steps, a batch of rows below `stored` and a key."""
        updates = -(-self.num_envs * self.rollout_steps // self.update_every)
        rows_key, key = jax.random.split(key)
        rows = jax.random.randint(rows_key, (updates, self.batch_size // shards), 0, stored)
        return rows, jax.random.split(key, updates)

    def learn_each(
        self,
        state: Any,
        fetch: Callable[[Any], Transition],
        sources: Any,
        keys: jax.Array,
        progress: Any,
        ready: Any,
        axis_name: str | None = None,
    ) -> tuple[Any, Metrics]:
        """`learn` from what `fetch` makes of each source, if `ready`; the metrics' means, or 0."""

        @jax.jit
        def learn(state: Any, drawn: Any) -> Any:
            source, key = drawn
            return self.learn(state, fetch(source), key, progress=progress, axis_name=axis_name)

        def all_steps(state: Any) -> Any:
            state, rows = scan(learn, state, (sources, keys))
            return state, {**jax.tree.map(jnp.mean, rows), "updates": jnp.float32(len(keys))}

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(all_steps, state)[1])
        state, metrics = lax.cond(ready, all_steps, lambda state: (state, zeros), state)
        return state, {**metrics, **self._rates(progress)}

    def _new_replay(self, spec: EnvSpec) -> Replay | None:
        if self.slots * self.num_envs >= 2**31:
            raise InputError(f"buffer_size must be below 2**31; got {self.buffer_size:,}.")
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
        discount: Any = self.gamma
        if isinstance(batch.extras, dict) and "discount" in batch.extras:
            discount = as_array("discount", batch.extras["discount"]).astype(jnp.float32)
            check_range("discount", discount, 0, 1)
            if discount.shape != size:
                raise InputError(f"discount must have shape {size}; got {discount.shape}.")
        ends = part("terminated", bool), batch.truncated
        return Transition(obs, action, reward, next_obs, *ends, {"discount": discount})
