"""The H100 counts of one iteration of Rejax's agent, as JSON."""

import json
import sys

import h100
import jax
from contenders.rejax_agent import create


def main(seeds: int, **work: object) -> None:
    agent, key = create(**work), jax.random.PRNGKey(0)
    start, step = agent.init_state, agent.train_iteration
    if seeds > 1:
        start, step, key = jax.vmap(start), jax.vmap(step), jax.random.split(key, seeds)
    print(json.dumps(h100.counts(step, jax.eval_shape(start, key), donate=True)))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
