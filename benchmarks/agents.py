"""SAC, TD3, DQN and PQN beside Rejax's, each with 64-64 ReLU networks.

Those that replay have 16 environments, a buffer of 65,536, one-step targets, and one update on 256
samples for each 16 steps. PQN has 64 environments x 64 steps, 16 minibatches and 2 epochs.
"""

from typing import Any

import harness

_REPLAY = {"num_envs": 16, "buffer_size": 65_536, "batch_size": 256, "warmup_steps": 1024}
_EPOCHS = {"num_envs": 64, "rollout_steps": 64, "minibatches": 16, "epochs": 2}
WORK: dict[str, dict[str, Any]] = {
    "SAC": {"env": "Pendulum-v1", "steps": 2**15, **_REPLAY},
    "TD3": {"env": "Pendulum-v1", "steps": 2**15, **_REPLAY},
    "DQN": {"env": "CartPole-v1", "steps": 2**15, **_REPLAY},
    "PQN": {"env": "CartPole-v1", "steps": 2**19, **_EPOCHS},
}
# What makes our work the same as Rejax's.
_PLAIN = {"normalize_observations": False, "normalize_rewards": False, "max_grad_norm": None}
_RATIO = _PLAIN | {"rollout_steps": 64, "update_every": 16, "n_step": 1}
_CRITIC = _RATIO | {"critic_hidden": (64, 64), "layer_norm": False}
OURS = {"SAC": _CRITIC, "TD3": _CRITIC, "DQN": _RATIO | {"layer_norm": False}, "PQN": _PLAIN}


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    args = flags.parse_args()
    rejax = harness.install("rejax", "rejax==0.1.3", "gymnax==0.0.9")
    rows, details = [], {}
    for name in args.work:
        same = WORK[name] | {"agent": name, "seeds": 1}
        contenders = {
            "jaxrl": ("jaxrl_train.py", same | OURS[name]),
            "Rejax": ("rejax_train.py", same, rejax),
        }
        times = details[name] = harness.race_processes(contenders, args.rounds)
        rows.append(
            {"agent": name}
            | {f"{who} k steps/s": same["steps"] / t["seconds"] / 1e3 for who, t in times.items()}
            | {"ratio": times["Rejax"]["seconds"] / times["jaxrl"]["seconds"]}
            | {"spread %": harness.spread(times["jaxrl"])}
            | {f"{who} compile s": time["compile"] for who, time in times.items()}
        )
    harness.report(rows, details, args.json)


if __name__ == "__main__":
    main()
