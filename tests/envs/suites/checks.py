"""What the tests of all device suites share."""

import jax
import numpy as np

import jaxrl
from jaxrl.models.encoding import example
from jaxrl.training import stepping

KEY = jax.random.key(0)


def episode(env, choose, key=KEY):
    """Each step of one episode: its key, its action and what the library's stepping made of it."""
    step = jax.jit(stepping.step)
    envs = jax.jit(stepping.reset)(env, key[None])
    for time in range(2000):
        own = jax.random.fold_in(key, time)
        action = np.asarray(choose(time, first(envs.obs)), env.spec.action.dtype)
        envs, result, ended = step(env, own[None], envs, action[None])
        yield own, action, first(result)
        if ended[0]:
            return


def first(tree):
    return jax.tree.map(lambda x: np.asarray(x)[0], tree)


def refusal(name):
    """None if the environment `name` traces, and otherwise the sentence that refuses it."""
    try:
        env = jaxrl.make(name)
    except jaxrl.JaxrlError as error:
        assert "\n" not in str(error)
        return str(error)

    def once(keys):
        action = example(env.spec.action, (1, *env.spec.team_shape))
        return stepping.step(env, keys, stepping.reset(env, keys), action)

    result = jax.eval_shape(once, KEY[None])[1]
    assert result.reward.shape == (1, *env.spec.team_shape)
    return None


def assert_draws(env):
    picture = env.render(jax.jit(env.reset)(KEY)[0])
    assert picture.dtype == np.uint8 and picture.shape[2] == 3 and picture.std() > 5
