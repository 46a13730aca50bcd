"""Our MADDPG's `update`: it stores a rollout, samples the full replay, and learns, with metrics."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from serve import serve

import jaxrl
from jaxrl.training.iteration import gather

COPIES = 4


def prepare(updates: int, hidden: list[int], **settings: Any) -> Callable[[], Any]:
    agent = jaxrl.MADDPG(
        num_envs=COPIES,
        update_every=COPIES,
        rollout_steps=updates,
        actor_hidden=hidden,
        critic_hidden=hidden,
        activation="relu",
        shared_actors=False,
        normalize_observations=False,
        sort_sets=False,
        max_grad_norm=None,
        **settings,
    )
    env, key = jaxrl.make("simple_spread", continuous_actions=True), jax.random.key(0)
    start, rollout, _ = jax.jit(gather)(agent, env, jaxrl.init(agent, env, key, steps=1))
    adds = agent.slots // updates
    full = jax.lax.fori_loop(0, adds, lambda _, replay: replay.add(rollout), start.agent.replay)
    state = start.agent.replace(replay=full)

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, rollout: Any, key: jax.Array) -> Any:
        later, key = jax.random.split(key)
        return *agent.update(state, rollout, key, 0.0), later

    def run() -> None:
        nonlocal state, key
        state, metrics, key = update(state, rollout, key)
        assert metrics["updates"] == updates

    return run


if __name__ == "__main__":
    serve(prepare)
