"""Many runs at once: seeds times a grid of hyperparameters."""

import dataclasses
import itertools
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, Self

import jax
import numpy as np

from jaxrl.core.checks import as_count, as_key, is_traced
from jaxrl.core.errors import InputError
from jaxrl.core.memory import check_fits, host_memory, nbytes
from jaxrl.core.protocols import AgentLike, Env
from jaxrl.core.records import map_nodes
from jaxrl.core.types import Rows, Seed
from jaxrl.ops.replay import ReplayBuffer
from jaxrl.training.driver import Driver
from jaxrl.training.footprint import HOST_PART, first_state, footprint
from jaxrl.training.grid import Axes, Grid, settings, sweep_axes
from jaxrl.training.plan import capacity, plan, traceable, traceable_env
from jaxrl.training.sharding import fetch, mesh_of, needs_host
from jaxrl.training.state import TrainState
from jaxrl.training.sweep_driver import SweepDriver
from jaxrl.training.sweep_result import Member, Sweep


def sweep(
    agent: AgentLike,
    env: Env,
    key: Seed,
    *,
    steps: int,
    seeds: int,
    grid: Grid | None = None,
    max_parallel: int | None = None,
    keep_replay: bool = False,
) -> Sweep:
    """Train every combination of `grid` with each of `seeds`, spread over all devices.

    Seed `i` of a setting is `train(agent.replace(**setting), env, jax.random.fold_in(key, i))`.
    Settings that differ only in floats share one compilation. Runs that need the host take turns.

    Args:
        agent: As in `train`, like `env`, `key` and `steps`.
        seeds: The number of runs of each setting.
        grid: Values for the agent's settings, such as `{"lam": [0.9, 0.95]}`. Those of an agent
            that it holds have names such as "ppo.lam".
        max_parallel: The most runs in memory at once, over all devices. None is all of them.
        keep_replay: Whether each run's state keeps its replay, which `jaxrl.step` needs to go on.

    Returns:
        Each run's metrics, `[*grid, seed, iteration]`, and its last state.
    """
    planned = SweepPlan.checked(agent, env, key, steps, seeds, grid, max_parallel, keep_replay)
    batches = planned.batches()
    return planned.results([x.ended(*x.driver.run(x.key, x.iterations)) for x in batches])


@dataclasses.dataclass(frozen=True)
class Ended:
    """Runs that have ended. Their states and metrics are in host memory, with a row for each."""

    members: list[Member]
    states: TrainState
    metrics: Rows


@dataclasses.dataclass(frozen=True)
class Batch:
    """Runs that train together, and what trains them. `driver` may pad them with repeats."""

    members: list[Member]
    driver: Driver
    key: jax.Array
    keep_replay: bool

    @property
    def iterations(self) -> int:
        """Those of each run."""
        return self.members[0].iterations

    def ended(self, state: TrainState, metrics: Rows) -> Ended:
        """What is kept of the driver's last state and its metrics."""
        state, count = fetch(_kept(state, self.keep_replay)), len(self.members)
        if not isinstance(self.driver, SweepDriver):
            return Ended(self.members, *jax.tree.map(itemgetter(None), (state, metrics)))
        # Only the counters that all runs share are scalars.
        state = jax.tree.map(lambda x: x[:count] if x.ndim else np.full(count, x), state)
        return Ended(self.members, state, {n: x.swapaxes(0, 1)[:count] for n, x in metrics.items()})


