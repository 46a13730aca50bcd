"""A loop of gradient steps, in as few kernels as XLA will make of it."""

from collections.abc import Callable
from functools import partial

import jax
from jax.flatten_util import ravel_pytree

from jaxrl.agents.learner import Learner
from jaxrl.core.records import find, map_nodes
from jaxrl.core.types import Metrics
from jaxrl.ops import rows
from jaxrl.ops.platforms import per_platform


def scan_steps[State, X](
    step: Callable[[State, X], tuple[State, Metrics]], state: State, xs: X
) -> tuple[State, Metrics]:
    """`lax.scan` of gradient steps."""
    step = jax.jit(step)  # traced once for both
    return per_platform(state, xs, cpu=partial(rows.scan, step), accelerator=partial(_flat, step))


def _flat[State, X](
    step: Callable[[State, X], tuple[State, Metrics]], state: State, xs: X
) -> tuple[State, Metrics]:
    """Each array that a step changes takes a kernel, so a `Learner`'s parameters are one vector."""
    learners = find(Learner, state)

    def flatten(state: State) -> State:
        return map_nodes(lambda x: x.map_params(lambda p: ravel_pytree(p)[0]), Learner, state)

    def unflatten(flat: State) -> State:
        unravels = (ravel_pytree(learner.params)[1] for learner in learners)
        return map_nodes(lambda x: x.map_params(next(unravels)), Learner, flat)

    def flat_step(flat: State, x: X) -> tuple[State, Metrics]:
        stepped, metrics = step(unflatten(flat), x)
        return flatten(stepped), metrics

    flat, metrics = rows.scan(flat_step, flatten(state), xs)
    return unflatten(flat), metrics
