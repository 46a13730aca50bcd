"""simple_spread with three agents beside JaxMARL's: stepping alone, and IPPO at its defaults."""

import os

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
        contenders = {
            "jaxrl": ("jaxrl_spread.py", work),
            "JaxMARL": ("jaxmarl_spread.py", work, jaxmarl),
        }
        if name == "IPPO" and harness.machine()["device"] == "cpu":  # as the command line runs it
            contenders["jaxrl, all cores"] = ("jaxrl_spread.py", work | {"devices": os.cpu_count()})
        times = details[name] = harness.race_processes(contenders, args.rounds)
        for who, time in times.items():
            ratio = times["JaxMARL"]["seconds"] / time["seconds"]
            row = {"work": name, "contender": who, "k steps/s": steps / time["seconds"] / 1e3}
            rows.append(row | {"ratio": ratio} | harness.costs(time))
    harness.report(rows, details, args.json)


if __name__ == "__main__":
    main()
