"""`Policy` by itself, and under `evaluate`."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import Box, Discrete, EnvSpec, MultiDiscrete, Policy
from jaxrl.envs import from_gymnasium
from jaxrl.models.torsos import new_layer
from tests.probes import KEY, Quiz

SEEN = Box(-np.inf, np.inf, (3,))
OBS = np.random.default_rng(0).normal(size=(4, 50, 3))


def policy_for(action, observation=SEEN, **options):
    spec = EnvSpec(observation, action)
    return jax.jit(lambda key: Policy.create(key, spec, jaxrl.MLP((8,)), **options))(KEY)


@pytest.fixture(scope="module")
def policy():
    return policy_for(Discrete(4))


def test_one_observation_a_list_and_a_batch_agree(policy):
    actions = policy.act(OBS)
    assert actions.shape == (4, 50)
    assert len(np.unique(actions)) > 1
    assert policy.act(OBS[1, 2].tolist()) == actions[1, 2]
    assert policy.act([1, 0, -2]) == policy.act(np.float32([1, 0, -2]))
    np.testing.assert_array_equal(jax.vmap(policy.act)(OBS), actions)
    assert policy.act(OBS[0, :0]).shape == (0,)


def test_a_key_makes_it_sample(policy):
    np.testing.assert_array_equal(policy.act(OBS, key=KEY), policy.act(OBS, key=0))
    assert (policy.act(OBS, key=0) != policy.act(OBS, key=1)).mean() > 0.5


def test_masked_actions_are_never_taken_and_add_no_entropy():
    policy, mask = policy_for(MultiDiscrete([2, 3])), np.tile([0, 1, 1, 0, 1], (4, 50, 1))
    for key in None, KEY:
        actions = policy.act(OBS, key=key, mask=mask).reshape(-1, 2)
        assert np.unique(actions, axis=0).tolist() == [[1, 0], [1, 2]]
    entropy = policy.distribution(jaxrl.Observation(OBS, mask=mask)).entropy()
    np.testing.assert_allclose(entropy, np.log(2), atol=1e-3)


def test_continuous_actions_keep_their_shape_and_only_real_bounds():
    space = Box([[10, -np.inf], [0, 3]], [[12, np.inf], [np.inf, 3]])
    actions = np.asarray(policy_for(space, head=jaxrl.GaussianHead(5)).act(OBS, key=KEY)).reshape(
        -1, 2, 2
    )
    assert ((actions >= space.low) & (actions <= space.high)).all()
    assert actions[:, 0, 1].min() < -5 < 5 < actions[:, 1, 0].max()


def test_it_carries_its_own_normaliser(policy):
    near, far = policy.update_statistics(OBS), policy.update_statistics(100 + 30 * OBS)
    np.testing.assert_array_equal(near.act(OBS), far.act(100 + 30 * OBS))


@pytest.mark.parametrize(
    "space",
    [
        gymnasium.spaces.Box(-0.3, 0.3, (2,), np.float64),
        gymnasium.spaces.Box(-0.3, 0.3, (2,), np.float16),
        gymnasium.spaces.MultiDiscrete([2, 3], np.int8),
        gymnasium.spaces.MultiBinary(3),
    ],
    ids=str,
)
def test_an_action_is_in_the_environments_own_space(space, tmp_path):
    class Task(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Box(-9, 9, (3,)), space

        def reset(self, *, seed=None, options=None):
            return np.zeros(3, np.float32), {}

    policy = Policy.create(KEY, from_gymnasium(Task).spec, jaxrl.MLP((8,)))
    extreme = policy.replace(params=jax.tree.map(lambda x: 100 * x, policy.params))
    jaxrl.save_policy(tmp_path / "policy", extreme)
    for acting in extreme, jaxrl.load_policy(tmp_path / "policy"):
        actions = [acting.act(obs) for obs in OBS[0]]
        assert all(space.contains(x) and x.dtype == space.dtype for x in actions)


def test_values_that_mean_nothing_are_refused(policy, tmp_path):
    broken = policy.replace(params=jax.tree.map(lambda x: x * np.nan, policy.params))
    for use, message in [
        (lambda: broken.act(OBS), "policy must have finite weights; got nan in policy.params"),
        (lambda: jaxrl.save_policy(tmp_path / "a", broken), "must have finite weights"),
        (lambda: jaxrl.export_policy(tmp_path / "b", broken), "must have finite weights"),
        (lambda: policy.act([0, np.nan, 0]), "obs must be finite; got nan"),
        (lambda: policy.act([0, np.inf, 0]), "obs must be finite; got inf"),
        (lambda: policy_for(SEEN, Discrete(2)).act(3), r"obs must be in Discrete\(n=2.*got 3"),
    ]:
        with pytest.raises(jaxrl.InputError, match=message):
            use()
    assert not list(tmp_path.iterdir())


def test_bad_input_is_named(policy):
    nested, box = policy_for(Discrete(2), Quiz(cue="nested").spec.observation), policy_for(SEEN)
    for act, message in [
        (lambda: policy.act([1, 2]), r"obs must have shape \(3,\)"),
        (lambda: policy.act((np.zeros(3), {})), "obs must"),  # what Gymnasium's reset returns
        (lambda: policy.act(OBS[0, 0], mask=[1, 0]), r"mask must have shape \(4,\)"),
        (lambda: box.act(OBS, mask=OBS > 0), "mask applies to discrete actions"),
        (lambda: nested.act({"speed": 0}), r"keys \['lights', 'speed'\]"),
        (lambda: nested.act({"speed": [0, 0], "lights": [[0, 0]]}), "same batch axes"),
    ]:
        with pytest.raises(jaxrl.InputError, match=message):
            act()


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 8), (8, 3), (256, 256)])
def test_new_layers_are_orthogonal(inputs, outputs):
    kernel = new_layer(KEY, inputs, outputs, 2.0)["kernel"]
    np.testing.assert_allclose(np.linalg.svd(np.asarray(kernel), compute_uv=False), 2, atol=5e-3)


@pytest.mark.usefixtures("exact_products")
def test_an_mlps_gradient_is_that_of_plain_layers():
    mlp, x = jaxrl.MLP((5, 4), "tanh"), np.float32(OBS[0])

    def plain(variables, x):
        for layer in variables["params"].values():
            x = jnp.tanh(x @ layer["kernel"].T + layer["bias"])
        return x

    def gradient(apply):
        both = jax.jit(jax.grad(lambda *a: jnp.sin(apply(*a)).sum(), (0, 1)))(mlp.init(KEY, x), x)
        return jax.flatten_util.ravel_pytree(both)[0]

    np.testing.assert_allclose(gradient(mlp.apply), gradient(plain), atol=1e-4)


class Lottery:
    """An episode lasts 1 or 30 steps, by a fair coin, and pays the action at each."""

    spec = EnvSpec(SEEN, Discrete(4))

    def reset(self, key):
        return jnp.where(jax.random.bernoulli(key), 1, 30), jnp.ones(3)

    def step(self, key, left, action):
        reward = jnp.where(left > 0, action + 1, jnp.nan)
        return left - 1, jaxrl.TimeStep(jnp.ones(3), reward, left == 1)


def test_evaluation_favours_no_short_episode_and_has_no_noise(policy):
    scores = jaxrl.evaluate(policy, Lottery(), KEY, episodes=400)
    assert float(scores.lengths.mean()) == pytest.approx(15.5, abs=2.5)
    np.testing.assert_array_equal(scores.returns, scores.lengths * (policy.act([1, 1, 1]) + 1))
    assert scores.finished.all()


def test_evaluation_can_sample_and_says_which_episodes_it_cut(policy):
    scores = jaxrl.evaluate(policy, Lottery(), KEY, episodes=400, greedy=False, max_steps=20)
    np.testing.assert_array_equal(scores.lengths, np.where(scores.finished, 1, 20))
    cut = np.asarray(scores.returns)[~np.asarray(scores.finished)]
    assert (cut.mean(), cut.std()) == pytest.approx((50, 5), abs=1.5)  # a new draw at each step


def test_evaluation_refuses_another_task(policy):
    with pytest.raises(jaxrl.InputError, match="The policy is for"):
        jaxrl.evaluate(policy, Quiz(), KEY)
