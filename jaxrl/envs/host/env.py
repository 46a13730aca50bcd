"""Gymnasium's and PettingZoo's environments, described for `train` and `evaluate`."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import VectorEnv

from jaxrl.core import team
from jaxrl.core.checks import as_count
from jaxrl.core.codec import MASK, Member, without_mask
from jaxrl.core.errors import InputError, check_choice
from jaxrl.core.global_state import preserve_global_state
from jaxrl.core.records import Observation
from jaxrl.core.spaces import Box, Dict, Space, as_action_space, as_space
from jaxrl.core.spec import EnvSpec, flat_size
from jaxrl.envs.host.batch import Batch, GymnasiumBatch, Layout, PettingZooBatch, info_mask
from jaxrl.envs.host.turns import Turns
from jaxrl.envs.host.vector import Single, VectorBatch, restarts_alone
from jaxrl.envs.host.workers import Workers
from jaxrl.envs.host.wrappers import wrappers
from jaxrl.envs.simple_spread import observed_sets
from jaxrl.envs.time_limit import as_time_limit

_SPREAD = "mpe2.simple_spread.simple_spread"
_COOPERATIVE = {  # modules that define such environments
    f"mpe2.{name}.{name}"
    for name in ("simple_spread", "simple_speaker_listener", "simple_reference")
}


@jax.tree_util.register_static  # so that under `jit` it reaches our error, not JAX's
@dataclasses.dataclass(frozen=True, eq=False)
class HostEnv:
    """A recipe for parallel Python environments. It holds none, and no process.

    Attributes:
        make_one: Makes one raw environment; for a vector environment, it takes how many.
        batch: What steps those that it makes.
        workers: The processes that step the environments; 0 steps them in this one.
        name: With `options`, what `jaxrl.make` was given; None if it was not made by name.
    """

    spec: EnvSpec
    make_one: Callable[..., Any] = dataclasses.field(repr=False)
    layout: Layout = dataclasses.field(repr=False)
    batch: Callable[..., Batch] = dataclasses.field(repr=False)
    workers: int = 0
    name: str | None = None
    options: dict[str, Any] | None = None

    on_host = True

    def open(self, count: int, *, restart: bool = True) -> Batch | Workers:
        """`count` live environments, which the caller must close."""
        make = partial(self.batch, self.make_one, self.layout, restart=restart)
        return Workers(make, self.layout, count, self.workers) if self.workers else make(count)

    def observation(self, records: np.ndarray) -> Any:
        """Views of a frame's `obs` or `next_obs`, in the form that a device environment gives."""
        names = records.dtype.names or ()

        def element(space: Space, prefix: str) -> Any:
            return team.nest(space, [records[name] for name in names if name.startswith(prefix)])

        more: dict[str, Any] = {name: records[name] for name in ("mask", "alive") if name in names}
        if self.spec.state is not None:
            more["state"] = element(self.spec.state, "state")
        value = element(self.spec.observation, "value")
        return Observation(value, **more) if more else value


def from_gymnasium(make_one_env: Callable[..., Any], *, workers: int = 0) -> HostEnv:
    """Any Gymnasium environment, given a function that makes one environment.

    Args:
        workers: The processes that step the environments; 0 steps them in this one.
    """
    workers = as_count("workers", workers, 0)
    with _sample("make_one_env", make_one_env) as env:
        if hasattr(env, "possible_agents"):
            raise InputError("This is a PettingZoo environment: use from_pettingzoo.")
        if hasattr(env, "single_action_space"):
            raise InputError(
                "make_one_env must make one environment, not a vector: jaxrl batches them. "
                "For a vector, use from_gymnasium_vector."
            )
        _require(env, "Gymnasium", "observation_space", "action_space", "reset", "step")
        spaces = _spaces(env.observation_space, env.action_space)
        spec = EnvSpec(*spaces, time_limit=_max_episode_steps(env))
        obs, info = _reset(env)
        layout = _layout(spec, [env.action_space], [obs, info])
        return HostEnv(spec, make_one_env, layout, GymnasiumBatch, workers)


