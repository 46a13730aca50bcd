"""Many runs at once: seeds times settings of an agent and its environment."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, Self

import jax
import numpy as np

from jaxrl.core.checks import as_count, as_key, is_traced
from jaxrl.core.errors import InputError, nearest
from jaxrl.core.memory import check_fits, host_memory, nbytes
from jaxrl.core.protocols import AgentLike, Env
from jaxrl.core.records import map_nodes
from jaxrl.core.spec import check_compatible
from jaxrl.core.types import Rows, Seed
from jaxrl.envs.registry import variants
from jaxrl.ops.replay import ReplayBuffer
from jaxrl.training.driver import Driver, is_compiled
from jaxrl.training.evaluator import Evaluator
from jaxrl.training.footprint import HOST_PART, first_state, footprint
from jaxrl.training.grid import ENV, Axes, Grid, Settings, settings, sweep_axes
from jaxrl.training.iteration import iterate
from jaxrl.training.plan import capacity, plan, traceable
from jaxrl.training.sharding import fetch, mesh_of
from jaxrl.training.state import Origin, TrainState
from jaxrl.training.sweep_driver import SweepDriver
from jaxrl.training.sweep_result import Member, Sweep
from jaxrl.training.warm_start import Carried, Start, carried


def sweep(
    agent: AgentLike,
    env: Env,
    key: Seed,
    *,
    steps: int,
    seeds: int = 1,
    grid: Grid | None = None,
    settings: Settings | None = None,
    max_parallel: int | None = None,
    keep_replay: bool = False,
    eval_every: int | None = None,
    eval_env: Env | None = None,
    eval_episodes: int | None = None,
    start: Start | None = None,
) -> Sweep:
    """Train every combination of `settings` and `grid` with each of `seeds`, over all devices.

    Seed `i` of a setting is `train(agent.replace(**setting), env, jax.random.fold_in(key, i))`.
    Settings that differ only in floats share one compilation. Runs that need the host take turns.

    Args:
        agent: As in `train`, like `env`, `key`, `steps`, `start` and those of evaluation.
        seeds: The number of runs of each setting.
        grid: Values for the agent's settings, such as `{"lam": [0.9, 0.95]}`. Those of an agent
            that it holds have names such as "ppo.lam", and the environment's such as "env.g".
        settings: A list of dicts by the same names, as from `sample_settings`.
        max_parallel: The most runs in memory at once, over all devices. None is all of them.
        keep_replay: Whether each run's state keeps its replay, which `jaxrl.step` needs to go on.

    Returns:
        Each run's metrics, `[(setting), *grid, seed, iteration]`, and its last state.
    """
    evaluator = Evaluator.of(env, eval_every, eval_env, eval_episodes)
    axes = sweep_axes(grid, seeds, settings)
    how = max_parallel, keep_replay, evaluator, start
    return SweepPlan.checked(agent, env, key, steps, axes, *how).run()


@dataclasses.dataclass(frozen=True)
class Ended:
    """Runs that have ended. Their states and metrics are in host memory, with a row for each.

    Attributes:
        seconds: Each one's share of the time that they took together.
    """

    members: list[Member]
    states: TrainState
    metrics: Rows
    seconds: float

    @classmethod
    def alone(cls, member: Member, state: TrainState, metrics: Rows, seconds: float) -> Self:
        """One run, from its own state and metrics."""
        states, rows = jax.tree.map(itemgetter(None), (state, metrics))
        return cls([member], states, rows, seconds)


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

    def ended(self, state: TrainState, metrics: Rows, seconds: float) -> Ended:
        """What is kept of the driver's last state and its metrics."""
        state, count = fetch(_kept(state, self.keep_replay)), len(self.members)
        if not isinstance(self.driver, SweepDriver):
            return Ended.alone(self.members[0], state, metrics, seconds)
        # Only the counters that all runs share are scalars.
        state = jax.tree.map(lambda x: x[:count] if x.ndim else np.full(count, x), state)
        metrics = {name: x.swapaxes(0, 1)[:count] for name, x in metrics.items()}
        return Ended(self.members, state, metrics, seconds / count)


