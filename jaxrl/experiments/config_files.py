"""Reading what to train from a run's config.json, or from a file that a person wrote."""

import dataclasses
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.core.config import settings_of
from jaxrl.core.errors import InputError, nearest
from jaxrl.experiments.choices import ARGUMENTS, Choices, SavedEnv, agent_class
from jaxrl.experiments.job import code_of, passed_again
from jaxrl.storage import migration, run_folder
from jaxrl.storage.config_file import CONFIG, checked_config, require, using
from jaxrl.storage.description import rebuild
from jaxrl.storage.files import Document, as_path, read_document

# The entries of config.json that say how a run went, and not what it was to do.
_RECORDS = (
    *("kind", "format", "versions", "agents", "divergence", "began_in_format"),
    *("axes", "axis_order", "finished", "diverged", "seconds", "winner"),
)
_TABLES = ("agent", "env", "env_options")


def load_config(path: object, **changes: object) -> dict[str, Any]:
    """The arguments of `fit`, or for a sweep of `fit_sweep`, that a file asks for.

    Args:
        path: A run's or a sweep's config.json or its folder; or a TOML or JSON file, whose keys are
            the command line's flags.
        changes: Keys that take the place of the file's, such as `seed=1` or `lam=0.9`.

    Returns:
        A dict, as for `jaxrl.fit(**jaxrl.load_config(path), out="runs/b")`.
    """
    saved = read_choices(path, changes.pop("agent", None))
    return (saved | _written(changes, saved.agent, "load_config", Path.cwd())).for_fit()


def read_choices(path: object, agent: Any = None) -> Choices:
    """What the file at `path` asks for. `agent`, a name or a class, takes the place of its own."""
    file = as_path("config", path)
    file = file / CONFIG if file.is_dir() else file
    entries, kind = _parsed(file), None if agent is None else agent_class(agent)
    if "kind" in entries and "format" in entries:
        return _saved(file, kind)
    return _written(entries, kind, str(file), file.parent)


def _parsed(file: Path) -> Document:
    try:
        data = file.read_bytes()
        text = data.decode(json.detect_encoding(data))  # UTF-8 or 16, with or without its mark
        return json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except OSError as error:
        raise InputError(f"The config {file} cannot be read: {error.strerror}.") from None
    except UnicodeError as error:
        raise InputError(f"The config {file} must be saved as UTF-8: {error}.") from None
    except ValueError as error:
        raise InputError(
            f'The config {file} must be JSON, or TOML such as env = "CartPole-v1": {error}.'
        ) from None


def _saved(file: Path, kind: type | None) -> Choices:
    """Like opening its folder, this runs no code that the file names."""
    folder = file.parent
    config = checked_config(folder, read_document(file, "run", "sweep"))
    require(folder, config, "agent", "env", "key", "steps")
    known = [*_RECORDS, *ARGUMENTS, "agent", "env", "key"]
    for name in config.keys() - known:
        raise InputError(f"{file} has no entry {name!r}. {nearest(name, known)}")
    if config["kind"] == "sweep" and "grid" not in config:
        raise InputError(f"{file} is of a sweep from jaxrl 0.1, which did not store its grid.")
    with passed_again("agent"), using(folder, "agent"):
        described = config["agent"]
        described = migration.old_description(described) if config["format"] == 1 else described
        agent = rebuild(described, *code_of(kind))
    if kind not in (None, type(agent)):
        raise InputError(f"{file} is for {type(agent).__name__}; got the agent {kind.__name__}.")
    fields = dataclasses.fields(agent) if dataclasses.is_dataclass(agent) else ()
    settings = {field.name: getattr(agent, field.name) for field in fields if field.init}
    arguments = {"seed": config["key"], "tuned": False}
    for name in config.keys() & ARGUMENTS - {"start", "eval_env"}:
        with passed_again(name), using(folder, name):
            if config[name] is not None:
                arguments[name] = rebuild(config[name])
    if config.get("start"):
        arguments["start"] = folder / run_folder.START
    if config.get("eval_env"):
        arguments["eval_env"] = SavedEnv(folder, config["eval_env"])
    if "axes" in config:
        arguments["seeds"] = len(config["axes"]["seed"])
    return Choices(type(agent), settings, SavedEnv(folder, config["env"]), {}, arguments)


def _written(given: Mapping[str, Any], kind: type | None, source: str, folder: Path) -> Choices:
    """Keys as the flags name them. [agent] and [env] may be tables, each with its `name`."""
    entries = _normal(given, source)
    agent, env = (entries.pop(part, {}) for part in ("agent", "env"))
    agent, env = ({"name": x} if not isinstance(x, dict) else dict(x) for x in (agent, env))
    name = agent.pop("name", None) or agent.pop("class", None)
    if kind is None and name is None:
        raise InputError(f'{source} must name an agent, as in agent = "ppo", or the command must.')
    kind = kind or agent_class(name)
    env_name, options = env.pop("name", None), dict[str, Any]()
    for table in env.pop("options", {}), entries.pop("env_options", {}), env:
        options |= _table("env_options", table, source)
    fields = settings_of(kind) if dataclasses.is_dataclass(kind) else {}  # type: ignore[arg-type]

    def value(setting: str, x: Any) -> Any:
        """TOML has no null, so "none" stands for it, unless that is a choice's own name."""
        if isinstance(x, list):
            return [value(setting, item) for item in x]
        own = fields[setting][0].metadata.get("choices", ()) if setting in fields else ()
        return None if isinstance(x, str) and x.lower() == "none" and x not in own else x

    def named(table: object, title: str) -> dict[str, Any]:
        flat = _dotted(_table(title, table, source))
        return {setting: value(setting, x) for setting, x in flat.items()}

    arguments = {name: entries.pop(name) for name in entries.keys() & ARGUMENTS}
    settings = named(entries | agent, "agent")
    for setting in settings.keys() - fields.keys():
        hint = nearest(setting, [*fields, *ARGUMENTS, *_TABLES])
        raise InputError(f"{source} has the unknown key {setting!r}. {hint}")
    for title in arguments.keys() & {"grid", "search"}:
        arguments[title] = named(arguments[title], title)
    if isinstance(listed := arguments.get("settings"), list):
        arguments["settings"] = [named(setting, "settings") for setting in listed]
    if isinstance(arguments.get("start"), str):
        arguments["start"] = folder / Path(arguments["start"]).expanduser()
    return Choices(kind, settings, env_name, options, arguments)


def _normal(table: Mapping[str, Any], source: str) -> dict[str, Any]:
    """With an underscore for each hyphen in its keys."""
    normal = {name.replace("-", "_"): x for name, x in table.items()}
    if len(normal) < len(table):
        twice = next(name for name in normal if name in table and name.replace("_", "-") in table)
        raise InputError(f"{source} gives {twice!r} twice, with hyphens and with underscores.")
    return normal


def _table(title: str, table: object, source: str) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise InputError(
            f"{title!r} in {source} must be a table of names and values; got {table!r}."
        )
    return _normal(table, source)


def _dotted(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads `ppo.lam` as a table within a table."""
    flat: dict[str, Any] = {}
    for name, x in table.items():
        name = prefix + name.replace("-", "_")
        flat |= _dotted(x, f"{name}.") if isinstance(x, dict) else {name: x}
    return flat
