"""Scoring a policy."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.core.checks import as_count, as_key, is_traced
from jaxrl.core.errors import InputError, check_choice
from jaxrl.core.protocols import Env, on_host
from jaxrl.core.spec import check_compatible
from jaxrl.core.static import as_pytree
from jaxrl.core.types import Metrics, Seed
from jaxrl.models.validity import check_weights
from jaxrl.training import device_evaluation
from jaxrl.training.blind import Blind
from jaxrl.training.lineup import Lineup, Player
from jaxrl.training.plan import traceable_env
from jaxrl.training.waves import OnProgress

MOST_EPISODES = 10**8  # their results take about a gigabyte


class Evaluation(struct.PyTreeNode):
    """One row for each episode.

    Attributes:
        returns: The undiscounted return; for a team, the mean of its agents' returns.
        agent_returns: `[episode, agent]` for a team, and None otherwise.
        finished: False where the episode was cut short.
        info: The numbers that the environment reported at the episode's last step; NaN for one
            that a host environment left out.
    """

    returns: jax.Array
    lengths: jax.Array
    agent_returns: jax.Array | None
    finished: jax.Array
    info: Metrics = struct.field(default_factory=dict)


def evaluate(
    policy: Player | Mapping[str, Player],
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
        policy: Such as `run.policy`: anything with `act(obs, key=None)`. Or "random", or for a team
            a dict with either for each agent or side.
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
    check_choice("greedy", greedy, (True, False))
    if not (on_progress is None or callable(on_progress)):
        raise InputError(f"on_progress must be a function or None; got {on_progress!r}.")
    policy, greedy = as_actor(policy, env, greedy)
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
        played = device_evaluation.play(policy, env, *how)
    returns, lengths, finished, info = jax.device_put(played)
    if env.spec.agents:
        return Evaluation(returns.mean(-1), lengths, returns, finished, info)
    return Evaluation(returns, lengths, None, finished, info)


def against_random(policy: Player, env: Env, key: Seed, **how: Any) -> Evaluation:
    """`evaluate` for each side in turn, with the others acting at random.

    Returns:
        Means over the sides, with `agent_returns` as `[episode, side]`.
    """
    sides, played = env.spec.sides, []
    for side, agents in sides.items():
        players: dict[str, Player] = {side: policy} | {x: "random" for x in sides if x != side}
        result = evaluate(players, env, key, **how)
        assert result.agent_returns is not None
        played.append(result.replace(returns=result.agent_returns[:, np.array(agents)].mean(1)))
    returns = jnp.stack([x.returns for x in played], 1)
    shared = [name for name in played[0].info if all(name in x.info for x in played)]
    return Evaluation(
        returns.mean(1),
        jnp.stack([x.lengths for x in played]).mean(0),
        returns,
        jnp.stack([x.finished for x in played]).all(0),
        {name: jnp.stack([x.info[name] for x in played]).mean(0) for name in shared},
    )


def as_actor(given: Player | Mapping[str, Player], env: Env, greedy: bool) -> tuple[Any, bool]:
    """What `evaluate` was given, checked, as one policy; and whether to ask it without a key."""
    random = Blind(env.spec)

    def checked(policy: object) -> Any:
        if isinstance(policy, str) and policy == "random":
            return random
        if not hasattr(policy, "act"):
            got = repr(policy) if isinstance(policy, str) else type(policy).__name__
            raise InputError(
                f'policy must have `act`, as run.policy has, or be "random"; got {got}.'
            )
        if hasattr(policy, "spec"):
            check_compatible(policy.spec, env.spec)
        check_weights(policy)
        return policy if on_host(env) else as_pytree(policy)

    if isinstance(given, Mapping):
        return Lineup.of({name: checked(x) for name, x in given.items()}, env.spec, greedy), False
    return (policy := checked(given)), greedy and policy is not random


def as_limited_count(name: str, value: object, most: int, minimum: int = 1) -> int:
    """`as_count`, up to `most`."""
    if (count := as_count(name, value, minimum)) > most:
        raise InputError(f"{name} must be at most {most:,}; got {count:,}.")
    return count
