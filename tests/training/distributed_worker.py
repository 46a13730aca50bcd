"""One of the two processes of test_distributed.py. It prints what it saw as JSON."""

import json
import sys

import jax
import numpy as np

import jaxrl
from tests.training.toys import Climber, Target


def toys(mesh):
    """Results that do not depend on how the devices are divided among processes."""
    run = jaxrl.train(Climber(), Target(), 0, steps=320, mesh=mesh)
    runs = jaxrl.sweep(Climber(), Target(), 0, steps=320, seeds=3)
    return {"train": run.metrics["slope"].tolist(), "sweep": runs.metrics["slope"].tolist()}


def main(address, process):
    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(
        coordinator_address=address,
        coordinator_bind_address=address,
        num_processes=2,
        process_id=process,
        local_device_ids=[0],
        cluster_detection_method="deactivate",
        initialization_timeout=120,
    )
    seen, env = toys(2), jaxrl.make("CartPole-v1")
    sizes = {"num_envs": 16, "rollout_steps": 128, "epochs": 4, "minibatches": 8}
    agent = jaxrl.PPO(**sizes, gamma=0.99, lam=0.95, actor_lr=1e-3, critic_lr=2e-3)
    run = jaxrl.fit(agent, env, 0, steps=150_000, out="run", mesh=2)
    seen["weights"] = np.concatenate([np.ravel(x) for x in jax.tree.leaves(run.policy)]).tolist()
    if process == 1:  # a policy needs no other process
        seen["return"] = float(jaxrl.evaluate(run.policy, env, 1).returns.mean())
        seen["diverged"] = bool(run.diverged)
    print("\n" + json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
