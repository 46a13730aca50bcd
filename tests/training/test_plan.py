"""What a run is expected to need, and what the machine allows."""

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.cli import runtime
from jaxrl.core import memory
from jaxrl.training.footprint import footprint
from jaxrl.training.plan import plan
from tests.probes import KEY, Quiz


class Screen:
    spec = jaxrl.EnvSpec(jaxrl.Box(0, 255, (32, 32, 3), np.uint8), jaxrl.Discrete(2))

    def reset(self, key):
        return 0, jax.random.bits(key, (32, 32, 3), np.uint8)

    def step(self, key, state, action):
        return state, jaxrl.TimeStep(self.reset(key)[1], action, action == 1)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="other compilers add workspaces")
@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (jaxrl.PPO(num_envs=512, rollout_steps=32, minibatches=1), Screen()),
        (jaxrl.PPO(num_envs=512, minibatches=1, actor_hidden=(1024, 1024)), Quiz()),
        (jaxrl.MADDPG(batch_size=8192, buffer_size=8000), Screen()),
    ],
)
def test_the_estimate_is_near_the_compiled_programs_need(agent, env):
    train = jax.jit(lambda key: jaxrl.train(agent, env, key, steps=10**5).state)
    analysis = train.lower(KEY).compile().memory_analysis()
    need = analysis.temp_size_in_bytes + analysis.output_size_in_bytes
    estimate = sum(size for size, _ in footprint(*plan(agent, env, 10**5)).values())
    assert 0.8 < estimate / need < 2


@pytest.mark.parametrize("kind", [jaxrl.PPO, jaxrl.MADDPG])
def test_networks_that_cannot_fit_are_refused(kind):
    with pytest.raises(jaxrl.InputError, match=r"networks would take [\d,.]+ GiB.*narrower"):
        jaxrl.train(kind(actor_hidden=(200_000, 200_000)), Quiz(), KEY, steps=1)


VERSION_1 = {
    "cgroup": "3:memory:/job/task\n2:cpu,cpuacct:/job/task",
    "memory/job/memory.limit_in_bytes": "1000",
    "cpu,cpuacct/job/task/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/job/task/cpu.cfs_period_us": "100000",
    "cpu,cpuacct/job/cpu.cfs_quota_us": "50000",
    "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
}
VERSION_2 = {
    "cgroup": "0::/job/task",
    "job/task/memory.max": "max",
    "job/memory.max": "1000",
    "job/task/cpu.max": "max 100000",
    "job/cpu.max": "50000 100000",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_the_limits_of_a_cgroup_and_of_those_above_it_count(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "cgroup")
    assert (memory.host_memory(), runtime.cores()) == (1000, 1)
