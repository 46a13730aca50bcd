"""Parallel Python environments, stepped into one NumPy record each. No JAX is imported."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxrl.core.codec import MASK, Member, OutsideSpaceError, Part
from jaxrl.core.errors import InputError
from jaxrl.core.info import means, numbers
from jaxrl.envs.host.scores import Score, Scorekeeper
from jaxrl.envs.host.state import read_state

OUTCOME = Part("The reward"), Part("terminated", (), bool), Part("truncated", (), bool)


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """The record of one environment's step.

    Attributes:
        team: The agent axis; empty for Gymnasium.
        value: The arrays of an observation, and `state` those of the state.
        mask: The width of a mask, or 0 for none.
    """

    team: tuple[int, ...]
    members: tuple[Member, ...]
    value: tuple[Part, ...]
    state: tuple[Part, ...]
    mask: int

    @property
    def dtype(self) -> np.dtype:
        """`next_obs` is the step's true successor, and `obs` what to act on after it.

        Where `scored`, the environment counts its own episodes: `episode_return` and
        `episode_length` are its count, and the length is 0 at an end that was only a lost life.
        """
        seen = [(f"value{i}", p.dtype, self.team + p.shape) for i, p in enumerate(self.value)]
        seen += [(f"state{i}", p.dtype, p.shape) for i, p in enumerate(self.state)]
        seen += [("mask", bool, (*self.team, self.mask))] if self.mask else []
        seen += [("alive", bool, self.team)] if self.team else []
        fields: list[Any] = [(name, np.dtype(seen, align=True)) for name in ("obs", "next_obs")]
        fields += [("reward", np.float32, self.team), ("ended", bool)]
        fields += [(name, bool, self.team) for name in ("terminated", "truncated", "scored")]
        fields += [("episode_return", np.float32), ("episode_length", np.int32)]
        return np.dtype(fields, align=True)


def as_bytes(records: np.ndarray) -> np.ndarray:
    """A view of `records` with an axis of bytes, which NumPy copies far faster than fields."""
    return records[..., None].view(np.uint8)


class _Slot:
    """Writes the `obs` or the `next_obs` of a frame."""

    def __init__(self, layout: Layout, records: np.ndarray) -> None:
        self.layout, self.records, self.bytes = layout, records, as_bytes(records)

        def by_agent(name: str) -> Any:
            return records[name].swapaxes(0, 1) if layout.team else [records[name]]

        values = [by_agent(f"value{i}") for i in range(len(layout.value))]
        self._columns = list(zip(*values, strict=True))
        self._masks = by_agent("mask") if layout.mask else None

    def write(self, agent: int, rows: Any, values: Sequence[Any], infos: Sequence[Any]) -> None:
        """One agent's observations in some of the environments, with their masks."""
        member = self.layout.members[agent]
        if self._masks is not None:
            values, masks = zip(*map(member.split, values), strict=True)
            self._masks[agent][rows] = True
            for row, mask, info in zip(np.r_[rows], masks, infos, strict=True):
                if (mask := info_mask(info) if mask is None else mask) is not None:
                    member.write_mask(self._masks[agent][row], mask)
        elif member.mask_columns is not None and any(info_mask(i) is not None for i in infos if i):
            raise InputError(f"An info has an {MASK!r}, so the info from reset must have one too.")
        member.write(self._columns[agent], rows, values)

    def write_batch(self, rows: Any, obs: Any, info: Any) -> None:
        """A single agent's observations and masks, batched as a vector environment gives them."""
        member = self.layout.members[0]
        if self._masks is not None:
            obs, mask = member.split(obs)
            mask = info_mask(info) if mask is None else mask
            self._masks[0][rows] = True if mask is None else mask
        for column, part in zip(self._columns[0], member.parts, strict=True):
            column[rows] = part.read_batch(obs)


def info_mask(info: Any) -> Any:
    """The action mask in an info, or None."""
    return info.get(MASK) if isinstance(info, Mapping) else None


