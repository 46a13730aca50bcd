import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh

import jaxrl
from jaxrl.ops.minibatch import merge_leading
from jaxrl.training import iteration, sharding
from jaxrl.training.driver import Driver
from tests.probes import Quiz, Team, small_ppo, small_sac
from tests.training.toys import Climber, Target, assert_close, compilations, small_maddpg

# Plain descent without clipping, so that a gradient of the wrong size shows in the weights.
PLAIN = {"optimizer": optax.sgd, "max_grad_norm": None, "actor_lr": 0.1, "critic_lr": 0.1}


@pytest.fixture(scope="module")
def mesh():
    return sharding.as_mesh(Mesh(np.array(jax.devices("cpu")), ("any_name",)))


def on_shards(learn, mesh, state, batch, axis):
    """`learn(state, batch)`, with `batch` split along `axis`."""
    split, inputs = sharding.layout(state), (state, jaxrl.PerEnv(batch, axis))
    specs = sharding.layout(inputs), (split, jax.P())
    return jax.jit(lambda x: sharding.on_shards(lambda s, b: learn(s, b.value), mesh, x, *specs))(
        inputs
    )


@pytest.mark.parametrize("env", [Quiz(), Team()], ids=["single", "agents that leave"])
def test_a_sharded_ppo_step_equals_the_step_on_one_device(env, mesh):
    agent = small_ppo(epochs=1, minibatches=1, normalize_rewards=True, **PLAIN)
    gather = jax.jit(iteration.collect)
    state, rollout, _ = gather(agent, env, jaxrl.init(agent, env, 0, steps=1))
    if env.spec.agents:  # the shards must hold unequal numbers of agents
        alive = rollout.obs.alive.at[: len(rollout.reward) // 2, :2, 0].set(False)
        rollout = rollout.replace(obs=rollout.obs.replace(alive=alive))

    def learn(state, rollout):
        return agent.update(state, rollout, jax.random.key(1), 0.0)

    whole, split = (on_shards(learn, m, state.agent, rollout, 1) for m in (None, mesh))
    assert whole[1]["actor_grad_norm"] > 0.01
    assert_close(split, whole, 1e-4)


@pytest.mark.parametrize("critic", ["team", "per_agent"])
def test_a_sharded_maddpg_step_equals_the_step_on_one_device(critic, mesh):
    agent, env = small_maddpg(critic=critic, **PLAIN), Team(continuous=True)
    state, rollout, _ = jax.jit(iteration.collect)(agent, env, jaxrl.init(agent, env, 0, steps=1))
    batch = merge_leading(rollout)  # in order of time, so the shards hold unequal numbers of agents
    assert len(set(batch.obs.alive.reshape(2, -1).sum(1).tolist())) == 2

    def learn(state, batch):
        return agent.learn(state, batch, jax.random.key(1))

    whole, split = (on_shards(learn, m, state.agent, batch, 0) for m in (None, mesh))
    assert whole[1]["actor_grad_norm"] > 0.01
    assert_close(split, whole, 1e-4)


@pytest.mark.parametrize(
    ("agent", "env"),
    [(small_maddpg(), Team()), (small_sac(), Team(continuous=True)), (small_ppo(memory=4), Quiz())],
    ids=["MADDPG", "SAC", "PPO with memory"],
)
def test_all_that_is_replicated_stays_equal_on_the_shards(agent, env, mesh):
    run = jaxrl.train(agent, env, 0, steps=384, mesh=mesh)
    assert not run.diverged and run.metrics["actor_grad_norm"][-1] > 0
    for x in jax.tree.leaves(run.state.agent):
        if x.is_fully_replicated:
            np.testing.assert_array_equal(*(part.data for part in x.addressable_shards))


def test_a_sharded_run_splits_its_copies_and_shares_what_it_learns(mesh):
    run = jaxrl.train(Climber(), Target(), 0, steps=1280, mesh=mesh)
    first, second = (part.data for part in run.state.agent.replay.value.addressable_shards)
    assert first.shape == (4, 4) and not np.allclose(first, second)  # each has keys of its own
    assert len({float(part.data) for part in run.state.agent.params.addressable_shards}) == 1
    assert run.policy == pytest.approx(1, abs=0.3) and len(run.policy.devices()) == 1
    assert run.steps == 1280 and (run.metrics["episodes"] == 8).all()


def test_a_sharded_ppo_run_learns_and_is_used_as_any_other(mesh, tmp_path):
    agent, env = small_ppo(actor_lr=0.02, target_kl=0.5), Quiz(answer="discrete")
    run = jaxrl.train(agent, env, 0, steps=3000, mesh=mesh)
    assert not run.diverged
    jaxrl.save_policy(tmp_path / "policy", run.policy)
    for policy in (run.policy, jaxrl.load_policy(tmp_path / "policy")):
        np.testing.assert_array_equal(jaxrl.evaluate(policy, env, 1, episodes=8).returns, 0)


class Hollow(Target):
    def reset(self, key):
        time, obs = super().reset(key)
        return (time, np.zeros(0)), obs

    def step(self, key, state, action):
        time, result = super().step(key, state[0] + state[1].sum(), action)
        return (time, state[1] + jnp.array([])), result


def test_a_state_may_hold_empty_arrays(mesh):
    with Driver(Climber(), Hollow(), mesh) as driver:
        _, rows = driver.advance(driver.start(jax.random.key(0), 40), 40)
    assert_close(rows, jaxrl.train(Climber(), Target(), 0, steps=1280, mesh=mesh).metrics)


def test_train_on_a_mesh_can_be_traced(mesh):
    def slopes(key):
        return jaxrl.train(Climber(), Target(), key, steps=1280, mesh=mesh).metrics["slope"]

    keys = jax.random.split(jax.random.key(0))
    assert_close(jax.jit(jax.vmap(slopes))(keys)[1], slopes(keys[1]))


def test_a_mesh_of_one_device_changes_nothing():
    one = Mesh(np.array(jax.devices()[-1:]), ("x",))
    runs = [jaxrl.train(Climber(), Target(), 0, steps=64, mesh=m) for m in (None, 1, one)]
    assert_close(runs[1:], runs[:1] * 2)


def test_chunks_on_a_mesh_equal_a_whole_run_also_after_a_trip_to_the_host(mesh):
    whole = jaxrl.train(Climber(), Target(), 0, steps=1280, mesh=mesh)
    with Driver(Climber(), Target(), mesh) as driver, compilations("_chunk") as compiled:
        state, early = driver.advance(driver.start(jax.random.key(0), 40), 15)
        stored = sharding.fetch(state)
        assert isinstance(stored.agent.replay.value, np.ndarray)
        state, late = driver.advance(driver.resume(stored), 20)
        state, last = driver.advance(state, 5)
    assert len(compiled) == 1
    assert_close(state, whole.state)
    assert_close(np.concatenate([x["slope"] for x in (early, late, last)]), whole.metrics["slope"])


def test_divergence_in_one_shard_stops_all(mesh):
    with Driver(Climber(), Target(), mesh) as driver:
        state = sharding.fetch(driver.start(jax.random.key(0), 40))
        times = state.envs.value.state.copy()
        times[-1] = np.nan
        state = state.replace(envs=jaxrl.PerEnv(state.envs.value.replace(state=times)))
        state, rows = driver.advance(driver.resume(state), 10)
    assert len(rows["slope"]) == 1 and "observation" in state.divergence.describe()


class Solitary(Climber):
    def update(self, state, rollout, key, progress):
        return super().update(state, rollout, key, progress)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (Solitary(), "must take `axis_name`"),
        (Climber(num_envs=3), "num_envs must be a multiple of the mesh's 2 devices; got 3"),
        (
            small_ppo(num_envs=2, rollout_steps=3, minibatches=2),
            "batch must be a multiple .* got 3",
        ),
        (small_ppo(num_envs=4, minibatches=4, memory=8), "On each of the mesh's 2 devices"),
        (jaxrl.MADDPG(num_envs=2, batch_size=9), "batch must be a multiple"),
        (jaxrl.MADDPG(replay="host"), "on the host cannot use a mesh"),
    ],
)
def test_agents_that_cannot_be_sharded(agent, message, mesh):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.train(agent, Quiz(), 0, steps=1, mesh=mesh)
    assert sharding.auto_shards(agent, Quiz(), 2) == 1


@pytest.mark.parametrize(
    ("bad", "message"), [(4096, "JAX has"), (0, "at least 1"), ("all", "Mesh or a number")]
)
def test_bad_meshes(bad, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.train(Climber(), Target(), 0, steps=1, mesh=bad)


def test_auto_shards_splits_only_large_work_and_only_evenly():
    large = small_ppo(num_envs=12, rollout_steps=2**16, minibatches=1)
    assert [sharding.auto_shards(large, Target(), n) for n in (1, 2, 5, 16)] == [1, 2, 4, 12]
    assert sharding.auto_shards(small_ppo(), Target(), 2) == 1


def test_a_subclass_that_takes_axis_name_gets_it_and_may_pass_it_on(mesh):
    class Counting(jaxrl.PPO):
        def update(self, state, rollout, key, progress, axis_name=None):
            state, metrics = super().update(state, rollout, key, progress, axis_name=axis_name)
            return state, metrics | {"shards": jax.lax.psum(1.0, axis_name)}

    assert jaxrl.train(small_ppo(Counting), Quiz(), 0, steps=1, mesh=mesh).metrics["shards"] == 2