def from_gymnasium_vector(make_envs: Callable[..., VectorEnv]) -> HostEnv:
    """A Gymnasium vector environment in any autoreset mode.

    Args:
        make_envs: Makes one, given its number of environments.
    """
    with _sample("make_envs", make_envs, 1) as vector:
        _require(vector, "Gymnasium vector", "single_observation_space", "single_action_space")
        one = (
            vector.unwrapped.get_attr("spec")[0] if hasattr(vector.unwrapped, "get_attr") else None
        )
        limit = getattr(one or vector.spec, "max_episode_steps", None)
        env = vector_env(vector, make_envs, VectorBatch, limit)
        return env if restarts_alone(vector) else dataclasses.replace(env, batch=_singles)


def vector_env(
    sample: VectorEnv, make: Callable[..., Any], batch: type[VectorBatch], time_limit: int | None
) -> HostEnv:
    """The environment of which `sample` is a vector of one."""
    action = sample.single_action_space
    spaces = _spaces(sample.single_observation_space, action)
    spec = EnvSpec(*spaces, time_limit=as_time_limit(time_limit))
    return HostEnv(spec, make, _layout(spec, [action], list(sample.reset())), batch)


def _singles(make: Callable[[int], VectorEnv], layout: Layout, count: int, restart: bool) -> Batch:
    return GymnasiumBatch(lambda: Single(make(1)), layout, count, restart)


def _turns(make: Callable[[], Any], layout: Layout, count: int, restart: bool) -> Batch:
    return PettingZooBatch(lambda: Turns(make()), layout, count, restart)


def from_pettingzoo(
    make_one_parallel_env: Callable[..., Any], *, workers: int = 0, cooperative: bool | None = None
) -> HostEnv:
    """Any PettingZoo environment, parallel or turn-based, given a function that makes one.

    Args:
        workers: The processes that step the environments; 0 steps them in this one.
        cooperative: Whether all agents should maximise their summed reward. None: only in
            mpe2's simple_spread, simple_speaker_listener and simple_reference.
    """
    workers = as_count("workers", workers, 0)
    check_choice("cooperative", cooperative, (None, True, False))
    with _sample("make_one_parallel_env", make_one_parallel_env) as env:
        if turn_based := hasattr(env, "agent_iter"):
            env = Turns(env)
        _require(env, "PettingZoo", "possible_agents", "observation_space", "action_space")
        names = list(env.possible_agents)
        actions = [env.action_space(name) for name in names]
        module = type(getattr(env, "unwrapped", env)).__module__
        cooperative = module in _COOPERATIVE if cooperative is None else cooperative
        spaces = {str(n): _spaces(env.observation_space(n), env.action_space(n)) for n in names}
        if not names or len(spaces) < len(names):
            raise InputError(f"possible_agents must be one or more distinct names; got {names}.")
        limit = None if turn_based else _max_cycles(env)  # a cycle is several moves
        spec = EnvSpec.of_team(
            spaces, cooperative=bool(cooperative), time_limit=limit, turn_based=turn_based
        )
        if module == _SPREAD and getattr(spec.observation, "shape", ()) == (6 * len(names),):
            spec = dataclasses.replace(spec, sets=observed_sets(len(names)))
        obs, infos = _reset(env)
        spec = dataclasses.replace(spec, state=_state_space(env, [obs.get(n) for n in names]))
        layout = _layout(spec, actions, [*obs.values(), *infos.values()])
        team.pack(spec, {name: obs[name] for name in names if name in obs})  # fail early
        batch = _turns if turn_based else PettingZooBatch
        return HostEnv(spec, make_one_parallel_env, layout, batch, workers)


