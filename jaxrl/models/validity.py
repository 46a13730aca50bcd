"""What must hold of a policy and of an environment's values for an action to mean anything."""

import math
from collections.abc import Iterator
from types import EllipsisType

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.checks import is_traced
from jaxrl.core.errors import InputError
from jaxrl.core.records import as_observation
from jaxrl.core.spaces import ArraySpace, Box, map_space
from jaxrl.core.spec import EnvSpec


def check_weights(policy: object) -> None:
    """Refuse a policy whose concrete weights are NaN or infinite."""
    for path, x, may_be_infinite in _weights(policy):
        if not is_traced(x):
            x = np.asarray(x)
            if (bad := np.isnan(x) if may_be_infinite else ~np.isfinite(x)).any():
                raise InputError(
                    f"policy must have finite weights; got {float(x[bad][0])} in policy{path}. "
                    "Did its run diverge?"
                )


def has_bad_weights(policy: object) -> jax.Array:
    """Whether `check_weights` would refuse `policy`, for use under a trace."""
    bad = [
        (jnp.isnan(x) if may_be_infinite else ~jnp.isfinite(x)).any()
        for _, x, may_be_infinite in _weights(policy)
    ]
    return jnp.array(bad, bool).any()


def _weights(policy: object) -> Iterator[tuple[str, jax.Array | np.ndarray, bool]]:
    """Each array of floats, its path, and whether it could be a bound, a mask or log(0)."""
    for keys, x in jax.tree.leaves_with_path(policy):
        if isinstance(x, (jax.Array, np.ndarray)) and jnp.issubdtype(x.dtype, jnp.floating):
            path = jax.tree_util.keystr(keys)
            yield path, x, not (".params" in path or ".statistics" in path)


def check_observations(
    spec: EnvSpec,
    obs: object,
    rows: np.ndarray | EllipsisType = ...,
    name: str = "The environment's observation",
) -> None:
    """Refuse a concrete observation with a bad value in any of `rows`."""
    for space, x, bad in _entries(spec, obs):
        if (bad := bad[rows]).any():
            expected = "finite" if isinstance(space, Box) else f"in {space}"
            raise InputError(f"{name} must be {expected}; got {x[rows][bad][0]}.")


def has_bad_observation(spec: EnvSpec, obs: object, kept_axes: int = 1) -> jax.Array:
    """Where on its first axes `check_observations` would refuse `obs`, for use under a trace."""
    rows = [bad.any(tuple(range(kept_axes, bad.ndim))) for _, _, bad in _entries(spec, obs)]
    return jnp.stack(rows).any(0)


def _entries(
    spec: EnvSpec, obs: object
) -> list[tuple[ArraySpace, jax.Array | np.ndarray, jax.Array | np.ndarray]]:
    """For each array of `obs`: its space, its values, and which are bad. NumPy stays NumPy."""
    found, seen = [], as_observation(obs)

    def examine(space: ArraySpace, x: jax.Array | np.ndarray) -> None:
        if isinstance(space, Box):
            bad = ~(abs(x) < math.inf)
        else:
            low = np.broadcast_to(space.start, (1,) * (x.ndim - len(space.shape)) + space.shape)
            bad = (x < low) | (x >= low + np.reshape(space.sizes, low.shape)) | (x % 1 != 0)
        if seen.alive is not None:  # an absent agent's observation is blank
            bad &= seen.alive.reshape(seen.alive.shape + (1,) * len(space.shape))
        found.append((space, x, bad))

    map_space(examine, spec.observation, seen.value)
    return found


def check_rewards(rewards: np.ndarray) -> None:
    """Refuse concrete rewards, or sums of them, that are NaN or infinite."""
    if (bad := ~np.isfinite(rewards)).any():
        raise InputError(f"The environment's reward must be finite; got {rewards[bad][0]}.")
