"""Playing whole episodes of a device environment."""

import contextlib
import dataclasses
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax

from jaxrl.core.checks import is_traced
from jaxrl.core.memory import nbytes
from jaxrl.core.protocols import Env
from jaxrl.models import validity
from jaxrl.models.encoding import example
from jaxrl.ops.minibatch import merge_leading
from jaxrl.training import stepping, waves
from jaxrl.training.acting import Actor, decide, initial_carry
from jaxrl.training.compiling import jit
from jaxrl.training.waves import OnProgress, Tally

_WAVE_ENVS, _WAVE_BYTES = 8192, 2**28  # the most that play at once


class _Episodes(struct.PyTreeNode):
    """One row for each. An episode stops where it ends, and at a bad observation or reward."""

    carry: object
    envs: stepping.EnvState
    tally: Tally
    faulty: jax.Array


class _State(struct.PyTreeNode):
    time: jax.Array
    keys: jax.Array  # for acting, and for stepping
    episodes: _Episodes


def play(
    policy: Actor,
    env: Env,
    key: jax.Array,
    episodes: int,
    greedy: bool,
    max_steps: int | None,
    on_progress: OnProgress | None,
) -> Tally:
    """Many episodes take several waves, to bound memory."""
    size = nbytes(jax.eval_shape(stepping.reset, env, key[None]))
    count = -(-episodes // min(max(_WAVE_BYTES // max(size, 1), 1), _WAVE_ENVS))
    keys, width = jax.random.split(key, count), -(-episodes // count)
    # A result is traced even where the tracer is hidden, as in a plain policy's attribute.
    if is_traced(_advance(policy, env, _start(policy, env, keys[0], count=width), 0, greedy)):
        played = _play_traced(policy, env, keys, max_steps or waves.LONGEST, width, greedy)
    else:
        each = (DeviceWave.start(policy, env, greedy, k, width) for k in keys)
        played = waves.play(each, max_steps, on_progress)
    return jax.tree.map(lambda x: x[:episodes], played)


@dataclasses.dataclass
class DeviceWave:
    """Episodes of a device environment that started together."""

    policy: Actor
    env: Env
    greedy: bool
    state: _State
    stride: int = 1000

    @classmethod
    def start(cls, policy: Actor, env: Env, greedy: bool, key: jax.Array, count: int) -> Self:
        """`count` new episodes."""
        return cls(policy, env, greedy, _start(policy, env, key, count=count))

    def advance(self, until: int) -> Tally:
        self.state = _advance(self.policy, self.env, self.state, until, self.greedy)
        episodes = self.state.episodes
        tally, faulty = jax.device_get((episodes.tally, episodes.faulty))
        if faulty.any():
            validity.check_rewards(tally.returns)
            validity.check_observations(self.env.spec, jax.device_get(episodes.envs.obs))
        return tally

    def alone(self, row: int) -> contextlib.nullcontext[Self]:
        single = _row(self.state, row)
        return contextlib.nullcontext(dataclasses.replace(self, state=single))


@jax.jit
def _row(state: _State, row: int) -> _State:
    return state.replace(episodes=jax.tree.map(lambda x: x[row][None], state.episodes))


@partial(jax.jit, static_argnames=("width", "greedy"))
def _play_traced(
    policy: Actor, env: Env, keys: jax.Array, max_steps: int, width: int, greedy: bool
) -> Tally:
    """Nothing can be refused here, so what would be refused has a return of NaN."""

    def wave(key: jax.Array) -> Tally:
        state = _advance(policy, env, _start(policy, env, key, count=width), max_steps, greedy)
        tally, faulty = state.episodes.tally, state.episodes.faulty
        faulty |= validity.has_bad_weights(policy)
        unknown = jnp.full_like(tally.returns, jnp.nan)
        return tally._replace(returns=stepping.choose(faulty, unknown, tally.returns))

    return merge_leading(lax.map(wave, keys))


@partial(jit, static_argnames="count")
def _start(policy: Actor, env: Env, key: jax.Array, count: int) -> _State:
    keys = jax.random.split(key, 3)
    envs = stepping.reset(env, jax.random.split(keys[0], count))
    returns = jnp.zeros((count, *env.spec.team_shape), jnp.float32)
    actions = example(env.spec.action, (count, *env.spec.team_shape))
    result = jax.eval_shape(stepping.step, env, jax.random.split(key, count), envs, actions)[1]
    info = jax.tree.map(jnp.zeros_like, result.info)
    tally = Tally(returns, jnp.zeros(count, jnp.int32), jnp.zeros(count, bool), info)
    faulty = validity.has_bad_observation(env.spec, envs.obs)
    episodes = _Episodes(initial_carry(policy, count), envs, tally, faulty)
    return _State(jnp.int32(0), keys[1:], episodes)


@partial(jit, static_argnames="greedy")
def _advance(policy: Actor, env: Env, state: _State, until: int, greedy: bool) -> _State:
    def live(episodes: _Episodes) -> jax.Array:
        return ~(episodes.tally.finished | episodes.faulty)

    def step(state: _State) -> _State:
        time, (act_key, step_key), before = state.time, state.keys, state.episodes
        playing, (returns, lengths, finished, info) = live(before), before.tally
        carry, action = decide(policy, greedy, before.carry, before.envs.obs, act_key, time)
        keys = jax.random.split(jax.random.fold_in(step_key, time), len(playing))
        envs, result, ended = stepping.step(env, keys, before.envs, action)
        returns = stepping.choose(playing, returns + result.reward, returns)
        info = stepping.choose(playing, result.info, info)
        tally = Tally(returns, lengths + playing, finished | (playing & ended), info)
        # What follows an episode's end may be anything, so it is not kept.
        kept = stepping.choose(playing, envs.state, before.envs.state)
        envs = stepping.EnvState(kept, stepping.choose(playing & ~ended, envs.obs, before.envs.obs))
        faulty = validity.has_bad_observation(env.spec, envs.obs)
        faulty |= ~jnp.isfinite(returns).reshape(len(playing), -1).all(1)
        return state.replace(time=time + 1, episodes=_Episodes(carry, envs, tally, faulty))

    return lax.while_loop(lambda s: live(s.episodes).any() & (s.time < until), step, state)
