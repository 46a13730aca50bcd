"""Playing whole episodes of a host environment."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.envs.host.batch import Batch
from jaxrl.envs.host.env import HostEnv
from jaxrl.envs.host.workers import Workers
from jaxrl.models import validity
from jaxrl.models.policy import Policy
from jaxrl.training import waves
from jaxrl.training.acting import Actor, decide, initial_carry
from jaxrl.training.blind import Blind
from jaxrl.training.host.collector import seeds
from jaxrl.training.lineup import Lineup
from jaxrl.training.metrics import joined
from jaxrl.training.waves import OnProgress, Tally

_WAVE_ENVS = 32
_KNOWN_BYTES = 2**24  # of observations whose greedy actions are kept
_decide = jax.jit(decide, static_argnames="greedy")


def play(
    policy: Actor,
    env: HostEnv,
    key: jax.Array,
    episodes: int,
    greedy: bool,
    max_steps: int | None,
    on_progress: OnProgress | None,
) -> Tally:
    """Environments play in waves, and wait for the slowest."""
    key, seed_key = jax.random.split(key)
    every_seed, width = np.asarray(seeds(seed_key, episodes)), min(episodes, _WAVE_ENVS)
    with contextlib.closing(env.open(width, restart=False)) as batch:
        each = (
            HostWave(
                policy, env, greedy, batch, every_seed[i : i + width], jax.random.fold_in(key, i)
            )
            for i in range(0, episodes, width)
        )
        return waves.play(each, max_steps, on_progress)


class HostWave:
    """An episode in `batch` for each of `seeds`."""

    stride = 50

    def __init__(
        self,
        policy: Actor,
        env: HostEnv,
        greedy: bool,
        batch: Batch | Workers,
        seeds: np.ndarray,
        key: jax.Array,
    ) -> None:
        self._policy, self._env, self._greedy = policy, env, greedy
        self._batch, self._seeds, self._key = batch, seeds, key
        batch.reset(seeds.tolist())
        self._time, self._live = 0, np.arange(len(seeds))
        self._carry = initial_carry(policy, len(batch.frame))
        self._returns = np.zeros((len(seeds), *env.spec.team_shape))
        self._lengths, self._finished = np.zeros(len(seeds), np.int32), np.zeros(len(seeds), bool)
        self._reports: list[dict[str, float]] = [{} for _ in seeds]
        self._known: dict[bytes, np.ndarray] = {}

    def advance(self, until: int) -> Tally:
        frame = self._batch.frame
        while (live := self._live).size and self._time < until:
            self._batch.step(self._actions(frame["obs"]))
            self._returns[live] += frame["reward"][live]
            self._lengths[live] += 1
            own = live[frame["episode_length"][live] > 0]  # the environment's own count wins
            if own.size:
                self._returns[own] = frame["episode_return"][own]
                self._lengths[own] = frame["episode_length"][own]
            for row in self._batch.reports.keys() & live.tolist():
                self._reports[row] = self._batch.reports[row]
            self._finished[live] = frame["ended"][live]
            self._time, self._live = self._time + 1, live[~frame["ended"][live]]
        validity.check_rewards(self._returns)
        rows = [{name: np.float32([x]) for name, x in own.items()} for own in self._reports]
        info = joined(rows, [1] * len(rows))
        return Tally(self._returns.astype(np.float32), self._lengths, self._finished, info)

    @contextlib.contextmanager
    def alone(self, row: int) -> Iterator["HostWave"]:
        """The episode starts again from its seed, since a host environment cannot be copied."""
        with contextlib.closing(self._env.open(1, restart=False)) as batch:
            seed = self._seeds[row : row + 1]
            yield HostWave(self._policy, self._env, self._greedy, batch, seed, self._key)

    def _actions(self, records: np.ndarray) -> np.ndarray:
        """A greedy `Policy` that is stuck in a loop is asked once for each observation."""
        if not (isinstance(self._policy, Policy) and self._greedy and self._carry is None):
            return self._ask(records)
        if (actions := self._known.get(seen := records.tobytes())) is None:
            actions = self._ask(records)
            if len(self._known) * len(seen) < _KNOWN_BYTES:
                self._known[seen] = actions
        return actions.copy()  # an environment may change its action in place

    def _ask(self, records: np.ndarray) -> np.ndarray:
        spec, obs = self._env.spec, self._env.observation(records.copy())  # a policy may keep it
        validity.check_observations(spec, obs, self._live)
        # Under jit a Policy checks no values, so it does not refuse those of ended episodes.
        players = self._policy.policies if isinstance(self._policy, Lineup) else [self._policy]
        ask = _decide if all(isinstance(x, (Policy, Blind)) for x in players) else decide
        self._carry, action = ask(
            self._policy, self._greedy, self._carry, obs, self._key, self._time
        )
        if np.shape(action) != (shape := (len(records), *spec.team_shape, *spec.action.shape)):
            raise InputError(
                f"The policy's actions must have shape {shape}; got {np.shape(action)}."
            )
        return np.asarray(action)
