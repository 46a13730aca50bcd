"""Unequal agents on mpe2, with default settings: trained ones beside random ones in their place."""

import argparse
from pathlib import Path
from typing import Any

import harness
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

import jaxrl

# the environment, the agent, and the start of the names of the agents that are judged
WORK = [
    ("simple_speaker_listener_v4", jaxrl.PPO, ""),
    ("simple_speaker_listener_v4", jaxrl.MADDPG, ""),
    ("simple_tag_v4", jaxrl.MADDPG, "adversary"),
]


class PartlyRandom(struct.PyTreeNode):
    """`policy`, except that the agents where `random` is True act at random."""

    policy: jaxrl.Policy
    random: Any

    def act(self, obs: Any, key: jax.Array) -> jax.Array:
        greedy, box = self.policy.act(obs), self.policy.spec.action_box
        noise = jax.random.uniform(key, greedy.shape, minval=box.low, maxval=box.high)
        return jnp.where(self.random[:, None], noise, greedy)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--json", type=Path, help="also write the figures to this file")
    flags.add_argument("--steps", type=int, default=100_000)
    flags.add_argument("--episodes", type=int, default=500)
    args = flags.parse_args()
    rows = []
    for name, agent, prefix in WORK:
        env = jaxrl.make(f"pettingzoo:mpe2.{name}", continuous_actions=True)
        policy = jaxrl.train(agent(), env, 0, steps=args.steps).policy
        judged = np.char.startswith(env.spec.agents, prefix)
        rows.append({"env": name, "agent": agent.__name__, "judged": prefix or "all"})
        for column, random in {"trained": judged & False, "random": judged}.items():
            played = jaxrl.evaluate(
                PartlyRandom(policy, random), env, 1, episodes=args.episodes, greedy=False
            )
            returns = np.asarray(played.agent_returns)[:, judged].mean(1)
            error = returns.std() / len(returns) ** 0.5
            rows[-1][f"{column}, return per agent"] = f"{returns.mean():.1f} +- {error:.1f}"
    harness.report(rows, vars(args) | {"json": None}, args.json)


if __name__ == "__main__":
    main()
