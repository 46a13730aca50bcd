"""One of the two processes of test_distributed.py. It prints what it saw as JSON."""

import json
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from jax.experimental import multihost_utils

import jaxrl
from jaxrl.storage import blocks
from tests.training.toys import Climber, Target, small_maddpg


def toys(mesh):
    """Results that do not depend on how the devices are divided among processes."""
    run = jaxrl.train(Climber(), Target(), 0, steps=320, mesh=mesh)
    runs = jaxrl.sweep(Climber(), Target(), 0, steps=320, seeds=3)
    return {"train": run.metrics["slope"].tolist(), "sweep": runs.metrics["slope"].tolist()}


def replay_in_blocks(env):
    """Stop and resume a run whose replay is split over the processes, and is many blocks long."""
    agent, out = small_maddpg(buffer_size=4096), Path("../shared-run")
    work = {"agent": agent, "env": env, "mesh": 2, "progress": False}
    gather = mock.Mock(wraps=multihost_utils.process_allgather)
    with (
        mock.patch.object(blocks, "BLOCK_BYTES", 2048),
        mock.patch.object(multihost_utils, "process_allgather", gather),
    ):
        jaxrl.fit(key=0, steps=256, out=out, stop=lambda: True, **work)
        resumed = jaxrl.resume(out, **work)
    whole = jaxrl.fit(key=0, steps=256, **work)
    return {
        "largest gathered": max(call.args[0].nbytes for call in gather.call_args_list),
        "largest array": max(x.nbytes for x in jax.tree.leaves(whole.state.agent.replay)),
        "losses": [run.metrics["critic_loss"][-1].item() for run in (resumed, whole)],
    }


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
    from tests.probes import Quiz, small_ppo  # it makes a key, which starts the backend

    seen, env = toys(2) | replay_in_blocks(Quiz()), Quiz(answer="discrete")
    run = jaxrl.fit(small_ppo(actor_lr=0.02), env, 0, steps=3000, out="run", mesh=2)
    seen["weights"] = np.concatenate([np.ravel(x) for x in jax.tree.leaves(run.policy)]).tolist()
    if process == 1:  # a policy needs no other process
        seen["return"] = float(jaxrl.evaluate(run.policy, env, 1).returns.mean())
        seen["diverged"] = bool(run.diverged)
    print("\n" + json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
