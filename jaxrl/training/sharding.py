"""One run over several devices: each steps a share of the environments, and all learn as one."""

import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl.core.checks import as_count
from jaxrl.core.config import Config
from jaxrl.core.errors import InputError
from jaxrl.core.protocols import on_host
from jaxrl.core.records import is_per_env

AXIS = "shard"
# What each device adds to the cost of averaging a gradient, in rows of that gradient's batch.
_CPU_TOLL, _ACCELERATOR_TOLL = 32, 4096


def needs_host(agent: Any, env: Any) -> bool:
    """Whether a run needs Python between its compiled parts."""
    return on_host(env) or getattr(agent, "replay", None) == "host"


def as_mesh(mesh: Any) -> Mesh | None:
    """A mesh of one axis, from any `Mesh`, or from a number of devices."""
    if mesh is None:
        return None
    if isinstance(mesh, Mesh):
        return Mesh(mesh.devices.ravel(), (AXIS,))
    if not isinstance(mesh, numbers.Real):
        raise InputError(f"mesh must be a jax.sharding.Mesh or a number of devices; got {mesh!r}.")
    count = as_count("mesh", mesh)
    if count > jax.device_count():
        raise InputError(
            f"mesh asks for {count} devices, but JAX has {jax.device_count()}. For CPU devices, "
            f"set JAX_NUM_CPU_DEVICES={count} before Python starts."
        )
    return None if count == 1 else mesh_of(count)


def mesh_of(count: int) -> Mesh:
    """A mesh of `count` devices, equally many from each process."""
    processes = jax.process_count()
    if count % processes:
        raise InputError(f"mesh must be a multiple of the {processes} processes; got {count}.")
    devices = [jax.local_devices(process)[: count // processes] for process in range(processes)]
    return Mesh(np.concatenate(devices), (AXIS,))


def obstacle(agent: Any, env: Any, shards: int) -> str | None:
    """Why a run cannot be split into `shards`, or None if it can."""
    if needs_host(agent, env):
        return "A run whose environment or replay is on the host cannot use a mesh."
    if shards == 1:
        return None
    takes = inspect.signature(agent.update).parameters
    if "axis_name" not in takes:
        return (
            "To use a mesh, the agent's update must take `axis_name` and average its gradients "
            "with jax.lax.pmean over it."
        )
    for name, size in {"num_envs": agent.num_envs, **_gradient_rows(agent)}.items():
        if size % shards:
            return f"{name} must be a multiple of the mesh's {shards} devices; got {size}."
    envs = agent.num_envs // shards
    if isinstance(agent, Config) and hasattr(agent, "minibatches"):
        try:  # each shard cuts its own rollout into minibatches
            agent.replace(num_envs=envs)
        except InputError as error:
            return f"On each of the mesh's {shards} devices: {error}"
    return None


def _gradient_rows(agent: Any) -> dict[str, int]:
    """What sets the size of a gradient step, and that size; empty for an unknown kind of agent."""
    if hasattr(agent, "batch_size"):
        return {"batch_size": agent.batch_size}
    if hasattr(agent, "minibatches"):
        rows = agent.num_envs * agent.rollout_steps // agent.minibatches
        return {"The minibatch size (num_envs * rollout_steps / minibatches)": rows}
    return {}


def auto_shards(agent: Any, env: Any, devices: int | Sequence[Any]) -> int:
    """Into how many shards to split a run, given `devices` or their number."""
    most = devices if isinstance(devices, int) else len(devices)
    rows = sum(_gradient_rows(agent).values()) * max(len(env.spec.agents), 1)
    toll = _CPU_TOLL if jax.default_backend() == "cpu" else _ACCELERATOR_TOLL
    most = min(most, math.isqrt(rows // toll))  # where rows / n + toll * n is least
    return next((n for n in range(most, 1, -1) if obstacle(agent, env, n) is None), 1)


def _layout(state: Any) -> Any:
    """A prefix of `state`: its `PerEnv` parts are split, and the rest is replicated."""

    def spec(node: Any) -> PartitionSpec:
        return PartitionSpec(*[None] * node.axis, AXIS) if is_per_env(node) else PartitionSpec()

    return jax.tree.map(spec, state, is_leaf=is_per_env)


def shardings(state: Any, mesh: Mesh) -> Any:
    """Where each leaf of `state`, or of its shapes, lives on `mesh`."""
    specs = jax.tree.broadcast(_layout(state), state)
    return jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs)


def spread(run: Callable[..., Any], mesh: Mesh | None, state: Any, *shared: Any) -> Any:
    """`state, outputs = run(state, *shared, axis_name)` on each shard. Outputs must agree."""
    if mesh is None:
        return run(state, *shared, None)
    axis_name = AXIS if mesh.size > 1 else None
    inputs, specs = (state, shared), (_layout(state), PartitionSpec())

    def restore(x: Any, sharding: NamedSharding, passed: Any) -> Any:
        return jnp.zeros(sharding.shard_shape(x.shape), x.dtype) if passed is None else passed

    def each(*passed: Any) -> Any:
        state, shared = jax.tree.map(restore, inputs, shardings(inputs, mesh), passed)
        return run(state, *shared, axis_name)

    # Empty arrays, which physics states have, crash jax 0.11's compiler as inputs.
    passed = jax.tree.map(lambda x: x if jnp.size(x) else None, inputs)
    # Unchecked, a gradient stays local until the agent averages it, as on one device.
    return jax.shard_map(each, mesh=mesh, in_specs=specs, out_specs=specs, check_vma=False)(*passed)


def place(state: Any, mesh: Mesh) -> Any:
    """A whole state, of which every process has a copy, laid out on `mesh`."""

    def one(x: jax.Array | np.ndarray, sharding: NamedSharding) -> jax.Array:
        if isinstance(x, jax.Array) and x.sharding.device_set == sharding.device_set:
            return jax.device_put(x, sharding)  # it was loaded there
        return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)

    return jax.tree.map(_by_data(one), state, shardings(state, mesh))


def fetch(tree: Any) -> Any:
    """All of `tree` in this process, as NumPy arrays and keys. Every process must call it."""
    from jax.experimental.multihost_utils import process_allgather

    def one(x: Any) -> np.ndarray:
        whole = not isinstance(x, jax.Array) or x.is_fully_addressable or x.is_fully_replicated
        return np.asarray(x) if whole else process_allgather(x, tiled=True)

    return jax.tree.map(_by_data(one), tree)


def local(tree: Any) -> Any:
    """This process's copy of a replicated `tree`, so that using it needs no other device."""

    def one(x: Any) -> Any:
        concrete = isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)
        return jax.device_put(np.asarray(x)) if concrete and len(x.sharding.device_set) > 1 else x

    return jax.tree.map(_by_data(one), tree)


def _by_data(move: Callable[..., Any]) -> Callable[..., Any]:
    """`move`, extended to PRNG keys, which NumPy cannot hold."""

    def extended(x: Any, *more: Any) -> Any:
        if isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
            data = move(jax.random.key_data(x), *more)
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(x))
        return move(x, *more)

    return extended
