"""Researchers' own Flax modules, Linen or NNX, as torsos. NNX is imported only if it is used."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.core.errors import InputError
from jaxrl.core.static import Static
from jaxrl.core.types import Nested, Params

if TYPE_CHECKING:
    from flax import nnx

type Torso = nn.Module | nnx.Module | Callable[..., nnx.Module]
"""A Linen module, an NNX module, or a function of `rngs` that makes an NNX module."""

# The usual names of a module's argument for its mode, and their values in training.
_MODES = {"train": True, "training": True, "is_training": True, "deterministic": False}


def as_linen(name: str, torso: Torso) -> nn.Module:
    """`torso` as a Linen module. `name` is what to call it in an error."""
    if isinstance(torso, nn.Module):
        return torso
    from flax import nnx

    if isinstance(torso, nnx.Module):
        graph, state = nnx.split(torso)
        leaves, structure = jax.tree.flatten(state)
        return Nnx(_Copy(graph, structure, Static(leaves)), type(torso), _settings(torso))
    try:
        made = nnx.eval_shape(lambda: torso(rngs=nnx.Rngs(0)))
    except TypeError:
        made = None
    if not isinstance(made, nnx.Module):
        raise InputError(
            f"{name} must be a Linen module instance, an NNX module, or a function of `rngs` that "
            f"makes an NNX module; got {torso!r}."
        )
    return Nnx(torso, type(made), _settings(made))


def _settings(module: "nnx.Module") -> tuple[tuple[str, object], ...]:
    """The numbers, strings and functions that the user's own classes in `module` hold."""
    from flax import nnx

    parts = [x for x in nnx.iter_modules(module) if not type(x[1]).__module__.startswith("flax.")]
    return tuple(
        ("/".join(map(str, (*path, name))), x)
        for path, part in parts
        for name, x in vars(part).items()
        if isinstance(x, (int, float, str)) or (callable(x) and jax.tree_util.all_leaves([x]))
    )


def call(module: nn.Module, *inputs: Nested) -> Any:
    """Call a bound `module`, telling it whether it is being trained if it has an argument to."""
    return module(*inputs, **_mode(module, module.has_rng("dropout")))


def _mode(module: Callable[..., object], training: bool) -> dict[str, bool]:
    takes = inspect.signature(type(module).__call__).parameters
    return {name: value == training for name, value in _MODES.items() if name in takes}


@dataclasses.dataclass(frozen=True)
class _Copy:
    """Makes an NNX module as it was when it was given, weights and all."""

    graph: "nnx.GraphDef[nnx.Module]"
    structure: jax.tree_util.PyTreeDef
    leaves: Static = dataclasses.field(repr=False)

    def __call__(self, rngs: "nnx.Rngs") -> "nnx.Module":
        from flax import nnx

        return nnx.merge(self.graph, self.structure.unflatten(self.leaves.wrapped))


class Nnx(nn.Module):
    """An NNX module of the class `kind`, whose arrays Linen holds.

    Floats that are no parameters count as batch statistics, which no optimiser moves.
    """

    make: Callable[..., Any]
    kind: type
    settings: tuple[tuple[str, object], ...]

    @nn.compact
    def __call__(self, *inputs: Nested) -> Any:
        from flax import nnx

        training = self.has_rng("dropout")
        key = self.make_rng("params") if self.is_initializing() else jax.random.key(0)
        module = self.make(rngs=nnx.Rngs(key))

        def is_float(_: object, x: object) -> bool:
            return all(jnp.issubdtype(jnp.result_type(y), jnp.floating) for y in jax.tree.leaves(x))

        kept = nnx.All(nnx.Not(nnx.Param), is_float)

        def read(kind: nnx.filterlib.Filter) -> Params:
            leaves = jax.tree.leaves_with_path(nnx.to_pure_dict(nnx.state(module, kind)))
            return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}

        def write(kind: nnx.filterlib.Filter, values: Params) -> None:
            structure = jax.tree.structure(nnx.state(module, kind))
            nnx.update(module, jax.tree.unflatten(structure, [values[x] for x in read(kind)]))

        write(nnx.Param, self.param("nnx", lambda _: read(nnx.Param)))
        statistics = None
        if read(kept):
            statistics = self.variable("batch_stats", "nnx", read, kept)
            write(kept, statistics.value)
        if training:
            write(nnx.RngKey, {name: self.make_rng("dropout") for name in read(nnx.RngKey)})
        module.train() if training else module.eval()
        outputs = module(*inputs, **_mode(module, training))
        if training and statistics:
            statistics.value = read(kept)
        return outputs

    @nn.nowrap
    def initialize_carry(self, key: jax.Array, shape: tuple[int, ...]) -> Nested:
        """A recurrent cell's first state."""
        from flax import nnx

        return self.make(rngs=nnx.Rngs(key)).initialize_carry(shape, nnx.Rngs(key))
