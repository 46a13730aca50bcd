"""Many runs at once: seeds times a grid of hyperparameters."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxrl.core.checks import as_count, as_key, is_traced
from jaxrl.core.errors import InputError, nearest
from jaxrl.core.memory import check_fits, host_memory, nbytes
from jaxrl.core.protocols import Agent, Env
from jaxrl.training.driver import Driver, Rows, result
from jaxrl.training.episodes import with_gaps
from jaxrl.training.grid import Axes, Grid, position, settings, sweep_axes
from jaxrl.training.loop import run_on_device, train
from jaxrl.training.plan import HOST_PART, capacity, footprint, plan, traceable, traceable_env
from jaxrl.training.programs import program
from jaxrl.training.sharding import AXIS, fetch, mesh_of, needs_host
from jaxrl.training.state import Run, TrainState
from jaxrl.training.summary import Score, Summary, final_score


@dataclasses.dataclass(frozen=True)
class Member:
    """One run: its place in the flattened axes, and its plan."""

    index: int
    agent: Any
    seed: int
    iterations: int


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Sweep:
    """The results of `sweep`, in host memory.

    Attributes:
        agent: The agent before the grid's changes.
        axes: The values of each field of the grid, in its order, and then of "seed".
        metrics: `[*axes, iteration]` for each name, and "steps". Shorter runs end in NaN.
        diverged: `[*axes]`: whether each run turned non-finite.
    """

    agent: Any
    env: Any
    axes: Axes
    metrics: dict[str, np.ndarray]
    diverged: np.ndarray
    _ends: dict[int, tuple[Member, TrainState, int]]  # a batch of states, and the member's row

    def __repr__(self) -> str:
        return f"Sweep(axes={self.axes}, diverged={self.diverged.sum()} of {self.diverged.size})"

    def select(self, **where: Any) -> Run:
        """One run, by its value on each axis. An axis of one value may be left out."""
        for name in where.keys() - self.axes.keys():
            raise InputError(f"The sweep has no axis {name!r}. {nearest(name, self.axes)}")
        place = tuple(position(name, values, where) for name, values in self.axes.items())
        member, states, row = self._ends[int(np.ravel_multi_index(place, self.diverged.shape))]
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


def sweep(
    agent: Agent,
    env: Env,
    key: Any,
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
        grid: Values for fields of the agent, such as `{"lam": [0.9, 0.95]}`.
        max_parallel: The most runs in memory at once, over all devices. None is all of them.
        keep_replay: Whether each run's state keeps its replay, which `jaxrl.step` needs to go on.
    """
    planned = SweepPlan.checked(agent, env, key, steps, seeds, grid, max_parallel, keep_replay)
    return planned.results([train() for _, train in planned.batches()])


@dataclasses.dataclass(frozen=True)
class Batch:
    """Finished runs. Their states and metrics are in host memory, with a row for each."""

    members: list[Member]
    states: TrainState
    metrics: Rows