class Batch:
    """`count` environments, whose latest step is in `frame`.

    With `restart`, each starts a new episode in the step that ends one. Without, it rests until
    the next `reset`, and its record means nothing meanwhile; a lost life is then not an end.

    Attributes:
        reports: By row, the numbers in the `info` of each episode that the latest step ended.
    """

    def __init__(self, make: Callable[[], Any], layout: Layout, count: int, restart: bool) -> None:
        self.layout, self._restart = layout, restart
        self.frame = np.zeros(count, layout.dtype)
        self._obs, self._next = (_Slot(layout, self.frame[name]) for name in ("obs", "next_obs"))
        self._outcome = [self.frame[name] for name in ("reward", "terminated", "truncated")]
        self._ended = self.frame["ended"]
        self._live: list[int] = []
        self.reports: dict[int, dict[str, float]] = {}
        self._open(make, count)

    def _open(self, make: Callable[..., Any], count: int) -> None:
        with contextlib.ExitStack() as stack:
            self.envs = [stack.enter_context(contextlib.closing(make())) for _ in range(count)]
            if len({id(getattr(env, "unwrapped", env)) for env in self.envs}) < count:
                raise InputError("The function must make a new environment each time it is called.")
            self.close = stack.pop_all().close

    def reset(self, seeds: Sequence[int]) -> None:
        """Start an episode in one environment for each seed. Any other environments rest."""
        self._live = list(range(len(seeds)))
        self._ended[:] = False
        for row, seed in enumerate(seeds):
            self._start(row, seed)

    def step(self, actions: np.ndarray) -> None:
        """Take `[environment, (agent), ...]` actions."""
        self.reports = {}
        if not self._live:
            return
        self._advance(actions)
        for row in self._ended.nonzero()[0].tolist():
            if self._restart or row in self._live:
                self._end(row)

    def _end(self, row: int) -> None:
        if self._restart:
            self._start(row, None)
        else:
            self._live.remove(row)

    def _start(self, row: int, seed: int | None) -> None:
        raise NotImplementedError

    def _advance(self, actions: np.ndarray) -> None:
        raise NotImplementedError


class GymnasiumBatch(Batch):
    """Parallel Gymnasium environments."""

    def __init__(self, make: Callable[[], Any], layout: Layout, count: int, restart: bool) -> None:
        super().__init__(make, layout, count, restart)
        self._keepers = [Scorekeeper(env) for env in self.envs]
        self._infos: Sequence[object] | Mapping[int, object] = ()  # the latest, by row
        self.frame["scored"] = [keeper.active for keeper in self._keepers]

    def _end(self, row: int) -> None:
        keeper = self._keepers[row]
        score = keeper.reported(self._infos[row])
        if score is None and keeper.may_go_on(self._outcome[2][row]):
            score = keeper.ended_by(partial(self._start, row, None))
            if not self._restart:
                if score is None:  # the episode goes on with its next life
                    self._ended[row] = False
                    return
                self._live.remove(row)
        else:
            super()._end(row)
        if keeper.active:
            self._write_score(row, score)
        if score is not None or not keeper.active:  # else only a life was lost
            self.reports[row] = numbers(self._infos[row])

    def _write_score(self, row: int, score: Score | None) -> None:
        record = self.frame[row]
        record["scored"] = True
        record["episode_return"], record["episode_length"] = score or (0, 0)

    def _start(self, row: int, seed: int | None) -> None:
        obs, info = self.envs[row].reset(seed=seed)
        self._obs.write(0, [row], [obs], [info])

    def _advance(self, actions: np.ndarray) -> None:
        envs, live = self.envs, self._live
        rows: Any = slice(0, len(envs)) if len(live) == len(envs) else live
        own = self.layout.members[0].actions(actions)
        obs, *outcome, infos = zip(*[envs[row].step(own[row]) for row in live], strict=True)
        _check_results(len(outcome) + 2)
        try:
            self._next.write(0, rows, obs, infos)
        except OutsideSpaceError:  # which is harmless after a termination: nothing reads that
            for row, seen, info, terminated in zip(live, obs, infos, outcome[1], strict=True):
                if not terminated:
                    self._next.write(0, [row], [seen], [info])
        for column, part, values in zip(self._outcome, OUTCOME, outcome, strict=True):
            column[rows] = part.read(values)
        np.logical_or(self._outcome[1], self._outcome[2], out=self._ended)
        self._obs.bytes[...] = self._next.bytes
        self._infos = infos if len(live) == len(envs) else dict(zip(live, infos, strict=True))
        if not self._restart:  # an evaluation may be cut at any step
            for row in live:
                if self._keepers[row].active:
                    self._write_score(row, self._keepers[row].so_far())


