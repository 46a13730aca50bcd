"""Rejax's agents for the work of the benchmarks, with their evaluation switched off."""

from typing import Any

_NAMES = {
    "rollout_steps": "num_steps",
    "epochs": "num_epochs",
    "minibatches": "num_minibatches",
    "warmup_steps": "fill_buffer",
}
_RELU = {"activation": "relu"}
# All have 64-64 networks unless they are told otherwise.
_OWN: dict[str, dict[str, Any]] = {
    "PPO": {"agent_kwargs": {"activation": "tanh"}, "max_grad_norm": 0.5},
    "SAC": {"agent_kwargs": _RELU},
    "TD3": {"actor_kwargs": _RELU, "critic_kwargs": _RELU},
    "DQN": {"agent_kwargs": _RELU},
    "PQN": {},
}


def create(env: str, steps: int, agent: str = "PPO", **sizes: int) -> Any:
    import rejax  # it starts the backend

    own = {name: dict(x) if isinstance(x, dict) else x for name, x in _OWN[agent].items()}
    own |= {_NAMES.get(name, name): size for name, size in sizes.items()}
    length = {"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
    made = getattr(rejax, agent).create(env=env, **length, **own)
    return made.replace(eval_callback=lambda *_: ())
