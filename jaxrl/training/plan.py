"""The checks that come before a run."""

import jax
import numpy as np

from jaxrl.agents.agent import Agent
from jaxrl.agents.off_policy import OffPolicy
from jaxrl.agents.wrappers import as_agent
from jaxrl.core.checks import as_count
from jaxrl.core.config import settings_of
from jaxrl.core.errors import InputError
from jaxrl.core.memory import check_fits, device_memory, host_memory
from jaxrl.core.protocols import AgentLike, Env, on_host
from jaxrl.core.spec import EnvSpec
from jaxrl.core.static import as_pytree
from jaxrl.ops.platforms import only_cpu
from jaxrl.training.footprint import HOST_PART, footprint, replays_on_host
from jaxrl.training.sharding import MeshLike, as_mesh, check_shardable


def traceable_env(env: Env, name: str = "env") -> Env:
    """`env`, checked and, unless it is on the host, fit to be passed to a compiled function."""
    if not isinstance(getattr(env, "spec", None), EnvSpec):
        raise InputError(
            f"{name} must come from jaxrl.make or jaxrl.envs, or have `reset`, `step` and a "
            f"`spec` that is a jaxrl.EnvSpec; got {env!r}."
        )
    return env if on_host(env) else as_pytree(env)


def traceable(agent: AgentLike, env: Env) -> tuple[Agent, Env]:
    """Both, checked and fit to be arguments of a compiled function."""
    agent = as_agent(agent)
    for name, (field, value) in settings_of(agent).items():
        if field.metadata.get("kind") == "number" and (shape := np.shape(value)):
            name = name.removeprefix("given.")
            raise InputError(
                f"{name} must be one number; got shape {shape}. For several, use vmap."
            )
    return agent, traceable_env(env)


def plan(agent: AgentLike, env: Env, steps: int, mesh: MeshLike = None) -> tuple[Agent, Env, int]:
    """The traceable agent and environment, and the whole iterations that cover `steps`."""
    agent, env = traceable(agent, env)
    agent.check(env.spec)  # here its floats are still concrete
    if agent.staggers(env.spec) and (on_host(env) or env.spec.time_limit is None):
        raise InputError(
            "stagger=True needs a device environment whose spec has a time_limit. Leave it out."
        )
    if replays_on_host(agent) and type(agent).update is not OffPolicy.update:
        raise InputError(
            "With replay='host' the loop calls `learn`, and never this agent's `update`."
        )
    iterations = -(-as_count("steps", steps) // (agent.num_envs * agent.rollout_steps))
    if iterations >= 2**31:
        raise InputError(
            f"steps={steps:,} is {iterations:,} iterations, and the limit is 2**31 - 1. "
            "Raise num_envs or rollout_steps."
        )
    mesh = as_mesh(mesh)
    if mesh is not None:
        check_shardable(agent, env, mesh.size)
    devices = jax.local_devices()[:1] if mesh is None else list(mesh.devices)
    with only_cpu(devices[0].platform == "cpu"):  # as the run will be, which reuses these traces
        parts = footprint(agent, env, iterations)
    if HOST_PART in parts and devices[0].platform != "cpu":
        check_fits({HOST_PART: parts.pop(HOST_PART)}, host_memory())
    check_fits(parts, capacity(devices))
    return agent, env, iterations


def capacity(devices: list[jax.Device]) -> int:  # type: ignore[valid-type]
    """The bytes that `devices` hold together. A process's CPU devices share one memory."""
    memories = {d.process_index if d.platform == "cpu" else d for d in devices}  # type: ignore[attr-defined]
    return len(memories) * device_memory()
