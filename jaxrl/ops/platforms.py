"""The one place that chooses between forms of a computation that give the same result."""

from collections.abc import Callable

import jax
from jax import lax

# Within `only_cpu(True)`, the other form is not even traced. `jit` keeps such programs apart.
only_cpu = jax.make_user_context(False)


def per_platform[Result](
    *args: object, cpu: Callable[..., Result], accelerator: Callable[..., Result]
) -> Result:
    """`cpu(*args)` or `accelerator(*args)`, by what the program is compiled for.

    A CPU pays for each pass over memory, and an accelerator for each kernel that it launches.
    """
    if only_cpu.value:
        return cpu(*args)
    return lax.platform_dependent(*args, cpu=cpu, default=accelerator)
