"""EnvPool's environments, which its own threads step."""

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from jaxrl.core.errors import InputError, nearest
from jaxrl.envs.extras import import_extra
from jaxrl.envs.host.env import HostEnv, vector_env
from jaxrl.envs.host.vector import VectorBatch

_BOOKKEEPING = ("env_id", "players", "elapsed_step")
_OURS = ("num_envs", "batch_size", "seed", "env_seed")


def make_envpool(name: str, /, **options: object) -> HostEnv:
    """EnvPool's `name`. `options` are those of `envpool.make`."""
    envpool = import_extra("envpool", "envpool")
    if name not in (known := envpool.list_all_envs()):
        raise InputError(f"Unknown EnvPool environment {name!r}. {nearest(name, known)}")
    for option in options.keys() & _OURS:
        raise InputError(f"{option} is no option here: the agent's num_envs and the key set it.")
    make = partial(envpool.make_gymnasium, name, **options)
    with contextlib.closing(make(num_envs=1)) as pool:
        if pool.config["max_num_players"] > 1:
            raise InputError(f"{name} has several players, and EnvPool is adapted for one.")
        limit = pool.config["max_episode_steps"]
        return vector_env(pool, make, PoolBatch, limit if limit < 2**31 - 1 else None)


class PoolBatch(VectorBatch):
    """A pool is seeded as it is made, and would spend a step on each reset."""

    _same_step = False

    def _open(self, make: Callable[..., Any], count: int) -> None:
        self._make, self.envs = partial(make, num_envs=count), []
        self.close = self._close

    def _close(self) -> None:
        if self.envs:
            self.envs.pop().close()

    def _reset_all(self, seeds: list[int]) -> tuple[Any, Any]:
        self.close()
        self.envs.append(self._make(seed=seeds))
        return self.envs[0].reset()

    def _reset_rows(self, rows: np.ndarray) -> tuple[Any, Any]:
        return self.envs[0].reset(rows.astype(np.int32))

    def _note_end(self, row: int, info: Mapping[str, Any]) -> None:
        super()._note_end(row, {name: x for name, x in info.items() if name not in _BOOKKEEPING})
