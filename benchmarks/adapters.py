"""What an adapter costs: stepping beside the bare suite, and PPO through EnvPool beside Gymnasium.

Each side steps the same states with the same actions, without resets, and keeps the observations,
rewards and flags. It needs the suites' extras.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import harness
import jax
import jax.numpy as jnp

import jaxrl
from jaxrl.experiments.bench import time_calls
from jaxrl.models.encoding import example
from jaxrl.training import stepping

ENVS, STEPS = 256, 16


def jaxmarl(raw: Any, key: jax.Array, state: Any, action: jax.Array) -> Any:
    actions = dict(zip(raw.agents, action, strict=True))
    obs, state, rewards, dones, _ = raw.step_env(key, state, actions)
    return state, (obs, rewards, dones, raw.get_avail_actions(state))


def jumanji(raw: Any, key: jax.Array, state: Any, action: jax.Array) -> Any:
    return raw.step(state, action)


def navix(raw: Any, key: jax.Array, state: Any, action: jax.Array) -> Any:
    state = raw.step(state, action)
    return state, (state.observation, state.reward, state.step_type)


def playground(raw: Any, key: jax.Array, state: Any, action: jax.Array) -> Any:
    state = raw.step(state, action)
    return state, (state.obs, state.reward, state.done)


# name: its options, the bare step, and the bare first state
WORK: dict[str, tuple[dict[str, Any], Callable[..., Any], Callable[..., Any]]] = {
    "jaxmarl:HeuristicEnemySMAX": ({"scenario": "3m"}, jaxmarl, lambda raw, key: raw.reset(key)[1]),
    "jumanji:Snake-v1": ({}, jumanji, lambda raw, key: raw.reset(jax.random.key_data(key))[0]),
    "navix:Navix-DoorKey-5x5-v0": ({}, navix, lambda raw, key: raw.reset(key)),
    "playground:CartpoleBalance": ({}, playground, lambda raw, key: raw.reset(key)),
}


def programs(name: str) -> dict[str, partial[Any]]:
    options, bare_step, bare_reset = WORK[name]
    env = jaxrl.make(name, **options)
    raw, keys = env.env.env.wrapped, jax.random.split(jax.random.key(0), (STEPS, ENVS))
    actions = example(env.spec.action, (STEPS, ENVS, *env.spec.team_shape))

    def ours(envs: stepping.EnvState, now: tuple[jax.Array, jax.Array]) -> Any:
        envs, result, _ = stepping.step(env, now[0], envs, now[1])
        return envs, result

    def bare(states: Any, now: tuple[jax.Array, jax.Array]) -> Any:
        later, outputs = jax.vmap(partial(bare_step, raw))(now[0], states, now[1])
        return jax.tree.map(lambda x, like: jnp.astype(x, like.dtype), later, states), outputs

    starts = {
        ours: jax.jit(stepping.reset)(env, keys[0]),
        bare: jax.jit(jax.vmap(partial(bare_reset, raw)))(keys[0]),
    }
    return {
        step.__name__: partial(jax.jit(partial(jax.lax.scan, step)), start, (keys, actions))
        for step, start in starts.items()
    }


def on_host(task: str, envs: int, rounds: int) -> dict[str, Any]:
    sizes = {"num_envs": envs, "rollout_steps": 2048 // envs, "epochs": 4, "minibatches": 4}
    work = sizes | {"steps": 16_384, "async_dispatch": False}
    contenders = {
        suite: ("jaxrl_host_ppo.py", work | {"env": f"{suite}:{task}"})
        for suite in ("gymnasium", "envpool")
    }
    times = harness.race_processes(contenders, rounds)
    ours, theirs = (
        work["steps"] / times[suite]["seconds"] / 1e3 for suite in ("envpool", "gymnasium")
    )
    return row(f"PPO, {envs} x {task}: EnvPool, Gymnasium", ours, theirs)


def row(work: str, ours: float, theirs: float) -> dict[str, Any]:
    return {"work": work, "k steps/s": ours, "baseline": theirs, "ratio": ours / theirs}


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("--work", nargs="*", choices=WORK, default=list(WORK))
    flags.add_argument(
        "--tasks", nargs="*", default=["CartPole-v1", "Acrobot-v1"], help="EnvPool's"
    )
    args = flags.parse_args()
    rows = []
    for name in args.work:
        times = time_calls(programs(name), args.rounds)
        rows.append(
            row(name, *(ENVS * STEPS / times[x]["seconds"] / 1e3 for x in ("ours", "bare")))
        )
    rows += [on_host(task, envs, min(args.rounds, 5)) for task in args.tasks for envs in (16, 64)]
    harness.report(rows, None, args.json)


if __name__ == "__main__":
    main()
