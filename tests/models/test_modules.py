"""Researchers' own torsos: NNX, dropout, batch statistics, recurrent cells and sharing."""

import chex
import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx

import jaxrl
from tests.agents.test_memory import Recall
from tests.experiments.runs import assert_same, fit, stopping_after
from tests.probes import ANSWERS, KEY, Chain, Quiz, Team, small_ppo, small_sac

SPEC = jaxrl.EnvSpec(jaxrl.Box(-np.inf, np.inf, (2,)), jaxrl.Discrete(2))
OBS = np.float32(np.random.default_rng(0).normal(5, 2, (512, 2)))


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, momentum=0.9)(x)
        return nn.Dropout(0.25, deterministic=not train)(nn.tanh(nn.Dense(16)(x)))


class Nnx(nnx.Module):
    def __init__(self, rngs):
        self.norm, self.dropout = (
            nnx.BatchNorm(2, momentum=0.9, rngs=rngs),
            nnx.Dropout(0.25, rngs=rngs),
        )
        self.layers = nnx.List([nnx.Linear(2, 16, rngs=rngs)])

    def __call__(self, x):
        return self.dropout(nnx.tanh(self.layers[0](self.norm(x))))


each_kind = pytest.mark.parametrize(
    "make", [Linen, lambda: Nnx(nnx.Rngs(0)), lambda: Nnx], ids=["Linen", "NNX", "NNX function"]
)


@each_kind
def test_a_step_alone_drops_out_and_moves_the_batch_statistics(make):
    model = jaxrl.Model.build(
        KEY, jaxrl.Encoder.create(SPEC, normalize=False), jaxrl.Network(make(), 1)
    )
    optimizer = jaxrl.Optimizer(0.0, 1e-9, optax.adamw)

    def loss(model):
        features = model.apply(OBS).features
        return (
            (features == 0) + 0 * features + 0 * model(OBS)
        )  # a second call moves them no further

    learner, shares = jaxrl.Learner.create(model, optimizer), []
    for _ in range(2):
        learner, metrics = jax.jit(lambda x: x.step(loss, optimizer, KEY))(learner)
        shares.append(float(metrics["loss"]))
    assert shares == pytest.approx([0.25] * 2, abs=0.02) and shares[0] != shares[1]
    mean, variance = jax.tree.leaves(learner.params["batch_stats"]["running"])
    np.testing.assert_allclose(mean, 0.19 * OBS.mean(0), rtol=1e-4)
    np.testing.assert_allclose(variance, 0.81 + 0.19 * OBS.var(0), rtol=1e-4)
    assert learner.model.apply(OBS).features.all()
    np.testing.assert_allclose(learner(OBS[:1]), learner(OBS)[:1], atol=1e-5)


@each_kind
def test_it_learns_resumes_loads_and_exports(make, tmp_path):
    env, run = Quiz(), tmp_path / "run"
    torsos = {"actor_torso": make(), "actor_hidden": ...}
    fit(run, 60, small_ppo(**torsos), env, **stopping_after(2))
    (run / "config.json").write_text(
        (run / "config.json").read_text().replace('every": 0', 'every": 60')
    )
    policy = jaxrl.resume(run, agent=small_ppo(**torsos | {"actor_torso": make()}), env=env).policy
    obs = env.show(np.arange(2))
    np.testing.assert_allclose(policy.act(obs), ANSWERS["box"][1], atol=0.2)
    assert_same(jaxrl.load_policy(run, torso=make()), policy)
    exported = jaxrl.export_policy(tmp_path / "export", policy)
    np.testing.assert_allclose(exported.call(obs), policy.act(obs), atol=1e-5)


def test_an_nnx_instance_gives_its_weights_and_a_function_fresh_ones():
    def kernels(torso):
        network = jaxrl.Network(torso, 1, ensemble=2)
        return network.init(KEY, OBS[:1])["torso"]["nnx"]["layers/0/kernel"]

    module = Nnx(nnx.Rngs(3))
    np.testing.assert_array_equal(kernels(module), [module.layers[0].kernel[...]] * 2)
    assert not np.allclose(*kernels(Nnx))


