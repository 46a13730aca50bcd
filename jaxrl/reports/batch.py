"""A batch from anyone's training code, checked and held in float64."""

import dataclasses
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.ops.recurrence import Steps, solve
from jaxrl.ops.trajectory import checked

_solve = jax.jit(solve, static_argnums=1)


@dataclasses.dataclass(frozen=True)
class Batch:
    """`gae`'s arguments as `[time, ...]` NumPy arrays, and the user's advantages if any."""

    rewards: np.ndarray
    values: np.ndarray
    next_values: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    gamma: Any
    lam: Any
    advantages: np.ndarray | None = None

    @classmethod
    def of(cls, **given: Any) -> Self:
        """From JAX or NumPy arrays, PyTorch tensors, or lists of any of them."""
        given = {name: jax.tree.map(_detached, x) for name, x in given.items()}
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(given)):
            raise InputError("diagnose needs concrete arrays: call it outside jit and vmap.")
        arrays = dict(zip(given, checked(**given), strict=True))
        if not arrays["rewards"].size:
            raise InputError(f"rewards must not be empty; got shape {arrays['rewards'].shape}.")
        flags = ("terminated", "truncated")
        arrays = {n: np.asarray(x, bool if n in flags else float) for n, x in arrays.items()}
        # The value after a termination is never read, so it may be anything.
        unread = arrays["terminated"] & ~np.isfinite(arrays["next_values"])
        return cls(**arrays | {"next_values": np.where(unread, 0, arrays["next_values"])})

    @cached_property
    def ended(self) -> np.ndarray:
        """Where episodes end, in either way."""
        return self.terminated | self.truncated

    @cached_property
    def td_errors(self) -> np.ndarray:
        """The advantages at lambda 0."""
        return self.rewards + self.gamma * ~self.terminated * self.next_values - self.values

    @cached_property
    def errors(self) -> np.ndarray:
        """Observed returns less values: the advantages at lambda 1."""
        return self.trace(self.td_errors, self.gamma)

    @cached_property
    def estimates(self) -> np.ndarray:
        """The advantages as they should be."""
        return self.trace(self.td_errors, self.gamma * self.lam)

    @cached_property
    def independent_returns(self) -> float:
        """Roughly: steps within an episode and a horizon share a return, as does a team."""
        fresh = np.where(self.ended, 1, 1 - self.gamma)
        fresh[-1] = 1
        return float(fresh.sum() / np.prod(fresh.shape[2:]))

    def trace(self, terms: np.ndarray, decay: Any, cut: np.ndarray | None = None) -> np.ndarray:
        """Each step's decayed sum of `terms`, up to the next `cut` or else the episode's end."""
        steps = Steps(np.asarray(terms, float), decay, self.ended if cut is None else cut)  # type: ignore[arg-type]
        with jax.enable_x64(True):
            return np.asarray(_solve(steps, "auto"))


def _detached(x: Any) -> Any:
    """A PyTorch tensor as NumPy, which takes neither its gradient nor its bfloat16."""
    return x.detach().cpu().double().numpy() if hasattr(x, "detach") else x
