"""The environment of something saved."""

from typing import Any

from jaxrl.core.errors import InputError
from jaxrl.experiments.job import rebuild_env
from jaxrl.storage.description import CustomCodeError
from jaxrl.storage.files import as_path, read_document
from jaxrl.storage.history import CONFIG
from jaxrl.storage.policies import POLICIES, POLICY


def load_env(path: Any, /, **changes: Any) -> Any:
    """The environment of the run or sweep in `path`, or of a policy in one, given `changes`."""
    folder = as_path("path", path)
    depth = 1 if folder.name == POLICY else 2 if folder.parent.name == POLICIES else 0
    depth = 0 if (folder / CONFIG).exists() else depth
    config = (folder, *folder.parents)[depth] / CONFIG
    if not config.exists():
        raise InputError(f"{folder} is in no run folder, so its environment is unknown. Name one.")
    try:
        return rebuild_env(read_document(config, "run", "sweep")["env"], **changes)
    except CustomCodeError as needed:
        raise InputError(
            f"The environment of {folder} has code of your own ({needed}), which is never stored. "
            "Name another, or build it in Python."
        ) from None
