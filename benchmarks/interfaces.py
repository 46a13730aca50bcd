"""Everything else that users call, small and large: the first call, later ones, and unit cost."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import harness
import jax
import numpy as np

import jaxrl
from jaxrl.ops.replay import ReplayBuffer

Case = tuple[str, int, Callable[[], Any]]  # a name, its units of work, and the call


def trajectory(steps: int, envs: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    flags = rng.random((2, steps, envs)) < 0.01
    return [*rng.standard_normal((3, steps, envs), np.float32), *flags]


def estimators() -> Iterator[Case]:
    kinds = {
        "gae": jaxrl.gae,
        "lambda_returns": lambda r, v, *rest: jaxrl.lambda_returns(r, *rest),
        "n_step_returns": lambda r, v, *rest: jaxrl.n_step_returns(r, *rest, n=5),
        "vtrace": lambda r, *rest: jaxrl.vtrace(r, *rest, r * r),
        "normalize_advantages": lambda r, *_: jaxrl.normalize_advantages(r),
    }
    for steps, envs in (50, 6), (700, 1500):
        host, size = trajectory(steps, envs), f"{steps} x {envs}"
        device, flipped = jax.device_put((host, [x.T.copy() for x in host]))
        for name, fn in kinds.items():
            yield f"{name}, eager, {size}", steps * envs, partial(fn, *host)
            yield f"{name}, jit, {size}", steps * envs, partial(jax.jit(fn), *device)
            yield f"{name}, vmap, {size}", steps * envs, partial(jax.jit(jax.vmap(fn)), *flipped)
        yield f"diagnose, {size}", steps * envs, partial(jaxrl.diagnose, *host)


def policies() -> Iterator[Case]:
    for name in "Pendulum-v1", "simple_spread":
        env, agent = jaxrl.make(name), jaxrl.PPO()
        policy = agent.policy(jaxrl.init(agent, env, 0, steps=1).agent)
        obs = np.asarray(env.reset(jax.random.key(0))[1])
        obs = dict(zip(env.spec.agents, obs, strict=True)) if env.spec.agents else obs
        yield f"policy.act, {name}", 1, partial(policy.act, obs)
        yield f"policy.act with a key, {name}", 1, partial(policy.act, obs, jax.random.key(0))
        for episodes in 30, 3000:
            play = partial(jaxrl.evaluate, policy, env, 0, episodes=episodes)
            yield f"evaluate, {name}, {episodes} episodes", episodes, play
    with tempfile.TemporaryDirectory() as folder:
        yield "save_policy", 1, partial(jaxrl.save_policy, Path(folder, "policy"), policy)
        yield "load_policy", 1, partial(jaxrl.load_policy, Path(folder, "policy"))


def replay() -> Iterator[Case]:
    spec = jaxrl.make("simple_spread", continuous_actions=True).spec
    rollout = ReplayBuffer.create(spec, 20, 24, on_host=True).steps.value
    for on_host in False, True:
        for slots in 400, 40_000:
            held = [ReplayBuffer.create(spec, slots, 24, on_host=on_host)]
            add = ReplayBuffer.add if on_host else jax.jit(ReplayBuffer.add, donate_argnums=0)

            def call(held: Any = held, add: Any = add) -> Any:
                held[0] = add(held[0], rollout)
                return held[0]

            yield f"replay add, {'host' if on_host else 'device'}, {slots * 24} steps", 480, call


def training() -> Iterator[Case]:
    wide = {"actor_hidden": (384, 384), "critic_hidden": (384, 384)}
    ppo = partial(jaxrl.PPO, num_envs=48, rollout_steps=40, epochs=4, minibatches=4)
    maddpg = partial(jaxrl.MADDPG, warmup_steps=0, buffer_size=20_000)
    spread = partial(jaxrl.make, "simple_spread", continuous_actions=True)
    work = {
        "PPO, Box actions": (ppo(), jaxrl.make("Pendulum-v1"), 20),
        "PPO, 480 environments": (ppo(num_envs=480), jaxrl.make("Pendulum-v1"), 2),
        "PPO, 384-wide": (ppo(**wide), jaxrl.make("Pendulum-v1"), 2),
        "PPO, 384-wide, bfloat16": (
            ppo(**wide, precision="bfloat16"),
            jaxrl.make("Pendulum-v1"),
            2,
        ),
        "PPO, images": (ppo(), jaxrl.make("Breakout-MinAtar"), 2),
        "PPO, memory": (ppo(memory=64), jaxrl.make("Pendulum-v1"), 4),
        **{f"MAPPO, {n} agents": (ppo(), spread(N=n), 2) for n in (2, 6, 24)},
        **{f"MADDPG, {n} agents": (maddpg(), spread(N=n), 1) for n in (2, 6, 24)},
    }
    for name, (agent, env, iterations) in work.items():
        steps = agent.num_envs * agent.rollout_steps * iterations
        yield name, steps, partial(jaxrl.train, agent, env, 0, steps=steps)


def main() -> None:
    groups = {group.__name__: group for group in (estimators, policies, replay, training)}
    flags = harness.parser(__doc__)
    flags.add_argument("--work", nargs="+", choices=groups, default=list(groups))
    args = flags.parse_args()
    rows, details = [], {}
    for group in args.work:
        for name, units, call in groups[group]():
            timer = harness.timer(lambda call=call: jax.block_until_ready(call()), 0.03)
            time = details[name] = harness.race({name: timer}, args.rounds)[name]
            rows.append(
                {"call": name, "us": 1e6 * time["seconds"], "spread %": harness.spread(time)}
                | {"ns a unit": 1e9 * time["seconds"] / units, "compile s": time["compile"]}
            )
    harness.report(rows, details, args.json)


if __name__ == "__main__":
    main()
