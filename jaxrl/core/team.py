"""PettingZoo's `{agent: value}` dicts as arrays with an agent axis, and back."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.core.codec import Member, Part
from jaxrl.core.errors import InputError, nearest
from jaxrl.core.records import Observation
from jaxrl.core.spaces import ArraySpace, Box, Dict, Space, map_space
from jaxrl.core.spec import EnvSpec, flat_size
from jaxrl.core.types import Array


def is_team_dict(spec: EnvSpec, obs: Any) -> bool:
    """Whether `obs` is `{agent: observation}`, and not a Dict space's arrays for the whole team."""
    if not (spec.agents and isinstance(obs, Mapping)):
        return False
    entries = spec.observation.spaces if isinstance(spec.observation, Dict) else {}
    return not (entries.keys() - set(spec.agents)) & obs.keys()


def split_mask(spec: EnvSpec, obs: Any) -> tuple[Any, Any]:
    """A single agent's observation without an "action_mask" entry, and that entry or None."""
    return members(spec)[0].split(obs)


def pack(
    spec: EnvSpec, observations: Mapping[Any, Any], masks: Mapping[Any, Any] | None = None
) -> Observation:
    """One step's observations as a team's. Absent agents get zeros, and may take any action."""
    if masks is not None and not isinstance(masks, Mapping):
        raise InputError(f"mask must be {{agent: mask}}, as obs is; got {type(masks).__name__}.")
    masks = {_index(spec, name): mask for name, mask in (masks or {}).items()}
    team, shape = members(spec), spec.team_shape
    arrays = [np.zeros(shape + part.shape, part.dtype) for part in parts(spec.observation)]
    alive, allowed, masked = np.zeros(shape, bool), np.ones((*shape, spec.action_size), bool), False
    for name, obs in observations.items():
        index = _index(spec, name)
        value, mask = team[index].split(obs)
        team[index].write(arrays, [index], [value])
        alive[index] = True
        if (mask := mask if masks.get(index) is None else masks[index]) is not None:
            team[index].write_mask(allowed[index], mask)
            masked = True
    return Observation(nest(spec.observation, arrays), allowed if masked else None, alive=alive)


def to_host(spec: EnvSpec, action: jax.Array) -> np.ndarray | np.generic:
    """Actions with any batch axes in NumPy, as their declared space contains them."""
    actions, member = np.array(action), members(spec)[0]
    if spec.action.declared is None or spec.members:
        return actions[()]
    actions = actions.astype(member.action.dtype)
    return (actions if member.bounds is None else actions.clip(*member.bounds))[()]


def unpack(spec: EnvSpec, action: Array, names: Iterable[Any]) -> dict[Any, Any]:
    """The actions of the agents in `names`, without padding: Python integers or NumPy arrays."""
    action, team = np.asarray(action), members(spec)
    indices = {name: _index(spec, name) for name in names}
    return {name: team[i].actions(action[i : i + 1])[0] for name, i in indices.items()}


@functools.lru_cache(maxsize=64)
def members(spec: EnvSpec) -> tuple[Member, ...]:
    """How each agent's values fit into the team's arrays. A single agent is a team of one."""
    owners = [f"{name}'s" for name in spec.agents] or ["The"]
    spaces = spec.members or ((spec.observation, spec.action),) * len(owners)
    used = spec.action_used
    allowed = np.ones((len(owners), spec.action_size), bool) if used is None else used
    return tuple(
        Member(
            parts=parts(observation, f"{owner} observation"),
            flat=observation != spec.observation,
            action=_action_part(action, f"{owner} action"),
            padded=used is not None,
            mask_columns=None if spec.continuous else np.flatnonzero(row)[: flat_size(action)],
            bounds=_exact_bounds(action),
        )
        for owner, (observation, action), row in zip(owners, spaces, allowed, strict=True)
    )


def _action_part(space: ArraySpace, label: str) -> Part:
    (part,) = parts(space, label)
    return part if space.declared is None else dataclasses.replace(part, dtype=space.declared.dtype)


def _exact_bounds(space: ArraySpace) -> tuple[np.ndarray, np.ndarray] | None:
    if space.declared is None or not isinstance(space, Box):
        return None
    low, high = np.array([space.declared.low, space.declared.high], space.declared.dtype)
    return low.reshape(space.shape), high.reshape(space.shape)


def parts(space: Space, label: str = "") -> tuple[Part, ...]:
    """The arrays of `space`, in the order of its leaves and in the dtypes of a rollout."""

    def part(path: Any, array: ArraySpace) -> Part:
        keys = tuple(key.key if hasattr(key, "key") else key.idx for key in path)
        name = label + jax.tree_util.keystr(path)
        if isinstance(array, Box):
            dtype = array.dtype if array.dtype.itemsize == 1 else np.float32
            return Part(name, array.shape, dtype, keys)
        return Part(name, array.shape, np.int32, keys, array.sizes, array.start)

    return tuple(part(*leaf) for leaf in jax.tree.leaves_with_path(map_space(lambda x: x, space)))


def nest(space: Space, arrays: Sequence[Any]) -> Any:
    """An element of `space`, from an array for each of its `parts`."""
    remaining = iter(arrays)
    return map_space(lambda _: next(remaining), space)


def _index(spec: EnvSpec, name: object) -> int:
    if str(name) not in spec.agents:
        raise InputError(f"There is no agent {name!r}. {nearest(str(name), spec.agents)}")
    return spec.agents.index(str(name))
