"""What flags or a file ask for, by names and plain values, and the arguments that this makes."""

import dataclasses
import os
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax

from jaxrl.agents.registry import AGENTS
from jaxrl.core.checks import as_count
from jaxrl.core.config import settings_of
from jaxrl.core.errors import InputError, check_choice
from jaxrl.core.importing import import_callable
from jaxrl.core.protocols import Env
from jaxrl.envs.registry import in_suite, make, overridden
from jaxrl.experiments.fit import load_run
from jaxrl.experiments.job import passed_again, rebuild_env
from jaxrl.experiments.tuned import Tuned, tuned
from jaxrl.storage import run_folder
from jaxrl.storage.config_file import CONFIG, read_config
from jaxrl.storage.description import rebuild
from jaxrl.storage.files import Document, as_path
from jaxrl.storage.policies import load_policy
from jaxrl.training.search import Interval, sample_settings
from jaxrl.training.warm_start import Start

OF_RUN = {"shards", "tensorboard", "episodes"}
OF_SWEEP = {"seeds", "grid", "settings", "search", "trials", "max_parallel", "rescore", "metric"}
ARGUMENTS = {
    *("steps", "seed", "out", "tuned", "wide", "checkpoint_every", "start"),
    *("eval_every", "eval_episodes", "eval_env", "eval_env_options", *OF_RUN, *OF_SWEEP),
}
TRIALS, FRESH_SEEDS = 32, 8


class SavedEnv(NamedTuple):
    """An environment as the config.json in `folder` describes it."""

    folder: Path
    description: Document


@dataclasses.dataclass(frozen=True)
class Choices:
    """Only what was asked for. The rest is tuned, or a default.

    Attributes:
        settings: The agent's, with dotted names for one that it holds.
        arguments: By the names in `ARGUMENTS`.
    """

    agent: type
    settings: dict[str, Any]
    env: str | SavedEnv | None
    env_options: dict[str, Any]
    arguments: dict[str, Any]

    def __or__(self, later: Self) -> Self:
        """These, overridden by `later`. Another environment starts from its own defaults."""
        same = later.env in (None, self.env_name) or self._is_own_env(later.env)
        env = self.env if later.env in (None, self.env_name) else later.env
        kept = self.env_options
        if isinstance(self.env, SavedEnv) and self._is_own_env(later.env):
            kept = {x: rebuild(y) for x, y in self.env.description.items() if x != "class"}
        arguments = self.arguments | later.arguments
        for name in self.arguments.keys() & later.arguments.keys() & {"grid", "search"}:
            arguments[name] = self.arguments[name] | later.arguments[name]
        if "eval_env_options" in self.arguments:
            earlier = {} if "eval_env" in later.arguments else self.arguments["eval_env_options"]
            changes = later.arguments.get("eval_env_options", {})
            arguments["eval_env_options"] = overridden(earlier, changes)
        options = overridden(kept if same else {}, later.env_options)
        sizes = (
            dataclasses.replace(later, env=None).tuned.settings
            if later.arguments.get("wide")
            else {}
        )
        settings = {name: x for name, x in self.settings.items() if name not in sizes}
        return type(self)(later.agent, settings | later.settings, env, options, arguments)

    def _is_own_env(self, name: object) -> bool:
        """Whether `name` is that of the user's class which config.json describes."""
        saved = self.env.description.get("class") if isinstance(self.env, SavedEnv) else None
        return saved == f"custom:{str(name).rpartition(':')[2]}"

    @property
    def env_name(self) -> str:
        """The environment's name, or "" if there is none."""
        return (
            self.env.description.get("name", "")
            if isinstance(self.env, SavedEnv)
            else self.env or ""
        )

    @property
    def agent_name(self) -> str:
        """As the command line takes it."""
        own = f"{self.agent.__module__}:{self.agent.__qualname__}"
        return next((name for name, kind in AGENTS.items() if kind is self.agent), own)

    @property
    def tuned(self) -> Tuned:
        """The presets that apply, before any choice."""
        wanted, wide = self.arguments.get("tuned", True), self.arguments.get("wide", False)
        check_choice("tuned", wanted, (True, False))
        if self.agent_name in AGENTS:
            return tuned(self.agent_name, self.env_name if wanted else None, wide=wide)
        if wide:
            raise InputError(
                f"--wide has no sizes for {self.agent_name}. Give them by their own flags."
            )
        return Tuned()

    def for_fit(self) -> dict[str, Any]:
        """The arguments of `fit`, or of `fit_sweep` if any of `OF_SWEEP` was chosen."""
        if self.env is None:
            raise InputError('An environment is needed: --env NAME, or env = "NAME" in a config.')
        preset, given = self.tuned, dict(self.arguments)
        held = {name: x for name, x in self.settings.items() if "." in name}
        own = {name: x for name, x in self.settings.items() if name not in held}
        agent = self.agent(**preset.settings | own)
        options, seed = overridden(preset.env_options, self.env_options), given.pop("seed", 0)
        made: dict[str, Any] = {"agent": agent.replace(**held) if held else agent}
        made |= {"env": _env("env", self.env, options), "key": rebuild(seed), "steps": preset.steps}
        if given.keys() & {"eval_env", "eval_env_options"}:
            other, changes = given.pop("eval_env", None), given.pop("eval_env_options", {})
            made["eval_env"] = _env(
                "eval_env", other or self.env, overridden({} if other else options, changes)
            )
        if isinstance(given.get("start"), (str, os.PathLike)):
            made["start"] = _start(as_path("start", given.pop("start")), self.agent, made["env"])
        if "search" in given:
            made |= _search(self.agent, given, seed if isinstance(seed, int) else 0)
        elif "trials" in given:
            raise InputError("trials would do nothing without a search. Leave it out.")
        if given.get("shards", "auto") != "auto":
            made["mesh"] = as_count("--shards", given["shards"])
        unused = "tuned", "wide", "shards", "episodes", "search", "trials"
        return made | {name: x for name, x in given.items() if name not in unused}


