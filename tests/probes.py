"""Tiny environments whose true values and best policies are known, and agents to suit."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl import Box, Discrete, EnvSpec, MultiDiscrete, TimeStep
from jaxrl.ops.parallel import AXIS

KEY = jax.random.key(0)
_SHARED = {
    "num_envs": 16,
    "rollout_steps": 8,
    "gamma": 0.9,
    "actor_lr": 1e-2,
    "critic_lr": 1e-2,
    "anneal_to": 0.05,
    "max_grad_norm": 0.5,
    "actor_hidden": (16,),
    "critic_hidden": (16,),
    "activation": "tanh",
    "normalize_observations": True,
}


def small_ppo(kind=jaxrl.PPO, **changes):
    """PPO with 128 steps in an iteration. A change to `...` leaves that setting out."""
    own = {"epochs": 2, "minibatches": 2, "lam": 0.9, "clip": 0.2, "entropy_coef": 0.0}
    return _small(kind, own | changes)


def small_maddpg(**changes):
    """MADDPG with 128 steps and 16 updates in an iteration, of which the first only warms up."""
    own = {"batch_size": 64, "update_every": 8, "buffer_size": 2048, "warmup_steps": 256}
    steady = {"tau": 0.1, "actor_lr": 2e-3, "output_penalty": 0.01}  # a fast actor gets stuck
    return _small(jaxrl.MADDPG, own | steady | changes)


def small_sac(**changes):
    """SAC at the sizes of `small_maddpg`."""
    sizes = {"batch_size": 64, "update_every": 8, "buffer_size": 2048, "warmup_steps": 256}
    return _small(jaxrl.SAC, sizes | {"tau": 0.1, "alpha_lr": 0.01} | changes)


def small_td3(**changes):
    """TD3 at the sizes of `small_maddpg`."""
    sizes = {"batch_size": 64, "update_every": 8, "buffer_size": 2048, "warmup_steps": 256}
    return _small(jaxrl.TD3, sizes | {"tau": 0.2, "actor_lr": 4e-3, "action_noise": 0.2} | changes)


def small_q(kind, **changes):
    """DQN or PQN, with 128 steps in an iteration."""
    own = {"num_envs": 16, "rollout_steps": 8, "gamma": 0.9, "lr": 1e-2, "hidden": (16,)}
    if kind is jaxrl.DQN:
        own |= {"batch_size": 64, "buffer_size": 2048, "warmup_steps": 256, "tau": 0.1}
    else:
        own |= {"epochs": 2, "minibatches": 2}
    return kind(**own | changes)


def weights_of(state):
    """An agent's parameters, by role."""
    if hasattr(state, "q"):
        return {"q": state.q.params}
    return {"actor": state.actor.params, "critic": state.critic.params}


def with_weights(state, params=None, targets=None):
    """`state` with other parameters, or other targets, for some roles."""
    for role, own in (params or {}).items():
        learner = getattr(state, role)
        state = state.replace(**{role: learner.replace(model=learner.model.replace(params=own))})
    for role, own in (targets or {}).items():
        state = state.replace(**{role: getattr(state, role).replace(target_params=own)})
    return state


def on_two_shards(fn, *arrays):
    """`fn` of `arrays[0]` and of `arrays[1]` as the shards of one run; they must agree."""
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), (AXIS,))
    specs = {"in_specs": jax.P(AXIS), "out_specs": jax.P(), "check_vma": False}
    return jax.jit(jax.shard_map(lambda *x: fn(*(a[0] for a in x)), mesh=mesh, **specs))(*arrays)


def _small(kind, settings):
    return kind(**{name: x for name, x in (_SHARED | settings).items() if x is not ...})


class Chain(jaxrl.Config):
    """States 0, 1, 2 pay 0, 1, 2 and lead to the next, whatever the action. Any may come first.

    Leaving state 1 ends the episode as the two flags say, and leaving state 2 terminates it.
    """

    terminates: float = 0.0
    truncates: float = 1.0
    spec = EnvSpec(Discrete(3), Box(-1, 1, (1,)))

    def reset(self, key):
        state = jax.random.randint(key, (), 0, 3)
        return state, state

    def step(self, key, state, action):
        terminated = (state == 2) | (state == 1) & (self.terminates > 0)
        later = (state + 1) % 3
        return later, TimeStep(later, state, terminated, (state == 1) & (self.truncates > 0))


