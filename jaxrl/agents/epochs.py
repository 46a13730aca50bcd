"""Epochs of minibatches, and recurrent state, for agents that learn from each rollout."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.agents.agent import Agent, Carries
from jaxrl.agents.steps import scan_steps
from jaxrl.core.config import choice, count, number
from jaxrl.core.errors import InputError
from jaxrl.core.records import Obs, PerEnv, Transition, as_observation
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics, Nested
from jaxrl.models.model import Model
from jaxrl.models.recurrent import Carry
from jaxrl.ops.minibatch import merge_leading, split_leading, take
from jaxrl.ops.packing import minibatches
from jaxrl.ops.parallel import pmax
from jaxrl.ops.rows import loop, reduce
from jaxrl.ops.shuffling import shuffled


class RecurrentState(struct.PyTreeNode):
    """Base of an `Epochs` agent's state. It has `Carries` if a network is recurrent."""

    carries: PerEnv | None = struct.field(kw_only=True)

    @staticmethod
    def first_carries(envs: int, actor: Model, critic: Model | None = None) -> PerEnv | None:
        """The `carries` of `envs` environments that are each about to start an episode."""
        states = [model and model.network.initial_state((envs,)) for model in (actor, critic)]
        carries = Carries(states[0], states[1], jnp.ones(envs, bool))
        return PerEnv(carries) if jax.tree.leaves(states) else None

    def with_carries(self, **changes: jax.Array | None) -> Self:
        """This state with some fields of its `Carries` changed, if it has any."""
        return self.replace(carries=self.carries and PerEnv(self.carries.value._replace(**changes)))


