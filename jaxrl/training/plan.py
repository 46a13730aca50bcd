"""The checks that come before a run."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxrl.core.checks import as_count
from jaxrl.core.config import Config
from jaxrl.core.errors import InputError
from jaxrl.core.memory import check_fits, device_memory, host_memory, nbytes
from jaxrl.core.protocols import on_host
from jaxrl.core.records import is_per_env
from jaxrl.core.spec import EnvSpec, flat_size
from jaxrl.core.static import as_pytree
from jaxrl.training import stepping
from jaxrl.training.sharding import as_mesh, obstacle

_AGENT = ("num_envs", "rollout_steps", "init", "act", "update", "policy")
HOST_PART = "host replay"  # the part of a footprint that is not on the device
_METRICS_BYTES = 256  # of one iteration


def traceable_env(env: Any) -> Any:
    """`env`, checked and, unless it is on the host, fit to be passed to a compiled function."""
    if not isinstance(getattr(env, "spec", None), EnvSpec):
        raise InputError(
            "env must come from jaxrl.make or jaxrl.envs, or have `reset`, `step` and a `spec` "
            f"that is a jaxrl.EnvSpec; got {env!r}."
        )
    return env if on_host(env) else as_pytree(env)


def traceable(agent: Any, env: Any) -> tuple[Any, Any]:
    """Both, checked and fit to be arguments of a compiled function."""
    if isinstance(agent, type) or not all(hasattr(agent, name) for name in _AGENT):
        raise InputError(
            f"agent must be an instance such as jaxrl.PPO(), with {', '.join(_AGENT)}; "
            f"got {agent!r}."
        )
    if isinstance(agent, Config):
        for name, field in agent.__dataclass_fields__.items():
            if field.metadata.get("kind") == "number" and (shape := np.shape(getattr(agent, name))):
                raise InputError(
                    f"{name} must be one number; got shape {shape}. For several, use vmap."
                )
    return as_pytree(agent), traceable_env(env)


def plan(agent: Any, env: Any, steps: int, mesh: Any = None) -> tuple[Any, Any, int]:
    """The traceable agent and environment, and the whole iterations that cover `steps`."""
    agent, env = traceable(agent, env)
    if hasattr(agent, "check"):
        agent.check(env.spec)  # here its floats are still concrete
    batch = agent.num_envs * agent.rollout_steps
    iterations = -(-as_count("steps", steps) // batch)
    if iterations >= 2**31:
        raise InputError(
            f"steps={steps:,} is {iterations:,} iterations, and the limit is 2**31 - 1. "
            "Raise num_envs or rollout_steps."
        )
    mesh = as_mesh(mesh)
    if mesh is not None and (reason := obstacle(agent, env, mesh.size)):
        raise InputError(reason)
    devices = jax.local_devices()[:1] if mesh is None else list(mesh.devices)
    parts = footprint(agent, env, iterations)
    if HOST_PART in parts and devices[0].platform != "cpu":
        check_fits({HOST_PART: parts.pop(HOST_PART)}, host_memory())
    check_fits(parts, capacity(devices))
    return agent, env, iterations


def capacity(devices: list[Any]) -> int:
    """The bytes that `devices` hold together. A process's CPU devices share one memory."""
    memories = {d.process_index if d.platform == "cpu" else d for d in devices}
    return len(memories) * device_memory()


def footprint(agent: Any, env: Any, iterations: int) -> dict[str, tuple[int, str]]:
    """The bytes of each large part of a run, and how to shrink it."""
    spec, fewer = env.spec, "Lower num_envs or rollout_steps."
    team = max(len(spec.agents), 1)
    seen = team * flat_size(spec.observation) + (flat_size(spec.state) if spec.state else 0)
    # Each step holds two observations, an encoded one, actions, and a few numbers for each agent.
    step = 4 * (3 * seen + team * (2 * spec.action_size + 8))
    state = _first_state.eval_shape(agent, spec)
    shared = [x for x in jax.tree.leaves(state, is_per_env) if not is_per_env(x)]
    parts = {
        "rollout": (agent.num_envs * agent.rollout_steps * step, fewer),
        "metrics": (
            iterations * _METRICS_BYTES,
            "Raise num_envs or rollout_steps, for fewer rows.",
        ),
        # Gradients and updates take as much again as the weights and their optimiser's state.
        "networks": (2 * nbytes(shared), "Use narrower layers."),
    }
    if not on_host(env):  # a step holds the states before it, after it, and fresh ones
        parts["environments"] = (3 * agent.num_envs * nbytes(_one_env.eval_shape(env)), fewer)
    if hasattr(agent, "footprint"):
        return parts | agent.footprint(state)
    return parts | {"agent's state": (nbytes(state) - nbytes(shared), fewer)}


# jit remembers these shapes, so that only a run's first plan traces anything.
@partial(jax.jit, static_argnames="spec")
def _first_state(agent: Any, spec: EnvSpec) -> Any:
    return agent.init(jax.random.key(0), spec)


@jax.jit
def _one_env(env: Any) -> stepping.Copies:
    return stepping.reset(env, jax.random.key(0)[None])
