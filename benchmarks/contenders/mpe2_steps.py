"""One copy of an mpe2 environment, stepped with actions drawn beforehand."""

import importlib
from collections.abc import Callable
from typing import Any

from serve import serve


def prepare(env: str, num_envs: int, rollout_steps: int, rollouts: int) -> Callable[[], Any]:
    made = importlib.import_module(env).parallel_env(continuous_actions=True)
    made.reset(seed=0)
    actions = [
        {name: made.action_space(name).sample() for name in made.possible_agents}
        for _ in range(num_envs * rollout_steps * rollouts)
    ]

    def run() -> None:
        for action in actions:
            made.step(action)
            if not made.agents:
                made.reset()

    return run


if __name__ == "__main__":
    serve(prepare)
