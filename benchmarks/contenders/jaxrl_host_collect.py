"""Collecting PPO's rollouts from a PettingZoo environment, without learning."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
from serve import serve

import jaxrl
from jaxrl.training.host.collector import HostCollector
from jaxrl.training.iteration import start_agent

OPEN = contextlib.ExitStack()


def prepare(env: str, rollouts: int, workers: int, **settings: Any) -> Callable[[], Any]:
    agent = jaxrl.PPO(minibatches=1, **settings)
    made = jaxrl.make(f"pettingzoo:{env}", continuous_actions=True, workers=workers)
    collector = OPEN.enter_context(contextlib.closing(HostCollector(agent, made)))
    state = start_agent(agent, made.spec, jax.random.key(0), 1)

    def run() -> None:
        for _ in range(rollouts):
            jax.block_until_ready(jax.device_put(collector.collect(state)[1]))

    return run


if __name__ == "__main__":
    with OPEN:
        serve(prepare)