@dataclasses.dataclass(frozen=True)
class SweepPlan:
    """A sweep that has passed every check. Each of `groups` needs one program."""

    agent: AgentLike
    env: Env
    key: jax.Array
    steps: int
    axes: Axes
    groups: list[list[Member]]
    max_parallel: int
    keep_replay: bool
    evaluator: Evaluator | None
    carried: Carried | None

    @classmethod
    def checked(
        cls,
        agent: AgentLike,
        env: Env,
        key: Seed,
        steps: int,
        axes: Axes,
        max_parallel: int | None,
        keep_replay: bool = False,
        evaluator: Evaluator | None = None,
        start: Start | None = None,
    ) -> Self:
        """The plan for `sweep`'s arguments."""
        key, (_, traced_env) = as_key(key), traceable(agent, env)
        if is_traced((agent, traced_env, jax.random.key_data(key))):
            raise InputError(
                "sweep returns NumPy arrays, so it cannot be traced. Use vmap of train."
            )
        groups = _groups(agent, env, steps, axes)
        most = max(map(len, groups)) if max_parallel is None else max_parallel
        most = as_count("max_parallel", most)
        _check_memory(groups, most, keep_replay, evaluator)
        arrays = None
        for first, *_ in groups:  # the same arrays, checked against each program
            arrays = carried(first.agent, first.env.spec, start)
            if evaluator and evaluator.env:
                check_compatible(first.env.spec, evaluator.env.spec, "eval_env")
        return cls(agent, env, key, steps, axes, groups, most, keep_replay, evaluator, arrays)

    def check_metric(self, metric: str) -> None:
        """Refuse one that the runs will not log. What needs the host is known only as it runs."""
        first = self.groups[0][0]
        if not is_compiled(first.agent, first.env, self.evaluator):
            return
        step = functools.partial(iterate, first.agent, first.env, evaluator=self.evaluator)
        logged = jax.eval_shape(lambda: step(self._alone(first).start(self.key, 1))[1])
        if metric not in (scalars := [name for name, x in logged.items() if not x.shape]):
            raise InputError(f"There is no scalar metric {metric!r}. {nearest(metric, scalars)}")

    def run(self) -> Sweep:
        """Train all of it."""

        def trained(batch: Batch) -> Ended:
            began = time.perf_counter()
            state, metrics = batch.driver.run(batch.key, batch.iterations, self.carried)
            return batch.ended(state, metrics, time.perf_counter() - began)

        return self.results([trained(batch) for batch in self.batches()])

    def again(self, setting: dict[str, Any], seeds: int) -> Sweep:
        """A sweep of one setting, with seeds that this one has not used."""
        work = self.agent, self.env, jax.random.fold_in(self.key, 2**32 - 1), self.steps
        how = self.max_parallel, False, self.evaluator, self.carried
        return self.checked(*work, sweep_axes(None, seeds, [setting]), *how).run()

    def batches(self) -> Iterator[Batch]:
        """The runs that train together. Those that need the host take turns."""
        key = fetch(self.key)
        varied = any(name.startswith(ENV) for setting in settings(self.axes) for name in setting)
        for group in self.groups:
            if not is_compiled(group[0].agent, group[0].env, self.evaluator):
                for member in group:
                    own = jax.random.fold_in(key, member.seed)
                    yield Batch([member], self._alone(member), own, self.keep_replay)
                continue
            devices, size = _arrangement(len(group), self.max_parallel)
            for members in map(list, itertools.batched(group, size)):
                padded = members + members[-1:] * (size - len(members))
                agents, seeds = [x.agent for x in padded], [x.seed for x in padded]
                envs = [x.env for x in (padded if varied else padded[:1])]
                driver = SweepDriver(agents, seeds, envs, devices, self.evaluator)
                yield Batch(members, driver, key, self.keep_replay)

    def _alone(self, member: Member) -> Driver:
        return Driver(member.agent, member.env, evaluator=self.evaluator)

    def template(self, member: Member) -> TrainState:
        """The shapes of what is kept of `member`'s last state."""
        driver = self._alone(member)
        state = jax.eval_shape(lambda key: driver.start(key, member.iterations), self.key)
        return _kept(state, self.keep_replay)

    def results(self, batches: list[Ended]) -> Sweep:
        """The sweep of `batches`. A run that is in none of them has metrics of NaN."""
        ends: dict[int, tuple[Member, TrainState, int]] = {}
        shape, blocks = tuple(map(len, self.axes.values())), []
        diverged, seconds = np.zeros(shape, bool), np.full(shape, np.nan)
        for batch in batches:
            indices, first = [member.index for member in batch.members], batch.members[0].agent
            counted = np.arange(1, batch.metrics["episodes"].shape[1] + 1)
            counted = np.tile(counted * first.num_envs * first.rollout_steps, (len(indices), 1))
            blocks.append((indices, {"steps": counted, **batch.metrics}))
            diverged.flat[indices] = batch.states.divergence.iteration >= 0
            seconds.flat[indices] = batch.seconds
            ends |= {m.index: (m, batch.states, row) for row, m in enumerate(batch.members)}
        metrics = _merge(blocks, shape)
        eval_env = self.evaluator.env if self.evaluator else None
        origin = Origin(self.agent, self.env, None, eval_env, self.carried is not None)
        return Sweep(
            self.agent, self.env, self.axes, metrics, diverged, seconds, ends, self.again, origin
        )