def agent_class(name: object) -> type:
    """A built-in agent's class by its name, or a user's own by "my_module:MyAgent"."""
    if isinstance(name, type):
        return name
    if ":" not in str(name):
        check_choice("agent", str(name).lower(), AGENTS)
        return AGENTS[str(name).lower()]
    _search_current_folder()
    if not isinstance(found := import_callable(str(name)), type):
        raise InputError(f"{name} must be an agent's class; got {found!r}.")
    return found


def make_env(name: str, options: dict[str, object]) -> Env:
    """`make`, which may find a module that `name` asks for in the current folder."""
    if isinstance(name, str) and ":" in name and not in_suite(name):
        _search_current_folder()
    return make(name, **options)


def _search_current_folder() -> None:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # last, so that it hides no installed package


def _env(argument: str, env: str | SavedEnv, options: dict[str, object]) -> Env:
    if not isinstance(env, SavedEnv):
        return make_env(env, options)
    with passed_again(argument):
        return rebuild_env(*env, **options)


def _start(folder: Path, kind: type, env: Env) -> Start:
    """A run's folder gives the whole run, and a policy's the policy."""
    if (folder / CONFIG).exists():
        own = "class" in read_config(folder, "run").get("env", {})
        agent = None if kind in AGENTS.values() else kind
        return load_run(folder, agent=agent, env=env if own else None)
    if folder.name == run_folder.START:
        return run_folder.read_start(folder.parent, {"start": True}) or {}
    return load_policy(folder)


def _search(kind: type, given: dict[str, Any], seed: int) -> dict[str, Any]:
    """The settings to try, and how many fresh seeds the best one then gets."""
    if "settings" in given:
        raise InputError("A sweep takes a search or a list of settings, and got both.")
    fields = settings_of(kind) if dataclasses.is_dataclass(kind) else {}  # type: ignore[arg-type]
    space = {}
    for name, x in given["search"].items():
        whole = name in fields and fields[name][0].type is int
        space[name] = _interval(name, x, whole) if isinstance(x, str) else x
    fresh = max(FRESH_SEEDS, jax.device_count())
    made = {"settings": sample_settings(space, given.get("trials", TRIALS), seed), "rescore": fresh}
    # A CPU gains nothing from larger batches, and the fresh seeds can then use the same program.
    return made | ({"max_parallel": fresh} if jax.default_backend() == "cpu" else {})


def _interval(name: str, text: str, whole: bool) -> Interval:
    try:
        log, low, high = re.fullmatch(r"\s*(log:)?([^:]+):([^:]+)", text).groups()  # type: ignore[union-attr]
        ends = float(low), float(high)
    except (AttributeError, ValueError):
        raise InputError(
            f"The search of {name} must be LOW:HIGH, log:LOW:HIGH or a list; got {text!r}."
        ) from None
    return Interval(*ends, log=bool(log), whole=whole)
