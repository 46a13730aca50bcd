"""Our MADDPG on a full replay, with metrics. Unlike the peer's, its time includes collecting."""

from collections.abc import Callable
from typing import Any

import jax
from serve import serve

import jaxrl
from jaxrl.training.driver import Driver
from jaxrl.training.sharding import auto_shards

COPIES = 32


def prepare(
    updates: int, hidden: list[int], devices: int = 1, **settings: Any
) -> Callable[[], Any]:
    jax.config.update("jax_num_cpu_devices", devices)
    agent = jaxrl.MADDPG(
        num_envs=COPIES,
        update_every=COPIES // 4,
        rollout_steps=updates // 4,
        warmup_steps=settings["buffer_size"],
        n_step=1,
        actor_hidden=hidden,
        critic_hidden=hidden,
        activation="relu",
        shared_actors=False,
        normalize_observations=False,
        sort_sets=False,
        max_grad_norm=None,
        **settings,
    )
    env = jaxrl.make("simple_spread", continuous_actions=True)
    driver = Driver(agent, env, auto_shards(agent, env, devices))
    state, filling = driver.start(jax.random.key(0), 1000), agent.slots // agent.rollout_steps - 1

    def run() -> None:
        nonlocal state, filling
        state, metrics = driver.advance(state, filling + 1)
        filling = 0  # only the first call, which is not counted, fills the replay
        assert metrics["updates"][-1] == updates

    return run


if __name__ == "__main__":
    serve(prepare)
