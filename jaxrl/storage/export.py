"""A policy as a `jax.export` program, which runs without jaxrl."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.errors import InputError, check_choice
from jaxrl.core.records import Obs
from jaxrl.core.types import PathLike
from jaxrl.models.encoding import example
from jaxrl.models.policy import Policy
from jaxrl.storage.files import as_path, write_file
from jaxrl.storage.policies import check_policy

PLATFORMS = ("cpu", "cuda", "tpu")


def export_policy(
    path: PathLike, policy: Policy, *, greedy: bool = True, masked: bool = False
) -> jax.export.Exported:
    """Write `policy` to a file, for `jax.export.deserialize(bytes).call(obs)` on any batch size.

    A policy with memory is called with `memory=` and `reset=` too, and returns `memory, action`.

    Args:
        greedy: If False, the program samples its actions, and takes `key=`, one for each row.
        masked: Whether the program takes `mask=`, which is True for each allowed action.

    Returns:
        The program that was written.
    """
    file = as_path("path", path)
    check_policy(policy)
    check_choice("greedy", greedy, (True, False))
    check_choice("masked", masked, (True, False))
    if file.exists() and not _is_export(file):
        raise InputError(f"{file} exists and is not an exported policy. Choose another path.")
    spec, memory = policy.spec, policy.initial_memory()
    extras: dict[str, Any] = {} if greedy else {"key": jax.random.key(0)}
    if masked:
        extras["mask"] = jnp.ones((*spec.team_shape, spec.action_size), bool)
    if memory is not None:
        extras |= {"memory": memory, "reset": jnp.bool_(False)}

    def act(obs: Obs, **given: Any) -> Any:
        if memory is None:
            return policy.act(obs, **given)
        return policy.step(given.pop("memory"), obs, **given)

    # Under vmap a torso sees concrete shapes, so it need not cope with a symbolic one.
    batch = jax.export.symbolic_shape("batch")
    obs, extras = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((*batch, *x.shape), x.dtype),
        (example(spec.observation, spec.team_shape), extras),
    )
    exported = jax.export.export(jax.jit(jax.vmap(act)), platforms=PLATFORMS)(obs, **extras)
    write_file(file, bytes(exported.serialize()))
    return exported


def _is_export(file: Path) -> bool:
    try:
        return jax.export.deserialize(bytearray(file.read_bytes())).platforms == PLATFORMS
    except Exception:  # arbitrary bytes fail in arbitrary ways
        return False
