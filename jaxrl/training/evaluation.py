"""Scoring a policy."""

import jax
from flax import struct

from jaxrl.core.checks import as_count, as_key, is_traced
from jaxrl.core.errors import InputError, check_choice
from jaxrl.core.protocols import Env, on_host
from jaxrl.core.spec import check_compatible
from jaxrl.core.static import as_pytree
from jaxrl.core.types import Seed
from jaxrl.models.validity import check_weights
from jaxrl.training import device_evaluation
from jaxrl.training.acting import Actor
from jaxrl.training.plan import traceable_env
from jaxrl.training.waves import OnProgress

MOST_EPISODES = 10**8  # their results take about a gigabyte


class Evaluation(struct.PyTreeNode):
    """One row for each episode.

    Attributes:
        returns: The undiscounted return; for a team, the mean of its agents' returns.
        agent_returns: `[episode, agent]` for a team, and None otherwise.
        finished: False where the episode was cut short.
    """

    returns: jax.Array
    lengths: jax.Array
    agent_returns: jax.Array | None
    finished: jax.Array


def evaluate(
    policy: Actor,
    env: Env,
    key: Seed,
    *,
    episodes: int = 100,
    greedy: bool = True,
    max_steps: int | None = None,
    on_progress: OnProgress | None = None,
) -> Evaluation:
    """Play `episodes` whole episodes. None is dropped for being long, so there is no bias.

    It refuses weights, observations and rewards that are NaN or infinite, and a discrete
    observation outside its space. Under `jit` or `vmap` they give a return of NaN.

    Args:
        policy: Such as `run.policy`: anything with `act(obs, key=None)`.
        env: One with the policy's spaces.
        key: Draws the episodes.
        greedy: Whether to take the likeliest actions, or sample them.
        max_steps: Where to cut an episode. None lets one last 100,000 steps. If one is still going
            then, all are cut at 1,000 steps, or at four times the longest that has ended. Under
            `jit` or `vmap`, None is 100,000.
        on_progress: Called now and then with the episodes and the steps so far, unless traced.

    Returns:
        Each episode's return and length, and whether it ended by itself.
    """
    env, key = traceable_env(env), as_key(key)
    episodes = as_limited_count("episodes", episodes, MOST_EPISODES // (len(env.spec.agents) or 1))
    if max_steps is not None:
        max_steps = min(as_count("max_steps", max_steps), 2**31 - 1)
    if not hasattr(policy, "act"):
        raise InputError(f"policy must have `act`, as run.policy has; got {type(policy).__name__}.")
    if hasattr(policy, "spec"):
        check_compatible(policy.spec, env.spec)
    check_choice("greedy", greedy, (True, False))
    if not (on_progress is None or callable(on_progress)):
        raise InputError(f"on_progress must be a function or None; got {on_progress!r}.")
    check_weights(policy)
    how = key, episodes, greedy, max_steps, on_progress
    if on_host(env):
        if is_traced((policy, jax.random.fold_in(key, 0))):
            raise InputError(
                "This environment is stepped by Python, so evaluate cannot be traced. "
                "Call it outside jit and vmap."
            )
        from jaxrl.training.host import evaluation as host_evaluation

        played = host_evaluation.play(policy, env, *how)  # type: ignore[arg-type]
    else:
        played = device_evaluation.play(as_pytree(policy), env, *how)
    returns, lengths, finished = jax.device_put(played)
    if env.spec.agents:
        return Evaluation(returns.mean(-1), lengths, returns, finished)
    return Evaluation(returns, lengths, None, finished)


def as_limited_count(name: str, value: object, most: int, minimum: int = 1) -> int:
    """`as_count`, up to `most`."""
    if (count := as_count(name, value, minimum)) > most:
        raise InputError(f"{name} must be at most {most:,}; got {count:,}.")
    return count
