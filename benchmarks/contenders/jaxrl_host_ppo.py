"""Our PPO on a host environment. Like the peer, it keeps its copies from run to run."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
from serve import serve

import jaxrl
from jaxrl.training.driver import Driver

OPEN = contextlib.ExitStack()


def prepare(
    env: str, steps: int, workers: int = 0, async_dispatch: bool = True, **settings: Any
) -> Callable[[], Any]:
    jax.config.update("jax_cpu_enable_async_dispatch", async_dispatch)
    plain = {"normalize_observations": False, "normalize_rewards": False, "activation": "tanh"}
    agent = jaxrl.PPO(actor_hidden=(64, 64), critic_hidden=(64, 64), **plain, **settings)
    made = jaxrl.make(env, **({"workers": workers} if workers else {}))
    driver = OPEN.enter_context(Driver(agent, made))
    state = driver.start(jax.random.key(0), 1000)

    def run() -> None:
        nonlocal state
        state, _ = driver.advance(state, steps // (agent.num_envs * agent.rollout_steps))
        if state.divergence.iteration >= 0:  # it would have stopped early
            raise RuntimeError(state.divergence.describe())

    return run


if __name__ == "__main__":
    with OPEN:
        serve(prepare)
