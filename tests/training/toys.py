"""An agent and an environment that compile in a moment, for testing the loops around them."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

import jaxrl
from jaxrl.core.config import count, number
from jaxrl.ops.parallel import pmean_over


class Target(jaxrl.Config):
    """Episodes of four steps, which reward actions near 1."""

    @property
    def spec(self):
        return jaxrl.EnvSpec(jaxrl.Box(0, 4, (1,)), jaxrl.Box(-np.inf, np.inf, (1,)))

    def reset(self, key):
        return 0.0, jnp.zeros(1)

    def step(self, key, time, action):
        reward = -jnp.square(action[0] - 1)
        return time + 1, jaxrl.TimeStep(time[None] + 1, reward, False, time >= 3)


class Guess(struct.PyTreeNode):
    params: jax.Array
    replay: jaxrl.PerEnv  # the last rollout's actions


class Climber(jaxrl.Config):
    """REINFORCE on the mean of one Gaussian."""

    num_envs: int = count(8, "")
    rollout_steps: int = count(4, "")
    lr: float = number(0.1, "")
    noise: float = number(0.5, "")

    def init(self, key, spec):
        actions = jnp.zeros((self.rollout_steps, self.num_envs))
        return Guess(jnp.zeros(()), jaxrl.PerEnv(actions, axis=1))

    def act(self, state, obs, key):
        noise = jax.random.normal(key, obs.shape)
        return state, state.params + self.noise * noise, noise[:, 0]

    def update(self, state, rollout, key, progress, axis_name=None):
        slope = pmean_over(jnp.mean(rollout.reward * rollout.extras) / self.noise, axis_name)
        replay = state.replay.replace(value=rollout.action[..., 0])
        return Guess(state.params + self.lr * slope, replay), {"slope": slope}

    def policy(self, state):
        return state.params


def small_maddpg(**changes):
    sizes = {"num_envs": 4, "rollout_steps": 8, "batch_size": 16, "update_every": 16}
    networks = {"actor_hidden": 8, "critic_hidden": 8}
    return jaxrl.MADDPG(**sizes | networks | {"buffer_size": 128, "warmup_steps": 64} | changes)


def assert_close(actual, expected, tolerance=1e-5):
    def check(a, b):
        if jax.dtypes.issubdtype(a.dtype, jax.dtypes.prng_key):
            a, b = jax.random.key_data(a), jax.random.key_data(b)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)

    jax.tree.map(check, actual, expected)


@contextlib.contextmanager
def compilations(name):
    """A list that gains an entry each time that the function `name` is compiled."""
    seen = []

    def listen(event, duration, fun_name="", **_):
        if event.endswith("backend_compile_duration") and name in fun_name:
            seen.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
