"""How a run's programs are compiled."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax

from jaxrl.core.checks import is_traced
from jaxrl.ops.platforms import only_cpu

_LEVEL = "xla_backend_optimization_level"


def jit[**P, R](fn: Callable[P, R], **how: Any) -> Callable[P, R]:
    """`jax.jit`, at LLVM's first level on a CPU: it compiles a third sooner and runs as fast.

    Inside a user's own transformation, or if XLA_FLAGS sets a level, their choice stands.
    """
    plain, quick = jax.jit(fn, **how), jax.jit(fn, compiler_options={_LEVEL: 1}, **how)

    @functools.wraps(fn)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        # Under jit any result is traced, even if no argument is.
        if jax.default_backend() != "cpu" or is_traced((args, kwargs, jax.device_put(0))):
            return plain(*args, **kwargs)
        with only_cpu(True):
            return (plain if _LEVEL in os.environ.get("XLA_FLAGS", "") else quick)(*args, **kwargs)

    return call