@dataclasses.dataclass(frozen=True)
class SweepPlan:
    """A sweep that has passed every check. Each of `groups` needs one program."""

    agent: AgentLike
    env: Env
    key: jax.Array
    axes: Axes
    groups: list[list[Member]]
    max_parallel: int
    keep_replay: bool

    @classmethod
    def checked(
        cls,
        agent: AgentLike,
        env: Env,
        key: Seed,
        steps: int,
        seeds: int,
        grid: Grid | None,
        max_parallel: int | None,
        keep_replay: bool = False,
    ) -> Self:
        """The plan for `sweep`'s arguments."""
        key, (_, traced_env) = as_key(key), traceable(agent, env)
        if is_traced((agent, traced_env, jax.random.key_data(key))):
            raise InputError(
                "sweep returns NumPy arrays, so it cannot be traced. Use vmap of train."
            )
        axes = sweep_axes(grid, seeds)
        groups = _groups(agent, env, steps, axes)
        most = max(map(len, groups)) if max_parallel is None else max_parallel
        most = as_count("max_parallel", most)
        _check_memory(groups, traced_env, most, keep_replay)
        return cls(agent, env, key, axes, groups, most, keep_replay)

    def batches(self) -> Iterator[Batch]:
        """The runs that train together. Those that need the host take turns."""
        env, key = traceable_env(self.env), fetch(self.key)
        for group in self.groups:
            if needs_host(group[0].agent, env):
                for member in group:
                    own = jax.random.fold_in(key, member.seed)
                    yield Batch([member], Driver(member.agent, env), own, self.keep_replay)
                continue
            devices, size = _arrangement(len(group), self.max_parallel)
            for members in map(list, itertools.batched(group, size)):
                padded = members + members[-1:] * (size - len(members))
                agents, seeds = [x.agent for x in padded], [x.seed for x in padded]
                yield Batch(
                    members, SweepDriver(agents, seeds, env, devices), key, self.keep_replay
                )

    def template(self, member: Member) -> TrainState:
        """The shapes of what is kept of `member`'s last state."""
        driver = Driver(member.agent, traceable_env(self.env))
        state = jax.eval_shape(lambda key: driver.start(key, member.iterations), self.key)
        return _kept(state, self.keep_replay)

    def results(self, batches: list[Ended]) -> Sweep:
        """The sweep of `batches`. A run that is in none of them has metrics of NaN."""
        ends: dict[int, tuple[Member, TrainState, int]] = {}
        shape, blocks = tuple(map(len, self.axes.values())), []
        diverged = np.zeros(shape, bool)
        for batch in batches:
            indices, first = [member.index for member in batch.members], batch.members[0].agent
            counted = np.arange(1, batch.metrics["episodes"].shape[1] + 1)
            counted = np.tile(counted * first.num_envs * first.rollout_steps, (len(indices), 1))
            blocks.append((indices, {"steps": counted, **batch.metrics}))
            diverged.flat[indices] = batch.states.divergence.iteration >= 0
            ends |= {m.index: (m, batch.states, row) for row, m in enumerate(batch.members)}
        return Sweep(self.agent, self.env, self.axes, _merge(blocks, shape), diverged, ends)


def _groups(agent: AgentLike, env: Env, steps: int, axes: Axes) -> list[list[Member]]:
    """All members, checked, and grouped by the program that they need."""
    if len(axes) > 1 and not hasattr(agent, "replace"):
        raise InputError("A grid needs an agent with `replace`, as a jaxrl.Config has.")
    groups: dict[Any, list[Member]] = {}
    index = itertools.count()
    for setting in settings(axes):
        planned, _, iterations = plan(agent.replace(**setting) if setting else agent, env, steps)  # type: ignore[attr-defined]
        members = [Member(next(index), planned, seed, iterations) for seed in axes["seed"]]
        groups.setdefault(jax.tree.structure(planned), []).extend(members)
    return list(groups.values())


def _arrangement(count: int, most: int) -> tuple[int, int]:
    """How many devices serve `count` members, and the size of the equal batches they run in."""
    processes = jax.process_count()  # each must take part
    devices = processes * max(min(jax.device_count(), count, most) // processes, 1)
    turns = -(-count // devices)
    batches = -(-turns // max(most // devices, 1))
    return devices, devices * -(-turns // batches)


def _check_memory(groups: list[list[Member]], env: Env, most: int, replay: bool) -> None:
    kept = 0
    for group in groups:
        agent = group[0].agent
        parts = footprint(agent, env, group[0].iterations)
        state = first_state.eval_shape(agent, env.spec)
        learnt = nbytes(_without_replay(state))
        whole = nbytes(state) + parts.get(HOST_PART, (0,))[0]
        kept += len(group) * (2 * parts["metrics"][0] + (whole if replay else learnt))
        if not needs_host(agent, env):
            devices, size = _arrangement(len(group), most)
            each = learnt + sum(part for part, _ in parts.values())
            limit = capacity(list(mesh_of(devices).devices))
            advice = f"Each takes {each / 2**20:,.0f} MiB: lower max_parallel."
            check_fits({f"{size:,} parallel runs": (size * each, advice)}, limit)
    advice = "Leave keep_replay off." if replay else "Split the grid into several sweeps."
    check_fits({"sweep's results": (kept, advice)}, host_memory())


def _without_replay[State](state: State) -> State:
    return map_nodes(lambda _: None, ReplayBuffer, state)


def _kept(state: TrainState, replay: bool) -> TrainState:
    return state if replay else _without_replay(state)


def _merge(blocks: list[tuple[list[int], Rows]], shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """One `[*shape, iteration]` array for each metric, with NaN where a run has no value."""
    merged = {}
    for name in dict.fromkeys(name for _, metrics in blocks for name in metrics):
        parts = [(indices, metrics[name]) for indices, metrics in blocks if name in metrics]
        size = tuple(np.max([x.shape[1:] for _, x in parts], axis=0))
        full = sum(len(indices) for indices, _ in parts) == np.prod(shape) and all(
            x.shape[1:] == size for _, x in parts
        )
        dtype = np.result_type(*{x.dtype for _, x in parts}, bool if full else np.float32)
        table: Any = np.full((np.prod(shape), *size), 0 if full else np.nan, dtype)
        for indices, x in parts:
            table[indices, *map(slice, x.shape[1:])] = x
        merged[name] = table.reshape(*shape, *size)
    return merged
