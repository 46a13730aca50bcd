"""From a new process, with no compilation cache, to a policy that scores 475 on CartPole.

Each side trains for a set number of steps, plays at least 100 episodes, and fails below the score.
The time to import and to print the help follows.
"""

import subprocess
import sys
from functools import partial

import harness

PYTHON = {
    "import jax, flax, optax": ["-c", "import jax, flax.linen, optax"],
    "and jaxrl": ["-c", "import jax, flax.linen, optax, jaxrl"],
    "and its PPO, train and gae": [
        "-c",
        "import jax, flax.linen, optax; from jaxrl import PPO, train, gae",
    ],
    "jaxrl --help": ["-m", "jaxrl", "--help"],
}


def main() -> None:
    args = harness.parser(__doc__).parse_args()
    rejax = harness.install("rejax", "rejax==0.1.3", "gymnax==0.0.9")
    script = str(harness.CONTENDERS / "first_policy.py")

    def python(*words: str, path: object = None) -> None:
        env = harness.environment(path) | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        subprocess.run([sys.executable, *words], env=env, check=True, stdout=subprocess.DEVNULL)

    calls = {
        "CartPole at 475, jaxrl": partial(python, script, "jaxrl"),
        "CartPole at 475, Rejax": partial(python, script, "rejax", path=rejax),
        **{name: partial(python, *words) for name, words in PYTHON.items()},
    }
    times = harness.race({name: harness.timer(call) for name, call in calls.items()}, args.rounds)
    rows = [
        {"work": name, "seconds": time["seconds"], "spread %": harness.spread(time)}
        for name, time in times.items()
    ]
    rows[0]["ratio"] = rows[1]["seconds"] / rows[0]["seconds"]
    harness.report(rows, times, args.json)


if __name__ == "__main__":
    main()
