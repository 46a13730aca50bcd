"""Compiling for an H100 on any machine, and counting what the program would do there.

It needs the `cuda` extra, and no GPU or driver. Nothing runs and nothing is autotuned, so a real
card may choose other kernels.
"""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
from jax.experimental import topologies

# An H100 SXM, in the fields of XLA's GpuDeviceInfoProto.
_CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_929_347_584,
    "memory_bandwidth": 3_352_320_000_000,
}
_NO_KERNEL = re.compile(
    "parameter|constant|tuple|get-tuple-element|bitcast|after-all|opt-barrier|.*-done"
)


class Instruction(NamedTuple):
    """A line of optimised HLO: `name = shape opcode(rest`."""

    name: str
    shape: str
    opcode: str
    rest: str

    def called(self, attribute: str) -> list[str]:
        """The computations that its attributes of this name refer to."""
        values = re.findall(attribute + r"=(\{[^}]*\}|\S+)", self.rest)
        return [name for value in values for name in re.findall(r"%([\w.-]+)", value)]

    @property
    def written(self) -> int:
        """The bytes of its results, or 0 if it updates them in place."""
        text = self.opcode + self.rest.partition("metadata")[0]
        if re.search("scatter|dynamic.update.slice", text):
            return 0
        arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", self.shape)
        return sum(
            int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sizes)))
            for bits, sizes in arrays
        )


@functools.cache
def _sharding() -> jax.sharding.Sharding:
    jax.devices()  # registers the plugin
    fields = " ".join(f"{name}: {value}" for name, value in _CARD.items())
    target = (
        'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        "runtime_version { major: 13 } dnn_version_info { major: 9 minor: 12 } "
        f"gpu_device_info {{ cuda_compute_capability {{ major: 9 }} {fields} }}"
    )
    topology = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(topology.devices[0])


def compiled(fn: Callable[..., object], *args: object, donate: bool = False) -> jax.stages.Compiled:
    """`fn` for these arrays or shapes. With `donate` it may overwrite the first."""
    shapes = jax.tree.map(lambda x: x.update(sharding=_sharding()), jax.eval_shape(lambda: args))
    return jax.jit(fn, donate_argnums=[0] * donate).lower(*shapes).compile()


def computations(hlo: str) -> dict[str, list[Instruction]]:
    """Each computation's instructions. The entry's are also under "ENTRY"."""
    found: dict[str, list[Instruction]] = {}
    for line in hlo.splitlines():
        if start := re.match(r"(ENTRY )?%(\S+) \(", line):
            body = found["ENTRY" if start[1] else start[2]] = []
        elif parts := re.match(r" +(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*)", line):
            body.append(Instruction(*parts.groups()))
    return found


def _counts(program: dict[str, list[Instruction]], name: str) -> Iterator[Counter[str]]:
    def total(name: str) -> Counter[str]:
        return sum(_counts(program, name), Counter())

    for x in program[name]:
        if x.opcode == "while":
            known = re.search(r"known_trip_count\W+n\W+(\d+)", x.rest)
            trips, body = int(known[1]) if known else 1, total(*x.called("body"))
            yield Counter({what: trips * count for what, count in body.items()})
            yield Counter(waits=not known)
        elif x.opcode == "conditional":
            yield max(map(total, x.called("_computations?")), key=lambda arm: arm["launches"])
            yield Counter(waits=1)
        elif x.opcode == "call":
            yield total(*x.called("to_apply"))
        elif not _NO_KERNEL.fullmatch(x.opcode):
            yield Counter(launches=1, written=x.written)


def counts(fn: Callable[..., object], *args: object, donate: bool = False) -> dict[str, float]:
    """What one call does. A branch counts its longest arm, and an unbounded loop one trip."""
    program = compiled(fn, *args, donate=donate)
    total = sum(_counts(computations(program.as_text()), "ENTRY"), Counter())
    memory = program.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return {
        "launches": total["launches"],
        "MB written": total["written"] / 1e6,
        "host waits": total["waits"],
        "peak MB": (held - memory.alias_size_in_bytes) / 1e6,
    }
