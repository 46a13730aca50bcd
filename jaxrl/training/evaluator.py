"""Evaluation during training."""

import math
from fractions import Fraction
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.agents.agent import Agent
from jaxrl.agents.off_policy import only_if
from jaxrl.core.checks import as_count
from jaxrl.core.errors import InputError
from jaxrl.core.protocols import Env
from jaxrl.core.spec import check_compatible
from jaxrl.core.types import Metrics
from jaxrl.training.evaluation import MOST_EPISODES, against_random, as_limited_count, evaluate
from jaxrl.training.plan import traceable_env
from jaxrl.training.state import Best, TrainState

EPISODES = 10


class Evaluator(struct.PyTreeNode):
    """Plays `episodes` greedy episodes each time that a run passes a multiple of `every` steps.

    Attributes:
        env: Where they are played; None for the run's own environment.
    """

    env: Env | None
    every: int = struct.field(pytree_node=False)
    episodes: int = struct.field(pytree_node=False)

    @classmethod
    def of(cls, own: Env, every: int | None, env: Env | None, episodes: int | None) -> Self | None:
        """From `eval_every`, `eval_env` and `eval_episodes`, for a run in `own`."""
        if every is None:
            if env is not None or episodes is not None:
                raise InputError("eval_env and eval_episodes would do nothing: pass eval_every.")
            return None
        if env is not None:
            env = traceable_env(env, "eval_env")
            check_compatible(traceable_env(own).spec, env.spec, "eval_env")
        episodes = EPISODES if episodes is None else episodes
        episodes = as_limited_count("eval_episodes", episodes, MOST_EPISODES)
        return cls(env, as_count("eval_every", every), episodes)

    def is_due[Count: (int, jax.Array)](self, agent: Agent, done: Count, total: Count) -> Count:
        """Whether an evaluation follows when `done` iterations of `total` are. The last has one."""
        batch = agent.num_envs * agent.rollout_steps
        period = Fraction(min(max(self.every, batch), 2**30 * batch), batch)
        # So that the product below fits 32 bits.
        period = period.limit_denominator(math.isqrt(2**30 // math.ceil(period)))
        iterations, marks = period.as_integer_ratio()
        return (done % iterations * marks % iterations < marks) | (done == total)

    def play(self, agent: Agent, env: Env, state: TrainState) -> tuple[Best, Metrics]:
        """The best policy after an evaluation, and its metrics. Rivals each play against chance."""
        env, policy = self.env or env, jax.lax.stop_gradient(agent.policy(state.agent))
        # No iteration has this number, so training's keys are left alone.
        key = jax.random.fold_in(jax.random.fold_in(state.key, 2**32 - 1), state.iteration)
        play = against_random if env.spec.sides else evaluate
        played = play(policy, env, key, episodes=self.episodes)
        columns = {"eval_return": played.returns, "eval_length": played.lengths}
        columns |= {f"eval_info/{name}": x for name, x in played.info.items()}
        for i, side in enumerate(env.spec.sides):
            columns[f"eval_return/{side}"] = played.agent_returns[:, i]  # type: ignore[index]
        metrics = {name: x.mean(dtype=jnp.float32) for name, x in columns.items()}
        assert state.best is not None
        best = state.best.against(policy, metrics["eval_return"])
        return best, metrics | {"eval_episodes": jnp.int32(self.episodes)}

    def when_due(self, agent: Agent, env: Env, state: TrainState) -> tuple[TrainState, Metrics]:
        """`play` inside a compiled program. Its metrics are 0 where none is due."""
        due = self.is_due(agent, state.iteration, state.iterations)
        env, evaluator = jax.lax.stop_gradient((env, self))
        best, metrics = only_if(due, lambda _: evaluator.play(agent, env, state), state.best)
        return state.replace(best=best), metrics
