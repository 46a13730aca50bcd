"""The host bridge: PPO on Gymnasium's Pendulum beside Stable-Baselines3, and collecting from mpe2.

Stable-Baselines3 needs PyTorch; see --torch-python. Each side is timed in each of its set-ups,
and "ratio" compares with the peer's best.
"""

from typing import Any

import harness

PPO = {"env": "Pendulum-v1", "num_envs": 16, "rollout_steps": 128, "epochs": 4, "minibatches": 4}
PPO |= {"steps": 16 * 128 * 8}
MPE = {"env": "mpe2.simple_spread_v4", "num_envs": 16, "rollout_steps": 25, "rollouts": 8}
WORKERS = {"jaxrl, one process": 0, "jaxrl, two workers": 2}


def ppo(python: str) -> tuple[int, dict[str, Any], dict[str, Any]]:
    """Steps, the baselines and our contenders, with separate 64-64 tanh networks."""
    sb3 = harness.install("sb3", "stable-baselines3==2.9.0", python=python)
    setups = {
        "Stable-Baselines3, one thread": {"threads": 1, "subprocesses": False},
        "Stable-Baselines3, two threads": {"threads": 2, "subprocesses": False},
        "Stable-Baselines3, SubprocVecEnv": {"threads": 1, "subprocesses": True},
    }
    theirs = {name: ("sb3_ppo.py", PPO | setup, sb3, python) for name, setup in setups.items()}
    work = PPO | {"env": f"gymnasium:{PPO['env']}"}
    ours = {name: ("jaxrl_host_ppo.py", work | {"workers": n}) for name, n in WORKERS.items()}
    inline = work | {"async_dispatch": False}
    ours["jaxrl, one process, no async dispatch"] = ("jaxrl_host_ppo.py", inline)
    return PPO["steps"], theirs, ours


def collect() -> tuple[int, dict[str, Any], dict[str, Any]]:
    """The same for acting and recording, against mpe2 stepped with ready-made actions."""
    theirs = {"mpe2 alone": ("mpe2_steps.py", MPE)}
    ours = {name: ("jaxrl_host_collect.py", MPE | {"workers": n}) for name, n in WORKERS.items()}
    return MPE["num_envs"] * MPE["rollout_steps"] * MPE["rollouts"], theirs, ours


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("--work", nargs="+", choices=["ppo", "collect"], default=["ppo", "collect"])
    harness.add_torch_flag(flags)
    args = flags.parse_args()
    rows, details = [], {}
    for name in args.work:
        steps, theirs, ours = ppo(args.torch_python) if name == "ppo" else collect()
        times = details[name] = harness.race_processes(theirs | ours, args.rounds)
        best = min(times[who]["seconds"] for who in theirs)
        for who, time in times.items():
            rate, ratio = steps / time["seconds"] / 1e3, best / time["seconds"]
            row = {"work": name, "contender": who, "k steps/s": rate, "ratio": ratio}
            rows.append(row | harness.costs(time))
    harness.report(rows, details, args.json)


if __name__ == "__main__":
    main()
