"""What each program would do on an H100: counts, never timings. It needs the `cuda` extra alone."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"  # the card is described, and not opened

import adapters
import h100
import harness
import jax
import jax.numpy as jnp
import ppo
from agents import OURS, WORK
from gae import with_rlax

import jaxrl

Row = dict[str, Any]


def estimators() -> Iterator[Row]:
    for steps, envs in (128, 4096), (512, 16384):
        x, flag = (jax.ShapeDtypeStruct((steps, envs), t) for t in (jnp.float32, bool))
        values = jax.ShapeDtypeStruct((steps + 1, envs), jnp.float32)
        work = f"compute_gae, {steps} x {envs}"
        yield {"work": work} | h100.counts(jaxrl.compute_gae, x, values, flag)
        yield {"work": "RLax's"} | h100.counts(jax.vmap(with_rlax, 1, 1), x, values, flag)
    others = {
        "gae": (jaxrl.gae, x, x, x, flag, flag),
        "lambda_returns": (jaxrl.lambda_returns, x, x, flag, flag),
        "n_step_returns": (partial(jaxrl.n_step_returns, n=5), x, x, flag, flag),
        "vtrace": (jaxrl.vtrace, x, x, x, flag, flag, x),
    }
    for name, call in others.items():
        yield {"work": f"{name}, {steps} x {envs}"} | h100.counts(*call)


def iteration(agent: Any, env: Any, seeds: int = 1) -> dict[str, float]:
    def start(key: jax.Array) -> jaxrl.TrainState:
        return jaxrl.init(agent, env, key, steps=10**6)

    def step(state: jaxrl.TrainState, agent: Any, env: Any) -> Any:
        return jaxrl.step(agent, env, state)

    key = jax.random.key(0)
    if seeds > 1:
        start, step = jax.vmap(start), jax.vmap(step, (0, None, None))
        key = jax.random.split(key, seeds)
    return h100.counts(step, jax.eval_shape(start, key), agent, env, donate=True)


def rejax(work: Row) -> Row:
    peer = harness.environment(harness.install("rejax", "rejax==0.1.3", "gymnax==0.0.9"))
    command = [sys.executable, "-m", "contenders.rejax_launches", json.dumps(work)]
    printed = subprocess.check_output(command, env=peer, cwd=harness.CONTENDERS.parent)
    return json.loads(printed.splitlines()[-1])


def sizes(work: Row) -> Row:
    return {name: x for name, x in work.items() if name not in ("env", "steps", "seeds")}


def beside_rejax() -> Iterator[Row]:
    for name in "wide", "2048-seeds":
        work = ppo.work(name)
        agent = jaxrl.PPO(**ppo.PLAIN, **sizes(work), precision="tensorfloat32")
        yield {"work": f"PPO, {name}"} | iteration(agent, jaxrl.make(work["env"]), work["seeds"])
        yield {"work": "Rejax's"} | rejax(work)


def others_beside_rejax() -> Iterator[Row]:
    """Rejax's iteration with a replay is one step, or TD3's two: it is scaled to ours."""
    for name, work in WORK.items():
        agent = getattr(jaxrl, name)(**sizes(work), **OURS[name], precision="tensorfloat32")
        yield {"work": name} | iteration(agent, jaxrl.make(work["env"]))
        counts = rejax(work | {"agent": name, "seeds": 1})
        times = agent.rollout_steps // agent.period if isinstance(agent, jaxrl.OffPolicy) else 1
        scaled = {what: times * counts[what] for what in ("launches", "MB written", "host waits")}
        yield {"work": "Rejax's"} | counts | scaled


def agents() -> Iterator[Row]:
    spread = jaxrl.make("simple_spread", continuous_actions=True)
    yield {"work": "PPO(), Breakout-MinAtar"} | iteration(
        jaxrl.PPO(), jaxrl.make("Breakout-MinAtar")
    )
    yield {"work": "MADDPG(), simple_spread"} | iteration(jaxrl.MADDPG(), spread)
    yield {"work": "SAC(), Pendulum-v1"} | iteration(jaxrl.SAC(), jaxrl.make("Pendulum-v1"))


def suites() -> Iterator[Row]:
    """16 steps of 256 environments. It needs the suites' extras."""
    for name in adapters.WORK:
        for side, call in adapters.programs(name).items():
            yield {"work": f"{name}, {side}"} | h100.counts(call.func, *call.args)


def evaluation() -> Iterator[Row]:
    agent, env = jaxrl.PPO(), jaxrl.make("Pendulum-v1")
    policy = jax.eval_shape(lambda: agent.policy(agent.init(jax.random.key(0), env.spec)))
    play = partial(jaxrl.evaluate, env=env, key=0, episodes=1000)
    yield {"work": "evaluate, Pendulum-v1: one trip of its loop"} | h100.counts(play, policy)


def main() -> None:
    listed = estimators, beside_rejax, others_beside_rejax, agents, evaluation, suites
    groups = {group.__name__: group for group in listed}
    flags = harness.parser(__doc__, rounds=False)
    flags.add_argument("--work", nargs="+", choices=groups, default=list(groups)[:-1])
    args = flags.parse_args()
    harness.report([row for name in args.work for row in groups[name]()], None, args.json)


if __name__ == "__main__":
    main()
