"""PPO on CartPole beside Rejax: separate 64-64 tanh networks, 4 epochs."""

import harness

# name: environments, rollout steps, minibatches, seeds, iterations
WORK = {
    "small": (4, 128, 4, 1, 256),
    "mid": (64, 128, 4, 1, 32),
    "wide": (2048, 32, 8, 1, 8),
    "32-seeds": (4, 128, 4, 32, 32),
    "2048-seeds": (4, 128, 4, 2048, 32),
}


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("--work", nargs="+", choices=WORK, default=list(WORK)[:4])
    args = flags.parse_args()
    rejax = harness.install("rejax", "rejax==0.1.3", "gymnax==0.0.9")
    rows, details = [], {}
    for name in args.work:
        envs, length, minibatches, seeds, iterations = WORK[name]
        steps = envs * length * iterations
        work = {"env": "CartPole-v1", "steps": steps, "seeds": seeds, "num_envs": envs}
        work |= {"rollout_steps": length, "epochs": 4, "minibatches": minibatches}
        with (
            harness.process("jaxrl_ppo.py", work) as ours,
            harness.process("rejax_ppo.py", work, rejax) as theirs,
        ):
            times = details[name] = harness.race({"jaxrl": ours, "Rejax": theirs}, args.rounds)
        rates = {f"{who} k steps/s": steps * seeds / t["seconds"] / 1e3 for who, t in times.items()}
        compiles = {f"{who} compile s": t["compile"] for who, t in times.items()}
        ratio = times["Rejax"]["seconds"] / times["jaxrl"]["seconds"]
        rows.append({"work": name, **rates, "ratio": ratio, **compiles})
    rows.append(
        {"work": "geometric mean", "ratio": harness.geometric_mean([r["ratio"] for r in rows])}
    )
    harness.report(rows, details, args.json)


if __name__ == "__main__":
    main()