class Epochs[State: RecurrentState](Agent[State]):
    """Base of agents that take a few epochs of gradient steps on each rollout, and then drop it."""

    num_envs: int = count(16, "Parallel environments.")
    rollout_steps: int = count(128, "Steps of each environment in an iteration.")
    gamma: float = number(0.99, "Discount factor.", high=1)
    epochs: int = count(4, "Passes over each rollout.")
    minibatches: int = count(8, "Gradient steps in each pass.")
    stagger: bool | None = choice(
        None,
        "Cut first episodes at even intervals, so that a rollout sees all of an episode's phases. "
        "None: for 256 device environments or more, if a rollout is shorter than the time limit.",
        (None, True, False),
    )

    def staggers(self, spec: EnvSpec) -> bool | None:
        if self.stagger is not None:
            return self.stagger
        return (
            None if self.num_envs >= 256 and self.rollout_steps < (spec.time_limit or 0) else False
        )

    @property
    def batch_rows(self) -> int:
        return self.num_envs * self.rollout_steps // self.minibatches

    def check_minibatches(self, steps: int, envs: int, recurrent: bool) -> None:
        """Refuse a rollout of `[steps, envs]` that `minibatches` does not divide."""
        if steps * envs % self.minibatches:
            raise InputError(
                f"minibatches={self.minibatches} does not divide the batch of {steps * envs} "
                f"({envs} environments x {steps} rollout_steps). Change one of the three."
            )
        if recurrent and envs % self.minibatches:
            raise InputError(
                f"With memory, a minibatch is whole rollouts: minibatches={self.minibatches} must "
                f"divide the {envs} environments."
            )

    def check_shardable(self, shards: int) -> None:
        super().check_shardable(shards)
        try:  # each shard cuts its own rollout into minibatches
            self.replace(num_envs=self.num_envs // shards)
        except InputError as error:
            raise InputError(f"On each of the mesh's {shards} devices: {error}") from None

    def act_with_noise(self, state: State, obs: Obs, noise: Nested) -> tuple[State, jax.Array, Any]:
        """`act`. Its extras are the "sample", the actor's "outputs", and any "carry" before."""
        state, noise = self.correlated(state, noise)  # type: ignore[arg-type]
        policy, extras = self.exploration(state), {}
        before, _, reset = state.carries.value if state.carries else Carries(None, None, None)
        outputs, _, after = policy.forward(obs, None if before is None else Carry(before, reset))
        sample = policy.from_outputs(outputs, as_observation(obs).mask).from_noise(noise)
        if reset is not None:
            extras = {"carry": before, "reset": reset}
            state = state.with_carries(actor=after, reset=jnp.zeros_like(reset))
        return state, policy.to_action(sample), {"sample": sample, "outputs": outputs, **extras}

    def at_successors(
        self, fn: Callable[[Any, Obs], jax.Array], state: State, rollout: Transition
    ) -> jax.Array:
        """`fn(distribution, obs)` for each step's true successor, as `[time, env, ...]`.

        It is computed a minibatch at a time, to need no more memory than one.
        """
        policy, after = self.exploration(state), None
        if state.carries:  # a step leaves the recurrent state that the next one was given
            after = jnp.concatenate([rollout.extras["carry"][1:], state.carries.value.actor[None]])

        def part(given: tuple[Obs, jax.Array | None]) -> jax.Array:
            obs, memory = given
            carry = None if memory is None else Carry(memory, jnp.bool_(False))
            outputs = policy.forward(obs, carry).outputs
            return fn(policy.from_outputs(outputs, as_observation(obs).mask), obs)

        parts = split_leading(merge_leading((rollout.next_obs, after)), (self.minibatches, -1))
        return split_leading(merge_leading(jax.lax.map(part, parts)), rollout.reward.shape[:2])

    def carry_into(self, rollout: Transition, rows: jax.Array, reset: jax.Array) -> Carry | None:
        """The policy's `Carry` for a minibatch's `rows`, whose flags are `reset`; None if none."""
        if rollout.extras.get("carry") is None:
            return None
        first = rows[: len(rows) // len(rollout.reward)]  # each environment's first step
        return Carry(take(rollout.extras["carry"][0], first), reset)

    def over_minibatches[Table](
        self,
        learn: Callable[[State, Table, jax.Array], tuple[State, Metrics]],
        state: State,
        table: Table,
        shape: tuple[int, ...],
        key: jax.Array,
        extremes: Mapping[str, str] | None = None,
        stop: Callable[[Metrics], jax.Array] | None = None,
    ) -> tuple[State, Metrics]:
        """`learn` from shuffled minibatches, `epochs` times over.

        Args:
            learn: One gradient step, given the state, some rows of `table` and their numbers.
            state: If it has carries, a minibatch is all steps of some environments, time-major.
            table: `[time * env, ...]` arrays, of a rollout of `shape` = (time, env).
            key: For the shuffles.
            extremes: "min" or "max", for the metrics that are not to be averaged.
            stop: If it is true of a step's metrics, that step and all later ones are dropped.

        Returns:
            The state, and the metrics with the count of "updates".
        """
        order = shuffled(key, shape, self.epochs, self.minibatches, keep_time=bool(state.carries))
        gather, extremes = minibatches(table, order), extremes or {}

        def step(state: State, index: jax.Array) -> tuple[State, Metrics]:
            return learn(state, gather(index), order[index])

        updates: int | jax.Array
        if stop is None:
            state, rows = scan_steps(step, state, jnp.arange(len(order), dtype=jnp.uint32))
            tried, updates = None, len(order)
        else:
            attempt = partial(_attempt, step, stop)
            (state, kept), rows, count = loop(
                attempt, (state, jnp.bool_(True)), lambda carry, _: carry[1], len(order)
            )
            tried, updates = jnp.arange(len(order)) < count, count - ~kept

        signs = {name: 1 if how == "max" else -1 for name, how in extremes.items() if name in rows}
        where = None if tried is None else tried[:, None]
        ends = reduce(
            {name: sign * rows.pop(name) for name, sign in signs.items()},
            lambda x: pmax(x.max(0, where=where, initial=-jnp.inf)),
        )
        metrics = reduce(rows, lambda x: x.mean(0, where=where))
        metrics |= {name: sign * ends[name] for name, sign in signs.items()}
        return state, metrics | {"updates": jnp.float32(updates)}


def _attempt[State](
    step: Callable[[State, jax.Array], tuple[State, Metrics]],
    stop: Callable[[Metrics], jax.Array],
    carry: tuple[State, jax.Array],
    index: jax.Array,
) -> tuple[tuple[State, jax.Array], Metrics]:
    stepped, metrics = step(carry[0], index)
    kept = ~stop(metrics)
    return (jax.tree.map(partial(jnp.where, kept), stepped, carry[0]), kept), metrics
