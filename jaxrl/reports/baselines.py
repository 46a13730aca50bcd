"""The returns of a trained policy, and of the blind ones that it should beat."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.core.protocols import Env, on_host
from jaxrl.core.records import as_observation
from jaxrl.core.spaces import Box
from jaxrl.core.spec import EnvSpec
from jaxrl.ops.distributions import Categorical
from jaxrl.training.acting import Actor
from jaxrl.training.evaluation import evaluate

_DEVICE_EPISODES, _HOST_EPISODES = 128, 16
_CONSTANTS = 4  # of a discrete space's actions; doing nothing is nearly always among the first


class Baselines:
    """Plays in one environment, which is made only if needed. The runs of a sweep share it."""

    def __init__(self, make_env: Callable[[], Env]) -> None:
        self._env = functools.cache(make_env)
        self.random = functools.cache(self._random)
        self.constant = functools.cache(self._constant)

    def returns(self, policy: Actor, max_steps: int, greedy: bool = True) -> np.ndarray:
        """The returns of `policy` in episodes of up to `max_steps`."""
        episodes = _HOST_EPISODES if on_host(self._env()) else _DEVICE_EPISODES
        played = evaluate(
            policy, self._env(), 0, episodes=episodes, greedy=greedy, max_steps=max_steps
        )
        return np.asarray(played.returns, float)

    def _random(self, max_steps: int) -> np.ndarray:
        """The returns of uniformly random actions."""
        return self.returns(Blind(self._env().spec), max_steps, greedy=False)

    def _constant(self, max_steps: int) -> np.ndarray:
        """For each of a few actions, the return of repeating it."""
        env = self._env()
        choices = range(min(max(env.spec.choices, default=1), _CONSTANTS))
        played = [
            evaluate(Blind(env.spec, i), env, 0, episodes=2, max_steps=max_steps) for i in choices
        ]
        return np.mean([one.returns for one in played], axis=1)


class Blind(struct.PyTreeNode):
    """A policy that obeys masks and sees nothing else.

    Given a key it acts at random. Otherwise it takes the allowed action nearest to `choice`,
    or in a Box to zero.
    """

    spec: EnvSpec = struct.field(pytree_node=False)
    choice: int = 0

    @jax.jit
    def act(self, obs: object, key: jax.Array | None = None) -> jax.Array:
        """The actions for a batch of observations."""
        seen, spec = as_observation(obs), self.spec
        batch = (len(jax.tree.leaves(seen.value)[0]), *spec.team_shape)
        shape = (*batch, spec.action_size)
        if isinstance(spec.action, Box):
            return _in_box(spec.action_box, shape, key).reshape(*batch, *spec.action.shape)
        if key is None:
            index = np.concatenate([np.arange(size) for size in spec.choices])
            logits = jnp.broadcast_to(-abs(index - self.choice), shape)
        else:
            logits = jax.random.uniform(key, shape)
        for allowed in (seen.mask, spec.action_used):
            if allowed is not None:
                logits = jnp.where(jnp.broadcast_to(allowed, shape), logits, -jnp.inf)
        chosen = Categorical(logits, spec.choices).mode().reshape(*batch, *spec.action.shape)
        return chosen + np.broadcast_to(spec.action.start, chosen.shape)


def _in_box(box: Box, shape: tuple[int, ...], key: jax.Array | None) -> jax.Array:
    """Uniform between two bounds, and otherwise normal around the allowed value nearest zero."""
    low, high, bounded = (np.broadcast_to(x, shape) for x in (box.low, box.high, box.bounded))
    rest = np.clip(0, low, high)
    if key is None:
        return jnp.asarray(rest)
    ends = np.where(bounded, low, 0), np.where(bounded, high, 0)
    inside = jax.random.uniform(key, shape, jnp.float32, *ends)
    around = rest + jax.random.normal(key, shape, jnp.float32)
    return jnp.clip(jnp.where(bounded, inside, around), low, high)
