"""The results of a sweep."""

import dataclasses
import functools
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from jaxrl.agents.agent import Agent
from jaxrl.core.errors import InputError, nearest
from jaxrl.core.protocols import AgentLike, Env
from jaxrl.training.driver import result
from jaxrl.training.evaluation import against_random
from jaxrl.training.grid import Axes, place_of, settings
from jaxrl.training.metrics import counted_by, sides
from jaxrl.training.state import Origin, Run, TrainState
from jaxrl.training.summary import Score, Summary, final_score


@dataclasses.dataclass(frozen=True)
class Member:
    """One run: its place in the flattened axes, and its plan."""

    index: int
    agent: Agent
    env: Env
    seed: int
    iterations: int

    @property
    def steps(self) -> int:
        """The environment steps that it takes."""
        return self.iterations * self.agent.num_envs * self.agent.rollout_steps


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Sweep:
    """The results of `sweep`, in host memory.

    Attributes:
        agent: The agent before the grid's changes.
        axes: The values of "setting" for a list of them, of each field of the grid, and of "seed".
        metrics: `[*axes, iteration]` for each name, and "steps". Shorter runs end in NaN.
        diverged: `[*axes]`: whether each run turned non-finite.
        seconds: `[*axes]`: each run's share of its batch's time, compilation included.
        winner: What `rescore` gave, if `fit_sweep` was asked for that.
    """

    agent: AgentLike
    env: Env
    axes: Axes
    metrics: dict[str, np.ndarray]
    diverged: np.ndarray
    seconds: np.ndarray
    _ends: dict[int, tuple[Member, TrainState, int]]  # a batch of states, and the member's row
    _again: Callable[[dict[str, Any], int], "Sweep"]
    origin: Origin
    winner: Score | None = None

    def __repr__(self) -> str:
        return f"Sweep(axes={self.axes}, diverged={self.diverged.sum()} of {self.diverged.size})"

    @property
    def finished(self) -> bool:
        """Whether every run has reached its end or diverged, as all have unless it was stopped."""
        ended = [
            states.iteration[row] == member.iterations or self.diverged.flat[index]
            for index, (member, states, row) in self._ends.items()
        ]
        return len(ended) == self.diverged.size and all(ended)

    def select(self, **where: object) -> Run:
        """One run, by its value on each axis. An axis of one value may be left out.

        One of a list of settings is given by all its values, or as `setting=INDEX`.
        """
        place = place_of(self.axes, where)
        if (index := int(np.ravel_multi_index(place, self.diverged.shape))) not in self._ends:
            raise InputError("The sweep was stopped before this run began. Resume it first.")
        member, states, row = self._ends[index]
        state = jax.tree.map(lambda x: x[row, ...], states)
        state = jax.device_put(state.replace(host_replay=None)).replace(
            host_replay=state.host_replay
        )
        done = int(state.iteration)
        metrics = {name: x[place][:done] for name, x in self.metrics.items() if name != "steps"}
        return result(member.agent, member.env, state, metrics, done, self.origin)

    def summary(self, metric: str = "episode_return") -> Summary:
        """Each setting's interquartile mean over seeds of `metric` in the last tenth of a run.

        Rivals' mean return says nothing of their skill. In its place each side of the last policy
        plays against random opponents, and its returns are averaged over the sides.
        """
        scalars = [name for name, x in self.metrics.items() if x.ndim == len(self.axes) + 1]
        if metric not in scalars:
            raise InputError(f"There is no scalar metric {metric!r}. {nearest(metric, scalars)}")
        if metric == "episode_return" and sides(self.metrics):
            title, scores = "return against random opponents, at the end", self._against_random
        else:
            scale = " per agent" if self.env.spec.agents and metric.endswith("_return") else ""
            title, scores = f"{metric}{scale}, in the last tenth of training", self._final(metric)
        places = np.ndindex(scores.shape[:-1])
        rows = [
            Score.of(setting, scores[place], self.diverged[place])
            for setting, place in zip(settings(self.axes), places, strict=True)
        ]
        return Summary(title, tuple(rows))

    def rescore(self, seeds: int = 8, metric: str = "episode_return") -> Score:
        """Train the best setting on fresh seeds, and return its score there.

        The best of many settings is partly the luckiest, so its score in `summary` is too high.
        """
        return self._again(self.summary(metric).best.setting, seeds).summary(metric).rows[0]

    def _final(self, metric: str) -> np.ndarray:
        ran, scores = ~np.isnan(self.metrics["steps"]), np.empty(self.diverged.shape)
        weights = self.metrics.get(counted_by(metric) or "", ran)
        for run in np.ndindex(scores.shape):
            scores[run] = final_score(self.metrics[metric][run][ran[run]], weights[run])
        return scores

    @functools.cached_property
    def _against_random(self) -> np.ndarray:
        scores = np.full(self.diverged.shape, np.nan)
        for index, (member, states, row) in self._ends.items():
            if not self.diverged.flat[index]:
                state = jax.device_put(jax.tree.map(itemgetter((row, ...)), states.agent))
                played = against_random(member.agent.policy(state), member.env, 0)
                scores.flat[index] = played.returns.mean()
        return scores
