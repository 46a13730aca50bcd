"""One run over several devices: each steps a share of the environments, and all learn as one."""

import contextlib
import math
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl.agents.agent import Agent
from jaxrl.agents.wrappers import as_agent
from jaxrl.core.checks import as_count
from jaxrl.core.errors import InputError
from jaxrl.core.protocols import AgentLike, Env, on_host
from jaxrl.core.records import is_per_env
from jaxrl.core.types import Array
from jaxrl.ops.parallel import AXIS
from jaxrl.training.footprint import replays_on_host

type MeshLike = Mesh | int | None
# What each device adds to the cost of an all-reduce, in rows of the gradient's batch.
_CPU_ALL_REDUCE, _ACCELERATOR_ALL_REDUCE = 32, 4096


def needs_host(agent: Agent, env: Env) -> bool:
    """Whether a run needs Python between its compiled parts."""
    return on_host(env) or replays_on_host(agent)


def as_mesh(mesh: MeshLike) -> Mesh | None:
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


def mesh_of(count: int, axis: str = AXIS) -> Mesh:
    """A mesh of `count` devices, equally many from each process."""
    processes = jax.process_count()
    if count % processes:
        raise InputError(f"mesh must be a multiple of the {processes} processes; got {count}.")
    devices = [jax.local_devices(process)[: count // processes] for process in range(processes)]
    return Mesh(np.concatenate(devices), (axis,))


def check_shardable(agent: Agent, env: Env, shards: int) -> None:
    """Refuse a run that cannot be split into `shards`."""
    if needs_host(agent, env):
        raise InputError("A run whose environment or replay is on the host cannot use a mesh.")
    if shards > 1:
        agent.check_shardable(shards)


def auto_shards(agent: AgentLike, env: Env, devices: int) -> int:
    """Into how many shards to split a run, given so many devices."""
    agent = as_agent(agent)
    rows = (agent.batch_rows or 0) * max(len(env.spec.agents), 1)
    cost = _CPU_ALL_REDUCE if jax.default_backend() == "cpu" else _ACCELERATOR_ALL_REDUCE
    for shards in range(min(devices, math.isqrt(rows // cost)), 1, -1):  # least rows / n + cost * n
        with contextlib.suppress(InputError):
            check_shardable(agent, env, shards)
            return shards
    return 1


def layout[Tree](state: Tree) -> Tree:
    """A prefix of `state`, of `PartitionSpec`s: its `PerEnv` parts are split, and the rest not."""

    def spec(node: object) -> PartitionSpec:
        return PartitionSpec(*[None] * node.axis, AXIS) if is_per_env(node) else PartitionSpec()

    return jax.tree.map(spec, state, is_leaf=is_per_env)


def shardings[Tree](state: Tree, mesh: Mesh, specs: object) -> Tree:
    """Where each leaf of `state`, or of its shapes, lives on `mesh`, given a prefix of specs."""
    return jax.tree.map(lambda spec: NamedSharding(mesh, spec), jax.tree.broadcast(specs, state))


def on_shards[Result](
    run: Callable[..., Result], mesh: Mesh | None, inputs: tuple, in_specs: tuple, out_specs: object
) -> Result:
    """`run(*inputs)` under `shard_map`, or as it is without a mesh."""
    if mesh is None:
        return run(*inputs)

    def restore(x: Array, sharding: NamedSharding, passed: Array | None) -> Array:
        return jnp.zeros(sharding.shard_shape(x.shape), x.dtype) if passed is None else passed

    def each(*passed: object) -> Result:
        return run(*jax.tree.map(restore, inputs, shardings(inputs, mesh, in_specs), passed))

    # Empty arrays, which physics states have, crash jax 0.11's compiler as inputs.
    passed = jax.tree.map(lambda x: x if jnp.size(x) else None, inputs)
    # Unchecked, a gradient stays local until the agent averages it, as on one device.
    specs: dict[str, Any] = {"in_specs": in_specs, "out_specs": out_specs}
    return jax.shard_map(each, mesh=mesh, **specs, check_vma=False)(*passed)


def place[Tree](state: Tree, where: Tree) -> Tree:
    """A whole state, of which every process has a copy, laid out by the `shardings` `where`."""

    def one(x: Array, sharding: NamedSharding) -> jax.Array:
        if isinstance(x, jax.Array) and x.sharding.device_set == sharding.device_set:
            return jax.device_put(x, sharding)  # it was loaded there
        return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)

    return jax.tree.map(_by_data(one), state, where)


def fetch[Tree](tree: Tree) -> Tree:
    """All of `tree` in this process, as NumPy arrays and keys. Every process must call it."""
    from jax.experimental.multihost_utils import process_allgather

    def one(x: Array) -> np.ndarray:
        whole = not isinstance(x, jax.Array) or x.is_fully_addressable or x.is_fully_replicated
        return np.asarray(jax.device_get(x)) if whole else process_allgather(x, tiled=True)

    return jax.tree.map(_by_data(one), tree)


def local[Tree](tree: Tree) -> Tree:
    """This process's copy of a replicated `tree`, so that using it needs no other device."""

    def one(x: Array) -> Array:
        concrete = isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)
        return jax.device_put(np.asarray(x)) if concrete and len(x.sharding.device_set) > 1 else x

    return jax.tree.map(_by_data(one), tree)


def _by_data(move: Callable[..., Array]) -> Callable[..., Array]:
    """`move`, extended to PRNG keys, which NumPy cannot hold."""

    def extended(x: Array, *more: object) -> Array:
        if isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
            data = move(jax.random.key_data(x), *more)
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(x))
        return move(x, *more)

    return extended
