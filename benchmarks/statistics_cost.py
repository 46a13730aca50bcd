"""What the advantage statistics cost: training with them, and with them taken out."""

from functools import partial
from typing import Any
from unittest import mock

import harness
import jax
from ppo import WORK

import jaxrl
from jaxrl.experiments.bench import time_calls


class Silent(jaxrl.PPO):
    """PPO that reports only its loss's metrics, so that XLA drops the statistics."""

    def update(self, *arguments: Any) -> Any:
        with mock.patch.object(jaxrl.Assessment, "statistics", return_value={}):
            return super().update(*arguments)


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("--work", nargs="+", choices=WORK, default=["small", "mid"])
    args = flags.parse_args()
    env, key, rows, details = jaxrl.make("CartPole-v1"), jax.random.key(0), [], {}
    for name in args.work:
        envs, length, minibatches, _, iterations = WORK[name]
        sizes = {"num_envs": envs, "rollout_steps": length, "minibatches": minibatches}
        train = partial(jaxrl.train, env=env, key=key, steps=envs * length * iterations)
        calls = {
            "with": partial(train, jaxrl.PPO(**sizes)),
            "without": partial(train, Silent(**sizes)),
        }
        times = details[name] = time_calls(calls, args.rounds)
        cost = 100 * (times["with"]["seconds"] / times["without"]["seconds"] - 1)
        rows.append({"work": name, "cost %": cost, "spread %": harness.spread(times["with"])})
    harness.report(rows, details, args.json)


if __name__ == "__main__":
    main()