def test_batch_statistics_work_in_twin_critics_of_a_team_on_a_mesh():
    class Critic(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return Linen()(jax.numpy.concatenate([x["action"], x["observation"]], 1), train)

    agent = small_sac(critic_torso=Critic(), critic_hidden=...)
    run = jaxrl.train(
        agent,
        Team(continuous=True),
        KEY,
        steps=128 * 4,
        mesh=jax.sharding.Mesh(jax.devices("cpu"), "x"),
    )
    mean, _ = jax.tree.leaves(run.state.agent.critic.params["batch_stats"]["running"])
    assert mean.shape == (2, 2, 8) and mean.any() and not run.diverged
    chex.assert_trees_all_equal(*(np.asarray(part.data) for part in mean.addressable_shards))


@pytest.mark.parametrize(
    "make",
    [
        lambda: jaxrl.Recurrent(jaxrl.MLP((16,)), nn.LSTMCell(8)),
        lambda: nnx.LSTMCell(2, 8, rngs=nnx.Rngs(0)),
    ],
    ids=["Linen", "NNX"],
)
def test_an_lstm_remembers(make):
    hidden = {"actor_hidden": ..., "critic_hidden": ...}
    agent = small_ppo(actor_torso=make(), critic_torso=make(), **hidden, actor_lr=0.03)
    policy = jaxrl.train(agent, Recall(), KEY, steps=128 * 100).policy
    assert policy.initial_memory().shape == (16,)
    assert jaxrl.evaluate(policy, Recall(), KEY, episodes=200).returns.mean() > 0.95


def test_a_shared_torso_learns_from_the_critics_loss_too():
    def only_critic(agent, prediction, batch):
        metrics = jaxrl.ppo_loss(agent, prediction, batch)[1]
        return metrics["critic_loss"], metrics

    agent = small_ppo(shared_torso=True, critic_hidden=..., loss=only_critic)
    run = jaxrl.train(agent, Chain(), KEY, steps=128 * 60)
    assert not run.state.agent.critic.params["torso"] and run.metrics["actor_grad_norm"].all()
    np.testing.assert_allclose(
        agent.value(run.state.agent, np.arange(3)), [2.52, 2.8, 2], atol=0.05
    )


class Coin(jaxrl.Distribution):
    logit: jax.Array

    def mode(self):
        return (self.logit > 0).astype(int)

    def sample(self, key):
        return jax.random.bernoulli(key, jax.nn.sigmoid(self.logit)).astype(int)

    def log_prob(self, sample):
        return jax.nn.log_sigmoid((2 * sample - 1) * self.logit).sum(-1)

    def entropy(self):
        return optax.sigmoid_binary_cross_entropy(self.logit, jax.nn.sigmoid(self.logit)).sum(-1)


class CoinHead(jaxrl.Head):
    def size(self, spec):
        return 1

    def __call__(self, outputs, params, spec, mask):
        return Coin(outputs)


def test_a_head_of_ones_own_learns_and_is_passed_again(tmp_path):
    policy = jaxrl.train(small_ppo(head=CoinHead(), memory=8), Recall(), KEY, steps=128 * 80).policy
    assert jaxrl.evaluate(policy, Recall(), KEY, episodes=200).returns.mean() > 0.95
    jaxrl.save_policy(tmp_path, policy)
    with pytest.raises(jaxrl.InputError, match="head of your own, CoinHead"):
        jaxrl.load_policy(tmp_path)
    assert_same(jaxrl.load_policy(tmp_path, head=CoinHead()), policy)


class Fourier(nnx.Module):
    def __init__(self, rngs, wave=jax.numpy.sin):
        self.frequencies, self.wave = nnx.Variable(rngs.normal((2, 4))), wave

    def __call__(self, x):
        return self.wave(x @ self.frequencies[...])


def test_an_nnx_modules_fixed_arrays_and_settings_are_its_own(tmp_path):
    policies = [jaxrl.Policy.create(jax.random.key(i), SPEC, Fourier) for i in range(2)]
    assert not np.allclose(*(policy.forward(OBS).features for policy in policies))
    jaxrl.save_policy(tmp_path, policies[0])
    assert_same(jaxrl.load_policy(tmp_path, torso=Fourier), policies[0])
    with pytest.raises(jaxrl.InputError, match="torso of your own"):
        jaxrl.load_policy(tmp_path, torso=Fourier(nnx.Rngs(0), jax.numpy.cos))
