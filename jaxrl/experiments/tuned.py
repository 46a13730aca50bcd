"""Settings that were tuned for known environments."""

import dataclasses
from typing import Any

from jaxrl.core.errors import check_choice


@dataclasses.dataclass(frozen=True)
class Tuned:
    """What differs from the defaults for one agent on one environment.

    Attributes:
        settings: Fields of the agent, as in `jaxrl.PPO(**settings)`.
        env_options: Options of the environment, as in `jaxrl.make(name, **env_options)`.
        steps: The length of run that they suit.
    """

    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    env_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    steps: int = 500_000


_TUNED: dict[str, dict[str, Tuned]] = {
    "ppo": {},
    "maddpg": {
        "simple_spread": Tuned({}, {"continuous_actions": True}, 2_000_000),
        "pettingzoo:mpe2.simple_spread_v4": Tuned({}, {"continuous_actions": True}, 300_000),
    },
}


def tuned(agent: str, env: str) -> Tuned:
    """The tuned settings of "ppo" or "maddpg" for the environment named `env`; none if unknown."""
    check_choice("agent", agent, _TUNED)
    found = _TUNED[agent].get(env, Tuned())
    return Tuned(dict(found.settings), dict(found.env_options), found.steps)
