"""The environment of something saved."""

import itertools
from typing import Any

from jaxrl.core.errors import InputError
from jaxrl.core.protocols import Env
from jaxrl.core.types import PathLike
from jaxrl.experiments.job import rebuild_env
from jaxrl.experiments.sweeps import run_name
from jaxrl.storage.config_file import CONFIG, read_config, require
from jaxrl.storage.description import CustomCodeError, rebuild
from jaxrl.storage.files import Document, as_path
from jaxrl.storage.policies import BEST, POLICIES, POLICY
from jaxrl.training.grid import ENV, LISTED, settings


def _swept(config: Document, name: str) -> dict[str, Any]:
    """The environment's options that a sweep changed for its run called `name`."""
    if "grid" not in config:
        return {}
    labelled = itertools.product(*config["axes"].values())
    names = [run_name(dict(zip(config["axes"], labels, strict=True))) for labels in labelled]
    if name not in names:
        return {}
    axes = ({LISTED: config["settings"]} if config.get("settings") else {}) | config["grid"]
    setting = settings(axes | {"seed": []})[names.index(name) // len(config["axes"]["seed"])]
    return {x.removeprefix(ENV): rebuild(setting[x]) for x in setting if x.startswith(ENV)}


def load_env(path: PathLike, /, **changes: object) -> Env:
    """The environment of the run or sweep in `path`, or of a policy in one, given `changes`.

    Args:
        path: The folder.
        changes: Options of `make` that replace the saved ones.

    Returns:
        A new environment.
    """
    folder = as_path("path", path)
    depth = (
        1 if folder.name in (POLICY, BEST) else 2 if folder.parent.name in (POLICIES, BEST) else 0
    )
    depth = 0 if (folder / CONFIG).exists() else depth
    run = (folder, *folder.parents)[depth]
    if not (run / CONFIG).exists():
        raise InputError(f"{folder} is in no run folder, so its environment is unknown. Name one.")
    config = read_config(run, "run", "sweep")
    require(run, config, "env")
    try:
        return rebuild_env(run, config["env"], **(_swept(config, folder.name) | changes))
    except CustomCodeError as needed:
        raise InputError(
            f"The environment of {folder} has code of your own ({needed}), which is never stored. "
            "Name another, or build it in Python."
        ) from None