class PettingZooBatch(Batch):
    """PettingZoo parallel environments, whose agents may leave and join."""

    def __init__(self, make: Callable[[], Any], layout: Layout, count: int, restart: bool) -> None:
        super().__init__(make, layout, count, restart)
        self._index = {name: i for i, name in enumerate(self.envs[0].possible_agents)}
        self._present: list[list[Any]] = [[] for _ in range(count)]
        blank = np.zeros(1, self._obs.records.dtype)
        if layout.mask:
            blank["mask"] = True
        self._blank = as_bytes(blank)

    def _start(self, row: int, seed: int | None) -> None:
        obs, infos = self.envs[row].reset(seed=seed)
        self._present[row] = list(self.envs[row].agents)
        if not self._present[row]:
            raise InputError("The environment has no agents after reset.")
        self._show(self._obs, {row: (self._present[row], obs, infos)})

    def _advance(self, actions: np.ndarray) -> None:
        own = [member.actions(actions[:, i]) for i, member in enumerate(self.layout.members)]
        reward, terminated, truncated = self._outcome
        reward[:], terminated[:], truncated[:] = 0, True, False  # as for an absent agent
        successors, changed, cells, outcomes = {}, {}, [], []
        for row in self._live:
            env, acting = self.envs[row], self._present[row]
            results = env.step({name: own[self._index[name]][row] for name in acting})
            _check_results(len(results))
            obs, rewards, terminations, truncations, infos = results
            present = [
                name for name in env.agents if not (terminations.get(name) or truncations.get(name))
            ]
            staying, going_on = set(present), []
            for name in acting:
                # An agent that vanishes with neither flag has nothing to bootstrap from.
                stopped = bool(
                    terminations.get(name) or not (name in staying or truncations.get(name))
                )
                going_on += [] if stopped else [name]
                cells.append((row, self._index[name]))
                outcomes.append((rewards.get(name, 0.0), stopped, bool(truncations.get(name))))
            if len(acting) < len(self._index):
                # Those that did not act may be paid too. One that joins has not terminated.
                acted = set(acting)
                for name in (name for name in self._index if name not in acted):
                    going_on += [name] if name in staying else []
                    cells.append((row, self._index[name]))
                    outcomes.append((rewards.get(name, 0.0), name not in staying, False))
            successors[row], self._present[row] = (going_on, obs, infos), present
            self._ended[row] = not present
            if not present:
                self.reports[row] = means([numbers(infos.get(name)) for name in acting])
            if present and present != going_on:
                changed[row] = (present, obs, infos)
        where = tuple(np.transpose(cells))
        columns = zip(*outcomes, strict=True)
        for column, part, values in zip(self._outcome, OUTCOME, columns, strict=True):
            column[where] = part.read(values)
        self._show(self._next, successors)
        self._obs.bytes[...] = self._next.bytes
        if changed:
            self._show(self._obs, changed)

    def _show(self, slot: _Slot, shown: dict[int, tuple[list[Any], Any, Any]]) -> None:
        """Write `{row: (agents, observations, infos)}`. The other agents are left blank."""
        slot.bytes[list(shown)] = self._blank
        seen: dict[Any, list[Any]] = {}
        for row, (names, obs, infos) in shown.items():
            for name in names:
                if name not in self._index or name not in obs:
                    lack = (
                        "no observation" if name in self._index else "no place in possible_agents"
                    )
                    raise InputError(f"The agent {name!r} has not terminated, but has {lack}.")
                seen.setdefault(name, []).append((row, obs[name], infos.get(name)))
        for name, entries in seen.items():
            rows, values, infos = map(list, zip(*entries, strict=True))
            slot.write(self._index[name], rows, values, infos)
            slot.records["alive"][rows, self._index[name]] = True
        if self.layout.state:
            self._show_states(slot, {row: names for row, (names, *_) in shown.items()})

    def _show_states(self, slot: _Slot, shown: dict[int, list[Any]]) -> None:
        columns = [slot.records[f"state{i}"] for i in range(len(self.layout.state))]
        whole = [row for row in shown if len(self._present[row]) == len(self._index)]
        if states := [self.envs[row].state() for row in whole]:
            for column, part in zip(columns, self.layout.state, strict=True):
                column[whole] = part.read(states)
        for row in shown.keys() - whole:
            try:
                arrays = read_state(self.envs[row], self.layout.state, shown[row])
            except InputError:
                if self._present[row]:
                    raise
                # The episode is over and its last state is lost. The nearest is the one before.
                arrays = [self._obs.records[f"state{i}"][row] for i in range(len(columns))]
            for column, array in zip(columns, arrays, strict=True):
                column[row] = array


def _check_results(count: int) -> None:
    if count != 5:
        raise InputError(
            f"step must return obs, reward, terminated, truncated and info; got {count} values."
        )
