"""What each speed trick gains: training time with the plain form in its place, over ours."""

import contextlib
from functools import partial
from typing import Any
from unittest import mock

import h100
import harness
import jax
import jax.numpy as jnp
import optax

import jaxrl
from jaxrl.experiments.bench import time_calls
from jaxrl.ops import rows
from jaxrl.ops.minibatch import take


def plain_product(precision: Any, kernel: jax.Array, parts: Any) -> jax.Array:
    return jnp.matmul(kernel, jnp.concatenate(parts), precision=precision)


def plain_minibatches(tree: Any, order: jax.Array) -> Any:
    return lambda i: take(tree, order[i])


def plain_permutations(key: jax.Array, count: int, size: int) -> jax.Array:
    return jax.vmap(lambda k: jax.random.permutation(k, size))(jax.random.split(key, count))


def plain_sort(offsets: jax.Array) -> jax.Array:
    return jnp.take_along_axis(offsets, jnp.square(offsets).sum(1, keepdims=True).argsort(0), 0)


# trick: the plain form of each name, under jaxrl, that it is made of
PLAIN: dict[str, dict[str, Any]] = {
    "Dense layers' own products": {"models.torsos.product": plain_product},
    "One gather for minibatches": {"agents.epochs.minibatches": plain_minibatches},
    "Shuffling without a sort": {"ops.shuffling.permutations": plain_permutations},
    "Outputs in one row": {"ops.rows._column_type": lambda x: None},
    "Noise drawn ahead": {"training.collector._draws_ahead": lambda agent: False},
    "Adam on one vector": {"agents.learner.optax.flatten": optax.with_extra_args_support},
    "Parameters as one vector": {
        "agents.epochs.scan_steps": rows.scan,
        "agents.off_policy.scan_steps": rows.scan,
        "agents.learner.map_whole": lambda fn, first, second: fn(first, second),
    },
    "Few choices spelt out": {
        "ops.distributions._fold": lambda op, x: op.reduce(x, 0),
        "ops.distributions._first_best": lambda x: x.argmax(0),
    },
    "Sets sorted by rank": {"models.sets._nearest_first": plain_sort},
    "Nothing, for the noise": {},
}
PPO_ONLY = "One gather for minibatches", "Shuffling without a sort", "Few choices spelt out"
# name: the agent, the environment, the iterations, and the tricks that it does not use
WORK = {
    "PPO, small": (
        jaxrl.PPO(num_envs=4, minibatches=4),
        "CartPole-v1",
        16,
        ["Sets sorted by rank"],
    ),
    "PPO, wide": (
        jaxrl.PPO(num_envs=2048, rollout_steps=32),
        "CartPole-v1",
        1,
        ["Sets sorted by rank"],
    ),
    "MADDPG": (jaxrl.MADDPG(warmup_steps=0, buffer_size=16_000), "simple_spread", 1, PPO_ONLY),
}


def measure(work: str, rounds: int, launches: bool) -> dict[str, float]:
    """Seconds, or launches, with each trick's plain form; "" is our own."""
    agent, name, iterations, unused = WORK[work]
    env = jaxrl.make(name, **({"continuous_actions": True} if work == "MADDPG" else {}))
    options = {"xla_backend_optimization_level": 1} if jax.default_backend() == "cpu" else {}

    def train(state: jaxrl.TrainState) -> Any:
        return jax.lax.scan(lambda s, _: jaxrl.step(agent, env, s), state, None, iterations)

    def start() -> jaxrl.TrainState:
        return jaxrl.init(agent, env, 0, steps=10**6)

    calls, counts, usual = {}, {}, start()
    for trick, plain in ({"": {}} | PLAIN).items():
        if trick in unused:
            continue
        jax.clear_caches()
        with contextlib.ExitStack() as stack:
            for target, form in plain.items():
                stack.enter_context(mock.patch(f"jaxrl.{target}", form))
            state = start() if "Adam" in trick else usual  # only it changes the state's shapes
            if launches:
                counts[trick] = h100.counts(train, state)["launches"]
            else:
                calls[trick] = partial(jax.jit(train).lower(state).compile(options), state)
    return counts or {trick: time["seconds"] for trick, time in time_calls(calls, rounds).items()}


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    flags.add_argument("--launches", action="store_true", help="count an H100's, in place of time")
    args = flags.parse_args()
    table, details = {trick: {"without": trick} for trick in PLAIN}, {}
    for work in args.work:
        costs = details[work] = measure(work, args.rounds, args.launches)
        for trick in costs.keys() - {""}:
            table[trick][work] = costs[trick] / costs[""]
    harness.report(list(table.values()), details, args.json)


if __name__ == "__main__":
    main()
