"""What each speed trick gains: training time with the plain form in its place, over ours."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import harness
import jax
import jax.numpy as jnp
import optax

import jaxrl
from jaxrl.experiments.bench import time_calls
from jaxrl.ops.minibatch import take


def plain_product(precision: Any, kernel: jax.Array, parts: Any) -> jax.Array:
    return jnp.matmul(kernel, jnp.concatenate(parts), precision=precision)


def plain_permutations(key: jax.Array, count: int, size: int) -> jax.Array:
    return jax.vmap(lambda k: jax.random.permutation(k, size))(jax.random.split(key, count))


def plain_sort(offsets: jax.Array) -> jax.Array:
    return jnp.take_along_axis(offsets, jnp.square(offsets).sum(1, keepdims=True).argsort(0), 0)


# trick: the plain form of each name, under jaxrl, that it is made of
PLAIN: dict[str, dict[str, Any]] = {
    "Dense layers' own gradient": {"models.torsos.product": plain_product},
    "tanh's own gradient": {"models.torsos.ACTIVATIONS": {"tanh": jnp.tanh, "relu": jax.nn.relu}},
    "One gather for a minibatch": {"agents.on_policy.packed": lambda tree: partial(take, tree)},
    "Shuffling without a sort": {"ops.shuffling.permutations": plain_permutations},
    "Metrics in one row": dict.fromkeys(
        ["agents.on_policy.scan", "agents.off_policy.scan", "ops.rows.scan"], jax.lax.scan
    ),
    "Noise drawn ahead": {"training.collector._draws_ahead": lambda agent: False},
    "Resets drawn ahead": {"training.collector._SMALL_STATE": 0},
    "Adam on one vector": {"agents.learner.optax.flatten": optax.with_extra_args_support},
    "Few choices spelt out": {"ops.distributions._fold": lambda op, x: op.reduce(x, 0)},
    "Sets sorted by rank": {"models.sets._nearest_first": plain_sort},
}
WORK = {
    "PPO, small": (jaxrl.PPO(num_envs=4, minibatches=4), "CartPole-v1", 64),
    "PPO, mid": (jaxrl.PPO(num_envs=64, minibatches=4), "CartPole-v1", 12),
    "MADDPG": (jaxrl.MADDPG(warmup_steps=0, buffer_size=16_000), "simple_spread", 2),
}


def compiled(work: str, plain: dict[str, Any]) -> Callable[[], Any]:
    agent, name, iterations = WORK[work]
    steps, key = agent.num_envs * agent.rollout_steps * iterations, jax.random.key(0)
    jax.clear_caches()
    with contextlib.ExitStack() as stack:
        for target, form in plain.items():
            stack.enter_context(mock.patch(f"jaxrl.{target}", form))
        train = partial(jaxrl.train, agent, jaxrl.make(name), steps=steps)
        lowered = jax.jit(train).lower(key)
    on_cpu = jax.default_backend() == "cpu"
    return partial(lowered.compile({"xla_backend_optimization_level": 1} if on_cpu else {}), key)


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    args = flags.parse_args()
    rows, details = {trick: {"without": trick} for trick in PLAIN}, {}
    for work in args.work:
        calls = {trick: compiled(work, plain) for trick, plain in ({"": {}} | PLAIN).items()}
        times = details[work] = time_calls(calls, args.rounds)
        for trick, row in rows.items():
            row[work] = times[trick]["seconds"] / times[""]["seconds"]
    harness.report(list(rows.values()), details, args.json)


if __name__ == "__main__":
    main()
