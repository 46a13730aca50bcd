"""Names for the types that signatures share. Docstrings give shapes, as `[batch, (agent), size]`.

An axis in brackets is there only for a team.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

type Array = jax.Array | np.ndarray
type Scalar = float | jax.Array
type ArrayLike = Array | float | Sequence[ArrayLike]
"""What users may give for an array: JAX's, NumPy's, a number, or nested lists."""
type Nested = Array | Mapping[str, Nested] | Sequence[Nested]
"""An array, or dicts and tuples of arrays."""
type Params = dict[str, Any]
"""Nested dicts of arrays."""
type Metrics = dict[str, jax.Array]
type Rows = dict[str, np.ndarray]
"""A run's metrics on the host: for each name, a row for each iteration."""
type Seed = jax.Array | int
"""A PRNG key, or an integer to make one from."""
type PathLike = str | os.PathLike[str]
