"""What a run is to do, and its form in config.json."""

import contextlib
import dataclasses
import importlib.metadata
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import jax
import numpy as np

import jaxrl
from jaxrl.core.checks import as_count, as_key, check_range, is_traced
from jaxrl.core.config import Config
from jaxrl.core.errors import InputError, check_choice
from jaxrl.core.protocols import AgentLike, Env
from jaxrl.core.types import Seed
from jaxrl.envs.registry import in_suite, make, overridden
from jaxrl.experiments.imports import only_installed
from jaxrl.storage import migration, tensorboard
from jaxrl.storage.config_file import require, using
from jaxrl.storage.description import (
    CustomCodeError,
    Json,
    describe,
    describe_env,
    differences,
    rebuild,
)
from jaxrl.storage.files import FORMAT, Document
from jaxrl.training.driver import Driver
from jaxrl.training.evaluator import Evaluator
from jaxrl.training.plan import plan
from jaxrl.training.sharding import MeshLike, as_mesh
from jaxrl.training.state import TrainState
from jaxrl.training.warm_start import Carried, Start, carried


@dataclasses.dataclass(frozen=True)
class Job:
    """A run that has passed every check that needs no compiling.

    Attributes:
        template: The shapes of its state, and their shardings on a mesh.
        config: What config.json says of it.
        carried: What it takes over from an earlier run, if it is to start.
    """

    driver: Driver
    key: jax.Array
    iterations: int
    template: TrainState
    config: Document
    carried: Carried | None = None

    @classmethod
    def checked(
        cls,
        agent: AgentLike,
        env: Env,
        key: Seed,
        steps: int,
        mesh: MeshLike,
        every: float | None,
        events: bool,
        evaluator: Evaluator | None = None,
        start: Start | None = None,
        began_in_format: int = FORMAT,
    ) -> Self:
        """The job of `fit`'s arguments; `every` is checkpoint_every, and `events` tensorboard."""
        key = as_key(key)
        if is_traced((agent, env, key)):
            raise InputError("fit has side effects, so it cannot be traced. Use jaxrl.train.")
        planned, traced_env, iterations = plan(agent, env, steps, mesh)
        check_choice("tensorboard", events, (True, False))
        if events:
            tensorboard.check_installed()
        driver = Driver(planned, traced_env, mesh, evaluator)
        template = jax.eval_shape(lambda key: driver.start(key, iterations), key)
        if began_in_format == 1:
            template = jax.eval_shape(migration.old_state, template)
        config = describe_work(agent, env, key, steps, evaluator, start) | {
            "shards": 1 if driver.mesh is None else driver.mesh.size,
            "checkpoint_every": describe_interval(every),
            "tensorboard": bool(events),
            "divergence": None,
            "began_in_format": began_in_format,
        }
        arrays = carried(planned, traced_env.spec, start)
        return cls(driver, key, iterations, driver.placed(template), config, arrays)

    @classmethod
    def stored(
        cls,
        folder: Path,
        config: Document,
        agent: AgentLike | type | None,
        env: Env | None,
        mesh: MeshLike = None,
        eval_env: Env | None = None,
    ) -> Self:
        """The job that `config` describes. The other arguments supply code, and must match it."""
        require(folder, config, "checkpoint_every", "tensorboard")
        agent, env, key = recover_work(folder, config, agent, env)
        with using(folder, "checkpoint_every"):
            every = rebuild(config["checkpoint_every"])
        events, began = config["tensorboard"], migration.first_format(config)
        evaluator = recover_evaluator(folder, config, env, eval_env)
        job = cls.checked(
            agent, env, key, config["steps"], mesh, every, events, evaluator, None, began
        )
        return dataclasses.replace(job, config=job.config | {"start": config.get("start", False)})

    def start(self) -> TrainState:
        """The state before its first iteration."""
        state = self.driver.start(self.key, self.iterations, self.carried)
        if self.config.get("began_in_format") == 1:
            state = self.driver.resume(migration.old_state(state))
        return state

    @property
    def batch(self) -> int:
        """The steps in an iteration."""
        return self.driver.agent.num_envs * self.driver.agent.rollout_steps


def describe_interval(every: float | None) -> Json:
    """`checkpoint_every`, checked, for config.json."""
    if every is not None:
        if isinstance(every, bool) or not isinstance(every, (int, float, np.number)):
            raise InputError(f"checkpoint_every must be a number of seconds; got {every!r}.")
        check_range("checkpoint_every", every, 0, np.inf)
    return describe(every)


