"""Settings that were tuned for known environments, and for wide batches."""

import dataclasses
from typing import Any

from jaxrl.agents.registry import AGENTS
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
_PENDULUM = {"num_envs": 8, "epochs": 10, "activation": "silu", "gamma": 0.975, "lam": 0.9}
_ACROBOT = {
    **{"num_envs": 32, "rollout_steps": 64, "minibatches": 4},
    **{"lam": 0.85, "actor_lr": 8e-3, "critic_lr": 4e-3, "entropy_coef": 0.003},
}
_CAR = {"noise_correlation": 0.9, "initial_std": 1.0}
_MUJOCO = {"epochs": 10, "actor_lr": 5e-4, "critic_lr": 1e-3, "critic_hidden": (128, 128)}
_MINATAR = {
    **{"epochs": 3, "activation": "relu", "layer_norm": True, "conv_channels": 0},
    **{"actor_lr": 3e-3, "critic_lr": 3e-3},
}
_BREAKOUT = _MINATAR | {"num_envs": 64, "entropy_coef": 0.02, "anneal_to": 0.3}
_INVADERS = _MINATAR | {
    **{"actor_hidden": (128, 128), "critic_hidden": (128, 128)},
    **{"num_envs": 128, "rollout_steps": 64, "lam": 0.8, "entropy_coef": 0.015},
}
_SMAX = {
    **{"activation": "relu", "layer_norm": True, "num_envs": 64, "rollout_steps": 32, "epochs": 3},
    **{"minibatches": 4, "actor_lr": 3e-3, "critic_lr": 3e-3, "lam": 0.85, "entropy_coef": 0.005},
}
_OVERCOOKED = {
    **{"activation": "relu", "num_envs": 32, "minibatches": 4, "entropy_coef": 0.02},
    **{"actor_lr": 2e-3, "critic": "local", "shared_torso": True},
}
_BALANCE = {
    **{"num_envs": 32, "rollout_steps": 32, "minibatches": 4, "stagger": True},
    **{"activation": "silu", "initial_std": 0.4, "gamma": 0.98, "lam": 0.9},
}
_TICTACTOE = {
    **{"num_envs": 32, "rollout_steps": 32, "minibatches": 4, "activation": "relu"},
    **{"entropy_coef": 0.1, "actor_lr": 2e-3},
}
_REPLAYED_CAR = {
    **{"noise_correlation": 0.95, "warmup_steps": 10_000},
    **{"update_every": 8, "n_step": 5, "gamma": 0.999},
}
_SPREAD_TD3 = {
    **{"num_envs": 32, "update_every": 16, "warmup_steps": 5_000, "tau": 0.08, "action_noise": 0.2},
    **{"actor_lr": 3e-3, "critic_lr": 4e-3, "anneal_to": 0.02},
}
_SPREAD_PQN = {
    **{"num_envs": 128, "rollout_steps": 25, "epochs": 2},
    **{"gamma": 0.9, "lam": 0.5, "lr": 3e-3},
}
_CLASSIC_DQN = {"num_envs": 8, "epsilon": 0.05, "n_step": 5, "gamma": 0.98}
_CARS = "MountainCarContinuous-v0", "gymnasium:MountainCarContinuous-v0"
_WALKERS = [f"gymnasium:{name}-v5" for name in ("HalfCheetah", "Hopper", "Walker2d")]

_TUNED: dict[str, dict[str, Tuned]] = {
    "ppo": {
        "Pendulum-v1": Tuned(_PENDULUM, {}, 100_000),
        "Acrobot-v1": Tuned(_ACROBOT, {}, 1_000_000),
        **dict.fromkeys(_CARS, Tuned(_CAR, {}, 300_000)),
        "Breakout-MinAtar": Tuned(_BREAKOUT, {}, 10_000_000),
        "SpaceInvaders-MinAtar": Tuned(_INVADERS, {}, 10_000_000),
        **dict.fromkeys(_WALKERS, Tuned(_MUJOCO, {}, 1_000_000)),
        "jaxmarl:HeuristicEnemySMAX": Tuned(_SMAX, {}, 10_000_000),
        "jaxmarl:overcooked": Tuned(_OVERCOOKED, {}, 2_000_000),
        "navix:Navix-DoorKey-5x5-v0": Tuned({"entropy_coef": 0.02}, {}, 1_000_000),
        "playground:CartpoleBalance": Tuned(_BALANCE, {}, 1_500_000),
        "pettingzoo:classic/tictactoe-v3": Tuned(_TICTACTOE, {}, 500_000),
        "simple_spread": Tuned(_SPREAD_PPO, _CONTINUOUS, 10_000_000),
        "MemoryChain-bsuite": Tuned(
            {"memory": 32, "num_envs": 64, "rollout_steps": 44, "epochs": 2, "actor_lr": 3e-3},
            {"memory_length": 10},
            1_000_000,
        ),
    },
    "sac": {_CARS[1]: Tuned(_REPLAYED_CAR, {}, 50_000)},
    "td3": {
        _CARS[1]: Tuned(_REPLAYED_CAR | {"action_noise": 0.25}, {}, 50_000),
        "simple_spread": Tuned(_SPREAD_TD3, _CONTINUOUS, 1_000_000),
    },
    "dqn": dict.fromkeys(
        ("CartPole-v1", "Acrobot-v1", "MountainCar-v0"), Tuned(_CLASSIC_DQN, {}, 200_000)
    ),
    "pqn": {"simple_spread": Tuned(_SPREAD_PQN, {}, 5_000_000)},
    "maddpg": {
        "simple_spread": Tuned(_SPREAD_MADDPG, _CONTINUOUS, 1_000_000),
        **{
            f"pettingzoo:{name}": Tuned(_SPREAD_MADDPG, _CONTINUOUS, 300_000)
            for name in ("mpe/simple_spread-v4", "mpe2.simple_spread_v4")
        },
    },
}

# Fewer and larger kernels: an accelerator takes as long over a small one as over a large one.
_WIDE = {
    "ppo": Tuned({"num_envs": 2048, "rollout_steps": 32, "minibatches": 16}, {}, 5_000_000),
    "maddpg": Tuned(
        {"num_envs": 512, "rollout_steps": 25, "batch_size": 1024, "update_every": 128},
        {},
        2_000_000,
    ),
}


def tuned(agent: str, env: str | None = None, *, wide: bool = False) -> Tuned:
    """Tuned settings.

    Args:
        agent: A built-in agent's name in lower case, such as "ppo".
        env: An environment's name, as `make` takes it.
        wide: Whether to take an accelerator's sizes, and a run long enough for them.

    Returns:
        What differs from the defaults; nothing if that pair was not tuned.
    """
    check_choice("agent", agent, AGENTS)
    check_choice("wide", wide, (True, False) if agent in _WIDE else (False,))
    found = _TUNED.get(agent, {}).get(env or "", Tuned())
    sizes = _WIDE[agent] if wide else Tuned(steps=0)
    steps = max(found.steps, sizes.steps)
    return Tuned(found.settings | sizes.settings, dict(found.env_options), steps)