@contextlib.contextmanager
def _sample(argument: str, make: Any, *size: int) -> Iterator[Any]:
    """One environment, to look at."""
    if not callable(make) or (hasattr(make, "step") and not isinstance(make, type)):
        raise InputError(
            f"{argument} must be a function that makes a new environment, since jaxrl needs "
            f"several; got {make!r}."
        )
    with preserve_global_state():  # many a `reset` seeds the global generators
        if size and not _takes(make, *size):
            raise InputError(f"{argument} must take the number of environments to make.")
        env = make(*size)
        if not hasattr(env, "close"):
            raise InputError(f"{argument} must return an environment; got {env!r}.")
        with contextlib.closing(env):
            yield env


def _takes(function: Callable[..., object], *arguments: object) -> bool:
    with contextlib.suppress(TypeError):
        inspect.signature(function).bind(*arguments)
        return True
    return False


def _require(env: Any, kind: str, *names: str) -> None:
    if missing := [name for name in names if not hasattr(env, name)]:
        raise InputError(f"Expected a {kind} environment, but {env} has no {missing[0]}.")


def _reset(env: Any) -> tuple[Any, Any]:
    result = env.reset(seed=0)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError(f"reset must return (observation, info); got {result!r:.80}.")
    return result


def _spaces(observation: Any, action: Any) -> tuple[Space, Any]:
    """One agent's spaces. A mask among its observations is not an input of the networks."""
    action, entries = as_action_space(action), getattr(observation, "spaces", None)
    if isinstance(entries, Mapping) and MASK in entries and not isinstance(action, Box):
        rest = without_mask(entries)
        observation = Dict(rest) if isinstance(rest, dict) else rest
    return as_space(observation), action


def _max_episode_steps(env: gymnasium.Env) -> int | None:
    """Read from the wrappers, since an environment that was never registered has no spec."""
    clocks = [layer for layer in wrappers(env) if isinstance(layer, gymnasium.wrappers.TimeLimit)]
    return as_time_limit(min((clock._max_episode_steps for clock in clocks), default=None))


def _max_cycles(env: object) -> int | None:
    game = getattr(env, "unwrapped", env)
    simulator = getattr(game, "env", None)  # where Pursuit, Multiwalker and Pong keep theirs
    return as_time_limit(getattr(game, "max_cycles", getattr(simulator, "max_cycles", None)))


def _state_space(env: Any, observations: list[Any]) -> Space | None:
    """The space of `state()`; None if there is none, or it only repeats the observations."""
    declared = getattr(env, "state_space", None)
    # The inherited method fails without `metadata`, and some games keep data named `state`.
    lacking = (AttributeError, TypeError) if declared is None else ()
    try:
        state = env.state()
    except (NotImplementedError, *lacking):
        return None
    if state is None:
        return None
    arrays = all(isinstance(x, np.ndarray) for x in (state, *observations))
    repeats = arrays and np.array_equal(state, np.concatenate(observations, axis=None))
    if repeats and len(set(state)) > 1:  # a constant state could match by chance
        return None
    if declared is not None:
        return as_space(declared)
    if isinstance(state, Mapping):
        raise InputError("state() returns a dict, so the environment must have a state_space.")
    return Box(-np.inf, np.inf, np.shape(state))


def _layout(spec: EnvSpec, actions: list[Any], first: list[Any]) -> Layout:
    """The layout, given the raw action spaces and the first observations and infos."""
    masked = not spec.continuous and any(info_mask(entry) is not None for entry in first)
    masked |= spec.turn_based
    return Layout(
        spec.team_shape,
        tuple(map(_accepted, team.members(spec), actions)),
        team.parts(spec.observation),
        () if spec.state is None else team.parts(spec.state, "The state"),
        flat_size(spec.action) if masked else 0,
    )


def _accepted(member: Member, space: Any) -> Member:
    """`member`, giving actions in the dtype of `space` and within its exact bounds."""
    inexact = hasattr(space, "low") and space.dtype != np.float32
    action = dataclasses.replace(member.action, dtype=space.dtype)
    bounds = (space.low, space.high) if inexact else None
    return dataclasses.replace(member, action=action, bounds=bounds)
