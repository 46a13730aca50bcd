"""Vector environments, which step many at once, as a `Batch`. No JAX is imported."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from jaxrl.core.errors import InputError
from jaxrl.core.info import numbers
from jaxrl.envs.host.batch import OUTCOME, Batch
from jaxrl.envs.host.scores import reported_score

_OF_SINGLES = SyncVectorEnv, AsyncVectorEnv  # which take a seed for each, and a reset_mask


def autoreset_mode(vector: VectorEnv) -> AutoresetMode:
    """The attribute comes first, since instances share their `metadata`."""
    declared = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(vector.unwrapped, "autoreset_mode", declared))


def restarts_alone(vector: VectorEnv) -> bool:
    """Whether one of its environments can start an episode while the others stand still.

    In next-step mode a wrapper, or a simulator's own vector, would go on to make a false step.
    """
    return autoreset_mode(vector) != AutoresetMode.NEXT_STEP or isinstance(vector, _OF_SINGLES)


def row_of(batch: Any, row: int | np.ndarray) -> Any:
    """One environment's part of observations or of an `info`, or several's."""
    if isinstance(batch, Mapping):
        # In an info, "_key" says which environments reported "key".
        known = (key for key in batch if not (str(key)[0] == "_" and key[1:] in batch))
        given = (key for key in known if f"_{key}" not in batch or batch[f"_{key}"][row].any())
        return {key: row_of(batch[key], row) for key in given}
    if isinstance(batch, tuple):
        return tuple(row_of(part, row) for part in batch)
    return batch[row] if getattr(batch, "ndim", 0) else batch


class VectorBatch(Batch):
    """A Gymnasium vector environment that `restarts_alone`. `make` takes its size."""

    def _open(self, make: Callable[..., Any], count: int) -> None:
        self.envs = [vector := make(count)]
        self.close = vector.close
        self._same_step = autoreset_mode(vector) == AutoresetMode.SAME_STEP
        if vector.num_envs != count:
            vector.close()
            raise InputError(f"make_envs({count}) must make so many; got {vector.num_envs}.")

    def reset(self, seeds: Sequence[int]) -> None:
        obs, info = self._reset_all([*seeds, *[0] * (len(self.frame) - len(seeds))])
        self._obs.write_batch(..., obs, info)
        self._ended[:], self.frame["episode_length"] = False, 0

    def step(self, actions: np.ndarray) -> None:
        """Every environment goes on, also where the batch was to let it rest."""
        member = self.layout.members[0]
        own = actions.astype(member.action.dtype)
        obs, *outcome, info = self.envs[0].step(own.clip(*member.bounds) if member.bounds else own)
        self._next.write_batch(..., obs, info)
        self._obs.bytes[...] = self._next.bytes
        for column, part, values in zip(self._outcome, OUTCOME, outcome, strict=True):
            column[:] = part.read(values)
        np.logical_or(self._outcome[1], self._outcome[2], out=self._ended)
        self.reports, rows = {}, self._ended.nonzero()[0]
        for row in rows.tolist():
            self._note_end(row, info)
        if rows.size and not self._same_step:
            self._obs.write_batch(rows, *self._reset_rows(rows))

    def _note_end(self, row: int, info: Mapping[str, Any]) -> None:
        last = row_of(info.get("final_info", {}) if self._same_step else info, row)
        if self._same_step:
            if "final_obs" not in info:
                raise InputError("In same-step mode, an episode's end must give info['final_obs'].")
            self._next.write(0, [row], [row_of(info["final_obs"], row)], [last])
        self.reports[row] = numbers(last)
        if score := reported_score(last):
            self.frame["scored"] = True
            self.frame["episode_return"][row], self.frame["episode_length"][row] = score

    def _reset_all(self, seeds: list[int]) -> tuple[Any, Any]:
        vector = self.envs[0]
        return vector.reset(seed=seeds if isinstance(vector.unwrapped, _OF_SINGLES) else seeds[0])

    def _reset_rows(self, rows: np.ndarray) -> tuple[Any, Any]:
        """The first observations and the info of new episodes, for those rows only."""
        return row_of(self.envs[0].reset(options={"reset_mask": self._ended.copy()}), rows)


class Single:
    """A vector environment of size one, as a plain environment."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector, self.close, self.render = vector, vector.close, vector.render
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata, self.render_mode = vector.metadata, vector.render_mode

    def reset(self, seed: int | None = None) -> tuple[Any, Any]:
        return row_of(self.vector.reset(seed=seed), 0)

    def step(self, action: object) -> tuple[Any, ...]:
        return row_of(self.vector.step(np.asarray(action, self.action_space.dtype)[None]), 0)
