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


_CONTINUOUS = {"continuous_actions": True}
_SPREAD_MADDPG = {"gamma": 0.8, "tau": 0.04, "actor_lr": 3e-3, "critic_lr": 4e-3}
_SPREAD_PPO = {
    **{"num_envs": 256, "rollout_steps": 25, "epochs": 2, "minibatches": 4, "activation": "relu"},
    **{"gamma": 0.8, "lam": 0.7, "actor_lr": 6e-3, "critic_lr": 5e-3, "entropy_coef": 0.005},
}

_TUNED: dict[str, dict[str, Tuned]] = {
    "ppo": {
        "Pendulum-v1": Tuned(
            {"gamma": 0.95, "lam": 0.9, "actor_lr": 5e-3, "critic_lr": 5e-3, "epochs": 10},
            {},
            100_000,
        ),
        "simple_spread": Tuned(_SPREAD_PPO, _CONTINUOUS, 10_000_000),
        "MemoryChain-bsuite": Tuned(
            {"memory": 32, "num_envs": 64, "rollout_steps": 44, "epochs": 2, "actor_lr": 3e-3},
            {"memory_length": 10},
            1_000_000,
        ),
    },
    "maddpg": {
        "simple_spread": Tuned(_SPREAD_MADDPG, _CONTINUOUS, 1_000_000),
        "pettingzoo:mpe2.simple_spread_v4": Tuned(_SPREAD_MADDPG, _CONTINUOUS, 300_000),
    },
}


def tuned(agent: str, env: str) -> Tuned:
    """The tuned settings of "ppo" or "maddpg" for the environment named `env`; none if unknown."""
    check_choice("agent", agent, _TUNED)
    found = _TUNED[agent].get(env, Tuned())
    return Tuned(dict(found.settings), dict(found.env_options), found.steps)
