"""Many runs at once: seeds times a grid of hyperparameters."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxrl.core.checks import as_count, as_key, is_traced
from jaxrl.core.errors import InputError, nearest
from jaxrl.core.memory import check_fits, host_memory, nbytes
from jaxrl.core.protocols import Agent, Env
from jaxrl.training.driver import result
from jaxrl.training.grid import grid_axes, position, settings
from jaxrl.training.loop import run_on_device, train
from jaxrl.training.plan import HOST_PART, capacity, footprint, plan, traceable
from jaxrl.training.programs import program
from jaxrl.training.sharding import AXIS, fetch, mesh_of, needs_host
from jaxrl.training.state import Run, TrainState
from jaxrl.training.summary import Score, Summary, final_score


@dataclasses.dataclass(frozen=True)
class _Member:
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
    axes: dict[str, tuple[Any, ...]]
    metrics: dict[str, np.ndarray]
    diverged: np.ndarray
    _ends: dict[int, tuple[_Member, TrainState, int]]  # a batch of states, and the member's row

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
        return result(member.agent, state, metrics, done)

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
    grid: Mapping[str, Sequence[Any]] | None = None,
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
    key, (_, traced_env) = as_key(key), traceable(agent, env)
    if is_traced((agent, traced_env, jax.random.key_data(key))):
        raise InputError("sweep returns NumPy arrays, so it cannot be traced. Use vmap of train.")
    axes = {**grid_axes(grid), "seed": tuple(range(as_count("seeds", seeds)))}
    groups = _groups(agent, env, steps, axes)
    most = max(map(len, groups)) if max_parallel is None else as_count("max_parallel", max_parallel)
    _check_memory(groups, traced_env, key, most, keep_replay)
    ends: dict[int, tuple[_Member, TrainState, int]] = {}
    shape, blocks = tuple(map(len, axes.values())), []
    diverged = np.zeros(shape, bool)
    for group in groups:
        for members, states, metrics in _batches(group, traced_env, key, most, keep_replay):
            indices, first = [member.index for member in members], members[0].agent
            counted = np.arange(1, metrics["episodes"].shape[1] + 1)
            counted = np.tile(counted * first.num_envs * first.rollout_steps, (len(members), 1))
            blocks.append((indices, {"steps": counted, **metrics}))
            diverged.flat[indices] = states.divergence.iteration >= 0
            ends |= {member.index: (member, states, row) for row, member in enumerate(members)}
    return Sweep(agent, env, axes, _merge(blocks, shape), diverged, ends)


def _groups(agent: Any, env: Any, steps: int, axes: dict[str, Any]) -> list[list[_Member]]:
    """All members, checked, and grouped by the program that they need."""
    if len(axes) > 1 and not hasattr(agent, "replace"):
        raise InputError("A grid needs an agent with `replace`, as a jaxrl.Config has.")
    groups: dict[Any, list[_Member]] = {}
    index = itertools.count()
    for setting in settings(axes):
        planned, _, iterations = plan(agent.replace(**setting) if setting else agent, env, steps)
        members = [_Member(next(index), planned, seed, iterations) for seed in axes["seed"]]
        groups.setdefault(jax.tree.structure(planned), []).extend(members)
    return list(groups.values())


def _arrangement(count: int, most: int) -> tuple[int, int]:
    """How many devices serve `count` members, and the size of the equal batches they run in."""
    processes = jax.process_count()  # each must take part
    devices = processes * max(min(jax.device_count(), count, most) // processes, 1)
    turns = -(-count // devices)
    batches = -(-turns // max(most // devices, 1))
    return devices, devices * -(-turns // batches)


def _check_memory(groups: list[list[_Member]], env: Any, key: Any, most: int, replay: bool) -> None:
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


def _batches(group: list[_Member], env: Any, key: Any, most: int, replay: bool) -> Iterator[Any]:
    """Train `group` a batch at a time. Yields the members, and their states and metrics."""
    agent, iterations = group[0].agent, group[0].iterations
    if needs_host(agent, env):
        steps = iterations * agent.num_envs * agent.rollout_steps
        for member in group:
            run = train(member.agent, env, jax.random.fold_in(key, member.seed), steps=steps)
            ended = fetch((_kept(run.state, replay), run.metrics))
            del run  # its replay must go before the next one's is allocated
            yield [member], *jax.tree.map(lambda x: x[None], ended)
        return
    devices, size = _arrangement(len(group), most)
    mesh = mesh_of(devices)
    for first in range(0, len(group), size):
        members = group[first : first + size]
        padded = members + members[-1:] * (size - len(members))
        agents = jax.tree.map(_stack, *(member.agent for member in padded))
        seeds = np.array([member.seed for member in padded], np.int32)
        ended = fetch(_train_batch(agents, seeds, env, fetch(key), iterations, mesh, replay))
        yield members, *jax.tree.map(itemgetter(slice(len(members))), ended)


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
