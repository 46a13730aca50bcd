"""The cooperative navigation task of Lowe et al. (2017), on the device."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.core.config import Config, choice, count, number
from jaxrl.core.records import TimeStep
from jaxrl.core.spaces import Box, Discrete
from jaxrl.core.spec import EnvSpec
from jaxrl.ops.distributions import one_hot
from jaxrl.ops.moments import safe_sqrt

AGENT_RADIUS = 0.15
LANDMARK_RADIUS = 0.05
_DT, _DAMPING, _THRUST = 0.1, 0.25, 5.0
_STIFFNESS, _SOFTNESS = 100.0, 1e-3  # of a contact


class World(struct.PyTreeNode):
    """Agents' positions and velocities, and landmarks' positions, each `[N, 2]`."""

    position: jax.Array
    velocity: jax.Array
    landmarks: jax.Array
    time: jax.Array


class SimpleSpread(Config):
    """N agents must cover N landmarks without colliding. It matches mpe2's simple_spread_v4."""

    N: int = count(3, "The number of agents, and of landmarks.")
    local_ratio: float = number(0.5, "The weight of collisions against distances.", high=1)
    max_cycles: int = count(25, "The length of an episode, which ends by truncation.")
    continuous_actions: bool = choice(False, "Five pushes in [0, 1] in place of a choice of five.")

    @property
    def spec(self) -> EnvSpec:
        """Its spaces and agents. The state is all agents' observations, so none is declared."""
        return EnvSpec(
            Box(-np.inf, np.inf, (6 * self.N,)),
            Box(0, 1, (5,)) if self.continuous_actions else Discrete(5),
            agents=tuple(f"agent_{i}" for i in range(self.N)),
            cooperative=True,
            sets=observed_sets(self.N),
            time_limit=self.max_cycles,
        )

    def reset(self, key: jax.Array) -> tuple[World, jax.Array]:
        """Everything at rest, placed at random in [-1, 1]^2."""
        position, landmarks = jax.random.uniform(key, (2, self.N, 2), jnp.float32, -1, 1)
        world = World(position, jnp.zeros_like(position), landmarks, jnp.int32(0))
        return world, self.observe(world)

    def step(self, key: jax.Array, world: World, action: jax.Array) -> tuple[World, TimeStep]:
        """Push: nowhere, -x, +x, -y, +y. Positions move by the velocity from before the push."""
        push = jnp.clip(action, 0, 1) if self.continuous_actions else one_hot(action[:, None], (5,))
        force = _THRUST * (push[:, 2::2] - push[:, 1::2]) + _contact(world.position)
        world = world.replace(
            position=world.position + _DT * world.velocity,
            velocity=(1 - _DAMPING) * world.velocity + _DT * force,
            time=world.time + 1,
        )
        uncovered = _distances(world.position, world.landmarks).min(0).sum()
        collisions = (_distances(world.position, world.position) < 2 * AGENT_RADIUS).sum(0) - 1
        reward = -(1 - self.local_ratio) * uncovered - self.local_ratio * collisions
        return world, TimeStep(self.observe(world), reward, False, world.time >= self.max_cycles)

    def observe(self, world: World) -> jax.Array:
        """`[N, 6N]`: velocity, position, landmarks and others relative to self, silent messages."""
        n, own = self.N, world.position[:, None]
        earlier = np.tri(n, n - 1, k=-1, dtype=bool)[..., None]
        others = jnp.where(earlier, world.position[None, :-1], world.position[None, 1:]) - own
        parts = (
            world.velocity[:, None],
            own,
            world.landmarks[None] - own,
            others,
            jnp.zeros_like(others),
        )
        return jnp.concatenate(parts, axis=1).reshape(n, 6 * n)


def observed_sets(n: int) -> tuple[tuple[int, int, int], ...]:
    """Where an observation lists several landmarks, and several other agents."""
    return tuple(run for run in ((4, n, 2), (4 + 2 * n, n - 1, 2)) if run[1] > 1)


def _distances(a: jax.Array, b: jax.Array) -> jax.Array:
    dx, dy = (a[:, None, axis] - b[None, :, axis] for axis in range(2))
    return safe_sqrt(dx * dx + dy * dy)


def _contact(position: jax.Array) -> jax.Array:
    """The force with which overlapping agents push apart; none between two at the same point."""
    distance = _distances(position, position)
    overlap = _SOFTNESS * jax.nn.softplus((2 * AGENT_RADIUS - distance) / _SOFTNESS)
    strength = _STIFFNESS * overlap / jnp.where(distance > 0, distance, 1)
    return (strength[..., None] * (position[None] - position[:, None])).sum(0)
