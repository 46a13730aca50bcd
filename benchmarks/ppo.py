"""PPO on CartPole beside Rejax: separate 64-64 tanh networks, 4 epochs.

On a CPU, ours is also timed with a device for each core, as the command line runs it. Rejax has no
such mode; its seeds are split over those devices by hand. "ratio" is our best over Rejax as it
comes, and "of the limit" is our arithmetic over this machine's rate in one large product.
"""

import os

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


def flops_per_second(size: int) -> float:
    x, product = jnp.ones((size, size)), jax.jit(jnp.matmul)
    time = harness.race({"": harness.timer(lambda: product(x, x).block_until_ready(), 0.1)}, 3)
    return 2 * size**3 / time[""]["fastest"]


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("--work", nargs="+", choices=WORK, default=list(WORK)[:4])
    flags.add_argument("--length", type=int, default=1, help="times the usual iterations")
    args = flags.parse_args()
    rejax = harness.install("rejax", "rejax==0.1.3", "gymnax==0.0.9")
    cpu = harness.machine()["device"] == "cpu"
    limit, split = flops_per_second(1024 if cpu else 8192), {"devices": os.cpu_count()}
    rows, details = [], {}
    for name in args.work:
        envs, length, minibatches, seeds, iterations = WORK[name]
        steps = envs * length * iterations * args.length
        work = {"env": "CartPole-v1", "steps": steps, "seeds": seeds, "num_envs": envs}
        work |= {"rollout_steps": length, "epochs": 4, "minibatches": minibatches}
        contenders = {"jaxrl": ("jaxrl_ppo.py", work), "Rejax": ("rejax_ppo.py", work, rejax)}
        if cpu:
            contenders["jaxrl, all cores"] = ("jaxrl_ppo.py", work | split)
        if cpu and seeds > 1:
            contenders["Rejax, split by hand"] = ("rejax_ppo.py", work | split, rejax)
        times = details[name] = harness.race_processes(contenders, args.rounds)
        rates = {who: steps * seeds / time["seconds"] for who, time in times.items()}
        best = max((who for who in rates if who.startswith("jaxrl")), key=rates.__getitem__)
        rows.append(
            {"work": name}
            | {f"{who} k steps/s": rate / 1e3 for who, rate in rates.items()}
            | {"ratio": rates[best] / rates["Rejax"], "spread %": harness.spread(times[best])}
            | {"% of the limit": 100 * rates[best] * FLOPS_PER_STEP / limit}
            | {f"{who} compile s": times[who]["compile"] for who in ("jaxrl", "Rejax")}
            | {f"{who} peak MiB": times[who]["peak MiB"] for who in ("jaxrl", "Rejax")}
        )
    harness.report([*rows, harness.mean_row(rows, "ratio")], details, args.json)


if __name__ == "__main__":
    main()
