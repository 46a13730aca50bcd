"""The one place that chooses between forms of a computation that give the same result."""

from collections.abc import Callable

from jax import lax


def per_platform[Result](
    *args: object, cpu: Callable[..., Result], accelerator: Callable[..., Result]
) -> Result:
    """`cpu(*args)` or `accelerator(*args)`, by what the program is compiled for.

    A CPU pays for each pass over memory, and an accelerator for each kernel that it launches.
    """
    return lax.platform_dependent(*args, cpu=cpu, default=accelerator)
