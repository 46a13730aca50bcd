"""A one-step task is learnt however its observations, rewards and actions are written."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import jaxrl
from jaxrl import Box, Discrete, EnvSpec, TimeStep
from tests.probes import KEY, small_maddpg, small_ppo

SHAPES = [(), (3,), (2, 2, 2), (5, 3), (8, 8, 2), (2, 1, 3, 1)]
TRIALS = 4


class Coin(struct.PyTreeNode):
    """Shows a coin in one entry, and pays for being near the action that stands for its side."""

    spec: EnvSpec = struct.field(pytree_node=False)
    answers: tuple = struct.field(pytree_node=False)
    obs_scale: float = 1.0
    obs_offset: float = 0.0
    reward_scale: float = 1.0
    reward_offset: float = 0.0

    def show(self, side):
        shape = self.spec.observation.shape
        seen = jnp.zeros(shape).at[tuple(size // 2 for size in shape)].set(side)
        return self.obs_offset + self.obs_scale * seen

    def miss(self, side, action):
        """The distance from the right answer, where the other side's is at 1."""
        tails, heads = self.answers
        return jnp.abs((action.sum() - tails) / (heads - tails) - side)

    def reset(self, key):
        side = jax.random.bernoulli(key).astype(jnp.float32)
        return side, self.show(side)

    def step(self, key, side, action):
        reward = self.reward_offset + self.reward_scale * (1 - self.miss(side, action))
        return side, TimeStep(self.show(side), reward, True)


def worst_miss(agent, env, steps=128 * 40):
    policy = jaxrl.train(agent, env, KEY, steps=steps).policy
    return max(float(env.miss(side, policy.act(env.show(side)))) for side in (0.0, 1.0))


def random_actions(rng, kind):
    """A space of this kind with random bounds, and two answers inside it."""
    if kind == "discrete":
        start = int(rng.integers(-100, 100))
        return Discrete(2, start), (start, start + 1)
    width = 10 ** rng.uniform(-3, 3)
    low = width * rng.uniform(-100, 100)
    if kind == "bounded":
        return Box(low, low + width, (1,)), (low + width / 4, low + 3 * width / 4)
    bound = round(rng.uniform(-100, 100))
    nearest = max(bound, -1)  # one bound gives no scale, so the search starts as near 0 as it may
    if kind == "above":
        return Box(bound, np.inf, (1,)), (nearest + 1, nearest + 2)
    return Box(-np.inf, -bound, (1,)), (-nearest - 1, -nearest - 2)


def random_units(rng):
    """A scale of any size, and an offset that leaves float32 three digits to tell it by."""
    scale = 10 ** rng.uniform(-6, 6)
    return scale, scale * rng.choice([0, 1, -1]) * 10 ** rng.uniform(0, 4)


@pytest.mark.parametrize(
    ("make", "kind", "shape"),
    [
        *zip([small_ppo] * 6, ["bounded", "above", "discrete", "below"] * 2, SHAPES, strict=False),
        *zip([small_maddpg] * 6, ["discrete", "bounded"] * 3, SHAPES, strict=True),
    ],
)
def test_it_is_learnt_at_any_scale_and_offset(make, kind, shape):
    rng = np.random.default_rng([len(kind), *shape])
    action, answers = random_actions(rng, kind)
    bound = rng.choice([1e12, np.inf])
    spec = EnvSpec(Box(-bound, bound, shape), action)
    for _ in range(TRIALS):
        env = Coin(spec, answers, *np.float32([*random_units(rng), *random_units(rng)]))
        assert worst_miss(make(), env) < 0.25, env


@pytest.mark.parametrize("make", [small_ppo, small_maddpg])
def test_a_dim_image_is_learnt_whatever_its_declared_range(make):
    env = Coin(EnvSpec(Box(0, 255, (8, 8, 1)), Discrete(2)), (0, 1), obs_scale=0.5, obs_offset=100)
    assert worst_miss(make(), env) == 0
