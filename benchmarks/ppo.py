"""PPO on CartPole beside Rejax: separate 64-64 tanh networks, 4 epochs.

"ratio" is the plain call over Rejax's, and "of the limit" is our arithmetic over this machine's
rate in one large product. On a CPU, ours is also timed with a device for each core, as the command
line runs it. On a GPU Rejax's products are TF32, so ours are too, and float32 is timed apart.
"""

import os
from typing import Any

import harness
import jax
import jax.numpy as jnp

# name: environments, rollout steps, minibatches, seeds, iterations
WORK = {
    "small": (4, 128, 4, 1, 256),
    "mid": (64, 128, 4, 1, 32),
    "wide": (2048, 32, 8, 1, 8),
    "32-seeds": (4, 128, 4, 32, 32),
    "2048-seeds": (4, 128, 4, 2048, 32),
}
FLOPS_PER_STEP = 231e3
# Rejax's entropy bonus, and none of the normalisation that its runs lack.
PLAIN = {"normalize_observations": False, "normalize_rewards": False, "entropy_coef": 0.01}


def flops_per_second(size: int) -> float:
    x, product = jnp.ones((size, size)), jax.jit(jnp.matmul)
    time = harness.race({"": harness.timer(lambda: product(x, x).block_until_ready(), 0.1)}, 3)
    return 2 * size**3 / time[""]["fastest"]


def work(name: str, length: int = 1) -> dict[str, Any]:
    envs, rollout, minibatches, seeds, iterations = WORK[name]
    sizes = {"num_envs": envs, "rollout_steps": rollout, "epochs": 4, "minibatches": minibatches}
    steps = envs * rollout * iterations * length
    return {"env": "CartPole-v1", "steps": steps, "seeds": seeds, **sizes}


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("--work", nargs="+", choices=WORK, default=list(WORK)[:4])
    flags.add_argument("--length", type=int, default=1, help="times the usual iterations")
    args = flags.parse_args()
    rejax = harness.install("rejax", "rejax==0.1.3", "gymnax==0.0.9")
    cpu = harness.machine()["device"] == "cpu"
    limit = flops_per_second(1024 if cpu else 8192)
    if cpu:
        forms = {"jaxrl": {}, "sharded": {"devices": os.cpu_count()}}
    else:
        forms = {"jaxrl": {"precision": "tensorfloat32"}, "float32": {}}
    rows, details = [], {}
    for name in args.work:
        same = work(name, args.length)
        contenders = {who: ("jaxrl_train.py", same | PLAIN | form) for who, form in forms.items()}
        contenders["Rejax"] = ("rejax_train.py", same, rejax)
        if cpu and same["seeds"] > 1:
            contenders["Rejax, pmap"] = ("rejax_train.py", same | forms["sharded"], rejax)
        times = details[name] = harness.race_processes(contenders, args.rounds)
        rates = {who: same["steps"] * same["seeds"] / t["seconds"] for who, t in times.items()}
        rows.append(
            {"work": name}
            | {f"{who} k steps/s": rate / 1e3 for who, rate in rates.items()}
            | {"ratio": rates["jaxrl"] / rates["Rejax"], "spread %": harness.spread(times["jaxrl"])}
            | {"% of the limit": 100 * rates["jaxrl"] * FLOPS_PER_STEP / limit}
            | {f"{who} compile s": times[who]["compile"] for who in ("jaxrl", "Rejax")}
            | {f"{who} peak MiB": times[who]["peak MiB"] for who in ("jaxrl", "Rejax")}
        )
        print(f"{name}: {rows[-1]['ratio']:.2f} times Rejax", flush=True)
    harness.report([*rows, harness.mean_row(rows, "ratio")], details, args.json)


if __name__ == "__main__":
    main()
