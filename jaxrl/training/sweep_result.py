"""The results of a sweep."""

import dataclasses

import jax
import numpy as np

from jaxrl.agents.agent import Agent
from jaxrl.core.errors import InputError, nearest
from jaxrl.core.protocols import AgentLike, Env
from jaxrl.training.driver import result
from jaxrl.training.grid import Axes, position, settings
from jaxrl.training.state import Run, TrainState
from jaxrl.training.summary import Score, Summary, final_score


@dataclasses.dataclass(frozen=True)
class Member:
    """One run: its place in the flattened axes, and its plan."""

    index: int
    agent: Agent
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
        axes: The values of each field of the grid, in its order, and then of "seed".
        metrics: `[*axes, iteration]` for each name, and "steps". Shorter runs end in NaN.
        diverged: `[*axes]`: whether each run turned non-finite.
    """

    agent: AgentLike
    env: Env
    axes: Axes
    metrics: dict[str, np.ndarray]
    diverged: np.ndarray
    _ends: dict[int, tuple[Member, TrainState, int]]  # a batch of states, and the member's row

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
        """One run, by its value on each axis. An axis of one value may be left out."""
        for name in where.keys() - self.axes.keys():
            raise InputError(f"The sweep has no axis {name!r}. {nearest(name, self.axes)}")
        place = tuple(position(name, values, where) for name, values in self.axes.items())
        if (index := int(np.ravel_multi_index(place, self.diverged.shape))) not in self._ends:
            raise InputError("The sweep was stopped before this run began. Resume it first.")
        member, states, row = self._ends[index]
        state = jax.tree.map(lambda x: x[row, ...], states)
        state = jax.device_put(state.replace(host_replay=None)).replace(
            host_replay=state.host_replay
        )
        done = int(state.iteration)
        metrics = {name: x[place][:done] for name, x in self.metrics.items() if name != "steps"}
        return result(member.agent, self.env, state, metrics, done)

    def summary(self, metric: str = "episode_return") -> Summary:
        """Each setting's interquartile mean over seeds of `metric` in the last tenth of a run."""
        scalars = [name for name, x in self.metrics.items() if x.ndim == len(self.axes) + 1]
        if metric not in scalars:
            raise InputError(f"There is no scalar metric {metric!r}. {nearest(metric, scalars)}")
        ran = ~np.isnan(self.metrics["steps"])
        weights = self.metrics["episodes"] if metric.startswith("episode_") else ran
        scores = np.empty(self.diverged.shape)
        for run in np.ndindex(scores.shape):
            scores[run] = final_score(self.metrics[metric][run][ran[run]], weights[run])
        places = np.ndindex(scores.shape[:-1])
        rows = [
            Score.of(setting, scores[place], self.diverged[place])
            for setting, place in zip(settings(self.axes), places, strict=True)
        ]
        scale = " per agent" if self.env.spec.agents and metric == "episode_return" else ""
        return Summary(f"{metric}{scale}, in the last tenth of training", tuple(rows))