# For each kind: its space, and its two cues or the two right answers to them.
CUES = {
    "array": (Box(-np.inf, np.inf, (2,)), np.float32([[1000, 0], [1001, 0]])),
    "discrete": (Discrete(2, start=5), np.array([5, 6])),
    "image": (
        Box(0, 255, (8, 8, 2), np.uint8),
        np.uint8(255 * np.eye(2)[:, None, None] * np.ones((8, 8, 1))),
    ),
    "nested": (
        jaxrl.Dict({"speed": Box(0, 1, ()), "lights": jaxrl.Tuple([MultiDiscrete([2, 3])])}),
        {"speed": np.float32([0.5, 0.5]), "lights": (np.array([[1, 0], [1, 2]]),)},
    ),
}
ANSWERS = {
    "discrete": (Discrete(3, start=-1), np.array([1, -1])),
    "multi": (MultiDiscrete([2, 3]), np.array([[1, 0], [0, 2]])),
    "box": (Box([10, -1], [12, 0]), np.float32([[10.5, -0.25], [11.5, -0.75]])),
}


class Quiz(jaxrl.Config):
    """One step: see one of two cues, and lose the squared distance to its answer."""

    cue: str = "array"
    answer: str = "box"
    scale: float = 1.0

    @property
    def spec(self):
        return EnvSpec(CUES[self.cue][0], ANSWERS[self.answer][0])

    def show(self, which):
        return jax.tree.map(lambda x: jnp.asarray(x)[which], CUES[self.cue][1])

    def reset(self, key):
        which = jax.random.randint(key, (), 0, 2)
        return which, self.show(which)

    def step(self, key, which, action):
        miss = jnp.square(action - jnp.asarray(ANSWERS[self.answer][1])[which]).sum()
        return which, TimeStep(self.show(which), -self.scale * miss, True)


class Team(jaxrl.Config):
    """Two unequal agents each answer a cue of their own, for three steps.

    The first leaves after one step, and its observations and rewards are then `junk`. An action
    that is padding, out of bounds or masked makes the reward NaN.
    """

    continuous: bool = False
    junk: float = 0.0

    @property
    def spec(self):
        boxes = Box(2, 4, (1,)), Box(-1, 1, (2,))
        first, second = boxes if self.continuous else (Discrete(2), Discrete(4))
        members = {"first": (Box(-1, 1, (1,)), first), "second": (Box(-1, 1, (2,)), second)}
        return EnvSpec.of_team(members)

    def show(self, cues):
        """What the agents see of `cues`, which are 0 or 1. The second may not take action 3."""
        value = jnp.stack([2.0 * cues - 1, jnp.zeros(2)], -1)
        mask = jnp.array([[1, 1, 1, 1], [1, 1, 1, 0]])
        return jaxrl.Observation(value, mask=None if self.continuous else mask)

    def answers(self, cues):
        if self.continuous:
            return jnp.array([[2.5 + cues[0], 0], [cues[1] - 0.5, 0.5 - cues[1]]])
        return cues * np.array([1, 2])

    def reset(self, key):
        cues = jax.random.randint(key, (2,), 0, 2)
        return (0, cues), self.show(cues)

    def step(self, key, state, action):
        (time, cues), (_, later) = state, self.reset(key)[0]
        if self.continuous:
            legal = (
                (action >= np.array([[2, 0], [-1, -1]])) & (action <= np.array([[4, 0], [1, 1]]))
            ).all()
        else:
            legal = (action < np.array([2, 3])).all() & jnp.issubdtype(action.dtype, jnp.integer)
        reward = 1.0 - jnp.square(action - self.answers(cues)).reshape(2, -1).sum(1)
        first = np.array([True, False])
        reward = jnp.where(legal, jnp.where(first & (time > 0), self.junk, reward), jnp.nan)
        obs = self.show(later)
        obs = obs.replace(value=obs.value.at[0].set(self.junk))
        return (time + 1, later), TimeStep(obs, reward, first & (time == 0), ~first & (time == 2))