def _groups(agent: AgentLike, env: Env, steps: int, axes: Axes) -> list[list[Member]]:
    """All members, checked, and grouped by the program that they need."""
    groups: dict[Any, list[Member]] = {}
    index, variant = itertools.count(), functools.cache(lambda: variants(env))
    envs: dict[str, Env] = {"{}": env}
    for setting in settings(axes):
        own = {name: x for name, x in setting.items() if not name.startswith(ENV)}
        if own and not hasattr(agent, "replace"):
            raise InputError("A grid needs an agent with `replace`, as a jaxrl.Config has.")
        changes = {name.removeprefix(ENV): x for name, x in setting.items() if name not in own}
        if repr(changes) not in envs:
            envs[repr(changes)] = variant()(changes)
        changed = agent.replace(**own) if own else agent  # type: ignore[attr-defined]
        planned, traced, iterations = plan(changed, envs[repr(changes)], steps)
        work = planned, traced
        members = [Member(next(index), *work, seed, iterations) for seed in axes["seed"]]
        shapes = tuple(map(np.shape, jax.tree.leaves(work)))
        groups.setdefault((jax.tree.structure(work), shapes), []).extend(members)
    return list(groups.values())


def _arrangement(count: int, most: int) -> tuple[int, int]:
    """How many devices serve `count` members, and the size of the equal batches they run in."""
    processes = jax.process_count()  # each must take part
    devices = processes * max(min(jax.device_count(), count, most) // processes, 1)
    turns = -(-count // devices)
    batches = -(-turns // max(most // devices, 1))
    return devices, devices * -(-turns // batches)


def _check_memory(
    groups: list[list[Member]], most: int, replay: bool, evaluator: Evaluator | None
) -> None:
    kept = 0
    for group in groups:
        agent, env = group[0].agent, group[0].env
        parts = footprint(agent, env, group[0].iterations)
        state = first_state.eval_shape(agent, env.spec)
        learnt = nbytes(_without_replay(state))
        whole = nbytes(state) + parts.get(HOST_PART, (0,))[0]
        kept += len(group) * (2 * parts["metrics"][0] + (whole if replay else learnt))
        if is_compiled(agent, env, evaluator):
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
