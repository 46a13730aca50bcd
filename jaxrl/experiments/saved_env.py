"""The environment of something saved."""

from jaxrl.core.errors import InputError
from jaxrl.core.protocols import Env
from jaxrl.core.types import PathLike
from jaxrl.experiments.job import rebuild_env
from jaxrl.storage.config_file import CONFIG, read_config, require
from jaxrl.storage.description import CustomCodeError
from jaxrl.storage.files import as_path
from jaxrl.storage.policies import POLICIES, POLICY


def load_env(path: PathLike, /, **changes: object) -> Env:
    """The environment of the run or sweep in `path`, or of a policy in one, given `changes`.

    Args:
        path: The folder.
        changes: Options of `make` that replace the saved ones.

    Returns:
        A new environment.
    """
    folder = as_path("path", path)
    depth = 1 if folder.name == POLICY else 2 if folder.parent.name == POLICIES else 0
    depth = 0 if (folder / CONFIG).exists() else depth
    run = (folder, *folder.parents)[depth]
    if not (run / CONFIG).exists():
        raise InputError(f"{folder} is in no run folder, so its environment is unknown. Name one.")
    config = read_config(run, "run", "sweep")
    require(run, config, "env")
    try:
        return rebuild_env(run, config["env"], **changes)
    except CustomCodeError as needed:
        raise InputError(
            f"The environment of {folder} has code of your own ({needed}), which is never stored. "
            "Name another, or build it in Python."
        ) from None
