"""simple_spread with three agents beside JaxMARL's: stepping alone, and IPPO at its defaults."""

import harness

WORK = {
    "stepping": {"num_envs": 1024, "rollout_steps": 128},
    "IPPO": {"num_envs": 16, "rollout_steps": 128, "epochs": 4, "minibatches": 4},
}
ITERATIONS = {"stepping": 8, "IPPO": 64}


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("--iterations", type=int, help="rollouts in each timing")
    args = flags.parse_args()
    jaxmarl = harness.install(
        "jaxmarl", "jaxmarl==0.2.0", "jaxtyping", "safetensors", "wadler_lindig"
    )
    rows, details = [], {}
    for name, sizes in WORK.items():
        work = {"task": name, "iterations": args.iterations or ITERATIONS[name], **sizes}
        steps = work["iterations"] * sizes["num_envs"] * sizes["rollout_steps"]
        with (
            harness.process("jaxrl_spread.py", work) as ours,
            harness.process("jaxmarl_spread.py", work, jaxmarl) as theirs,
        ):
            times = details[name] = harness.race({"jaxrl": ours, "JaxMARL": theirs}, args.rounds)
        rates = {f"{who} k steps/s": steps / t["seconds"] / 1e3 for who, t in times.items()}
        compiles = {f"{who} compile s": t["compile"] for who, t in times.items()}
        ratio = times["JaxMARL"]["seconds"] / times["jaxrl"]["seconds"]
        rows.append({"work": name, **rates, "ratio": ratio, **compiles})
    harness.report(rows, details, args.json)


if __name__ == "__main__":
    main()