def describe_work(
    agent: AgentLike,
    env: Env,
    key: jax.Array,
    steps: int,
    evaluator: Evaluator | None,
    start: Start | None,
) -> Document:
    """The part of config.json that runs and sweeps share."""
    versions = {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax")}
    return {
        "versions": {"jaxrl": jaxrl.__version__, **versions},
        "agent": describe(agent),
        "env": describe_env(env),
        "agents": list(env.spec.agents),
        "key": describe(key),
        "steps": as_count("steps", steps),
        "eval_every": evaluator and evaluator.every,
        "eval_episodes": evaluator and evaluator.episodes,
        "eval_env": evaluator and evaluator.env and describe_env(evaluator.env),
        "start": start is not None,
    }


def rebuild_env(folder: Path, description: Document, /, **changes: object) -> Env:
    """The environment that `folder` describes, with `changes` to its options."""
    if "class" in description:
        raise CustomCodeError(description["class"].removeprefix("custom:"))
    if ":" in (name := description["name"]) and not in_suite(name):
        raise CustomCodeError(name)  # a folder may not name a function to call
    with using(folder, "env"), only_installed(folder):
        return make(name, **overridden(rebuild(description["options"]), changes))


def recover_work(
    folder: Path, config: Document, agent: AgentLike | type | None, env: Env | None
) -> tuple[AgentLike, Env, jax.Array]:
    """What `describe_work` was given. `agent` and `env` supply code, and must match `config`."""
    require(folder, config, "agent", "env", "key", "steps")
    if env is None:
        with passed_again("env"):
            env = rebuild_env(folder, config["env"])
    else:
        check_same("env", config["env"], describe_env(env))
    saved, given = config["agent"], agent is not None
    if agent is None or isinstance(agent, type):
        with passed_again("agent"), using(folder, "agent"):
            agent = rebuild(saved, *code_of(agent))
    if migration.first_format(config) == 1:
        saved, agent = migration.old_description(saved), migration.old_agent(agent, env.spec)
    if given:
        check_same("agent", saved, describe(agent))
    with using(folder, "key"):
        return agent, env, as_key(rebuild(config["key"]))


def recover_evaluator(
    folder: Path, config: Document, env: Env, eval_env: Env | None
) -> Evaluator | None:
    """That of a run in `env`. `eval_env` supplies code, and must match `config`."""
    saved = config.get("eval_env")
    if eval_env is not None:
        check_same("eval_env", saved, describe_env(eval_env))
    elif saved is not None:
        with passed_again("eval_env"):
            eval_env = rebuild_env(folder, saved)
    with using(folder, "eval_every"):
        return Evaluator.of(env, config.get("eval_every"), eval_env, config.get("eval_episodes"))


def code_of(kind: type | None) -> list[object]:
    """A user's class, and the code among its defaults, those of agents that it holds included."""

    def within(config: object) -> list[object]:
        values = list(vars(config).values())
        held = [code for x in values if isinstance(x, Config) for code in within(x)]
        return [type(config), *filter(callable, values), *held]

    with contextlib.suppress(TypeError):  # a setting may have no default
        return within(kind()) if kind else []
    return [kind]


def same_shards(config: Document, mesh: MeshLike) -> MeshLike:
    """A mesh to go on with. Each shard has its own keys, so their number may not change."""
    shards = config.get("shards", 1)
    if mesh is None:
        return shards
    if (size := getattr(as_mesh(mesh), "size", 1)) != shards:
        raise InputError(f"The run has {shards} shards and keeps them, but mesh has {size}.")
    return mesh


@contextlib.contextmanager
def passed_again(name: str) -> Iterator[None]:
    """Ask for the argument `name` if its description turns out to name the user's own code."""
    try:
        yield
    except CustomCodeError as needed:
        raise InputError(
            f"The run's {name} has code of your own ({needed}), which is never stored. "
            f"Pass it again, as in jaxrl.resume(path, {name}=...) or jaxrl.load_run. The command "
            "line takes a class by its name, as in --agent my_module:MyAgent."
        ) from None


def check_same(name: str, saved: object, given: object) -> None:
    """Refuse an argument `name` whose description is not the saved one."""
    if changed := differences(saved, given, name):
        raise InputError(f"{name} must be the one that began the run, but {'; '.join(changed)}.")
