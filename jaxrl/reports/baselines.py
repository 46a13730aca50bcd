"""The returns of a trained policy, and of the blind ones that it should beat."""

import functools
from collections.abc import Callable

import numpy as np

from jaxrl.core.protocols import Env, on_host
from jaxrl.training.blind import Blind
from jaxrl.training.evaluation import against_random, evaluate
from jaxrl.training.lineup import Player

_DEVICE_EPISODES, _HOST_EPISODES = 128, 16
_CONSTANTS = 4  # of a discrete space's actions; doing nothing is nearly always among the first


class Baselines:
    """Plays in one environment, which is made only if needed. The runs of a sweep share it."""

    def __init__(self, make_env: Callable[[], Env]) -> None:
        self._env = functools.cache(make_env)
        self.random = functools.cache(self._random)
        self.constant = functools.cache(self._constant)

    def returns(self, policy: Player, max_steps: int, rivals: bool = False) -> np.ndarray:
        """The returns of `policy` in episodes of up to `max_steps`; of `rivals`, against chance."""
        env = self._env()
        episodes = _HOST_EPISODES if on_host(env) else _DEVICE_EPISODES
        play = against_random if rivals else evaluate
        return np.asarray(
            play(policy, env, 0, episodes=episodes, max_steps=max_steps).returns, float
        )

    def _random(self, max_steps: int, rivals: bool = False) -> np.ndarray:
        """The returns of uniformly random actions."""
        return self.returns("random", max_steps, rivals)

    def _constant(self, max_steps: int) -> np.ndarray:
        """For each of a few actions, the return of repeating it."""
        env = self._env()
        choices = range(min(max(env.spec.choices, default=1), _CONSTANTS))
        played = [
            evaluate(Blind(env.spec, i), env, 0, episodes=2, max_steps=max_steps) for i in choices
        ]
        return np.mean([one.returns for one in played], axis=1)