@dataclasses.dataclass(frozen=True)
class SweepPlan:
    """A sweep that has passed every check. Each of `groups` needs one program."""

    agent: Agent
    env: Env
    key: jax.Array
    axes: Axes
    groups: list[list[Member]]
    max_parallel: int
    keep_replay: bool

    @classmethod
    def checked(
        cls,
        agent: Agent,
        env: Env,
        key: jax.Array | int,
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
        _check_memory(groups, traced_env, key, most, keep_replay)
        return cls(agent, env, key, axes, groups, most, keep_replay)

    def batches(self) -> Iterator[tuple[list[Member], Callable[[], Batch]]]:
        """The runs that train together, and the function that trains them."""
        env = traceable_env(self.env)
        for group in self.groups:
            if needs_host(group[0].agent, env):
                size, how = 1, partial(_train_alone, env, self.key, self.keep_replay)
            else:
                devices, size = _arrangement(len(group), self.max_parallel)
                how = partial(_train_together, env, self.key, self.keep_replay, devices, size)
            for first in range(0, len(group), size):
                members = group[first : first + size]
                yield members, partial(how, members)

    def template(self, member: Member) -> TrainState:
        """The shapes of what is kept of `member`'s last state."""
        driver = Driver(member.agent, traceable_env(self.env))
        state = jax.eval_shape(lambda key: driver.start(key, member.iterations), self.key)
        return _kept(state, self.keep_replay)

    def results(self, batches: list[Batch]) -> Sweep:
        """The sweep of `batches`. The metrics of a run that is in none of them mean nothing."""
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


def _groups(agent: Any, env: Any, steps: int, axes: dict[str, Any]) -> list[list[Member]]:
    """All members, checked, and grouped by the program that they need."""
    if len(axes) > 1 and not hasattr(agent, "replace"):
        raise InputError("A grid needs an agent with `replace`, as a jaxrl.Config has.")
    groups: dict[Any, list[Member]] = {}
    index = itertools.count()
    for setting in settings(axes):
        planned, _, iterations = plan(agent.replace(**setting) if setting else agent, env, steps)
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


def _check_memory(groups: list[list[Member]], env: Any, key: Any, most: int, replay: bool) -> None:
    kept = 0
    for group in groups:
        agent = group[0].agent
        parts = footprint(agent, env, group[0].iterations)
        state = jax.eval_shape(partial(agent.init, spec=env.spec), key)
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


def _without_replay(agent_state: Any) -> Any:
    return agent_state.replace(replay=None) if hasattr(agent_state, "replay") else agent_state


def _kept(state: TrainState, replay: bool) -> TrainState:
    return state if replay else state.replace(agent=_without_replay(state.agent), host_replay=None)


def _train_alone(env: Env, key: jax.Array, replay: bool, members: list[Member]) -> Batch:
    (member,) = members
    steps = member.iterations * member.agent.num_envs * member.agent.rollout_steps
    run = train(member.agent, env, jax.random.fold_in(key, member.seed), steps=steps)
    ended = fetch((_kept(run.state, replay), run.metrics))
    return Batch(members, *jax.tree.map(lambda x: x[None], ended))


def _train_together(
    env: Env, key: jax.Array, replay: bool, devices: int, size: int, members: list[Member]
) -> Batch:
    padded = members + members[-1:] * (size - len(members))
    agents = jax.tree.map(_stack, *(member.agent for member in padded))
    seeds = np.array([member.seed for member in padded], np.int32)
    iterations, mesh = members[0].iterations, mesh_of(devices)
    states, metrics = fetch(_train_batch(agents, seeds, env, fetch(key), iterations, mesh, replay))
    ended = states, with_gaps(metrics)
    return Batch(members, *jax.tree.map(itemgetter(slice(len(members))), ended))


def _stack(*values: Any) -> np.ndarray:
    return np.array(values, np.float32 if isinstance(values[0], float) else None)


@partial(program, static_argnames=("iterations", "mesh", "replay"))
def _train_batch(
    agents: Any, seeds: Any, env: Any, key: Any, iterations: int, mesh: Mesh, replay: bool
) -> Any:
    def one(agent: Any, seed: jax.Array, env: Any, key: jax.Array) -> Any:
        state, metrics = run_on_device(agent, env, jax.random.fold_in(key, seed), iterations)
        return _kept(state, replay), metrics

    split, whole = PartitionSpec(AXIS), PartitionSpec()
    return jax.shard_map(
        jax.vmap(one, (0, 0, None, None)),
        mesh=mesh,
        in_specs=(split, split, whole, whole),
        out_specs=split,
        check_vma=False,
    )(agents, seeds, env, key)


def _merge(blocks: list[tuple[list[int], Any]], shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """One `[*shape, iteration]` array for each metric, with NaN where a run has no value."""
    merged = {}
    for name in dict.fromkeys(name for _, metrics in blocks for name in metrics):
        parts = [(indices, metrics[name]) for indices, metrics in blocks if name in metrics]
        size = tuple(np.max([x.shape[1:] for _, x in parts], axis=0))
        full = len(parts) == len(blocks) and all(x.shape[1:] == size for _, x in parts)
        dtype = np.result_type(*{x.dtype for _, x in parts}, bool if full else np.float32)
        table: Any = np.full((np.prod(shape), *size), 0 if full else np.nan, dtype)
        for indices, x in parts:
            table[indices, *map(slice, x.shape[1:])] = x
        merged[name] = table.reshape(*shape, *size)
    return merged
