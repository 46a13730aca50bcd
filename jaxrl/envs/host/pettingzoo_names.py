"""PettingZoo's environments, by registry id or by module."""

import contextlib
import re
from collections.abc import Callable
from functools import partial

from jaxrl.core.errors import InputError, JaxrlError, nearest
from jaxrl.envs.host.modules import import_named


def find_pettingzoo(name: str) -> Callable[..., object]:
    """What makes `name`: a registry id, "package:ID" for one that it registers, or a module."""
    import pettingzoo

    package, _, name = name.rpartition(":")
    is_id = package or "/" in name or re.search(r"-v\d+$", name)
    # On Python 3.15 pip falls back to PettingZoo 1.24, which has no registry and breaks mpe2.
    has_registry = hasattr(pettingzoo, "make")
    if not has_registry and (is_id or name.startswith("mpe2.")):
        raise JaxrlError(
            f"{name} needs PettingZoo 1.28, which has no release for Python 3.15: install jaxrl "
            "on Python 3.14."
        )
    if package:
        import_named(package)
    if is_id:
        return _from_registry(name)
    own = re.fullmatch(r"pettingzoo\.(\w+)\.(\w+_v\d+)", name)
    if own and has_registry:  # which has deprecated these modules
        return _from_registry(f"{own[1]}/{own[2]}")
    module = import_named(name)
    if hasattr(module, "parallel_env"):
        return module.parallel_env
    if hasattr(module, "env"):
        return module.env
    raise InputError(
        f"{name} has no parallel_env or env. Name one as in pettingzoo:mpe/simple_spread-v4."
    )


def _from_registry(name: str) -> Callable[..., object]:
    import mpe2  # noqa: F401  (it registers the mpe/ ids)
    import pettingzoo
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    for kind in "parallel", "aec":
        with contextlib.suppress(PettingZooRegistryError):
            # The spec, unlike the id, also serves a worker in which it was never registered.
            return partial(pettingzoo.make, kind, pettingzoo.spec(kind, name))
    known = pettingzoo.parallel_registry | pettingzoo.aec_registry
    raise InputError(f"Unknown PettingZoo environment {name!r}. {nearest(name, known)}")
