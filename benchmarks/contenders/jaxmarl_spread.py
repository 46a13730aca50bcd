"""JaxMARL's simple_spread: stepped at random, or learnt by IPPO.

JaxMARL's IPPO is a script that its package leaves out, so this loop is ours. It follows
baselines/IPPO/ippo_ff_mpe.py and its settings: the same networks, log wrapper, shuffling and
losses, without the call to Weights & Biases in each iteration.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import jaxmarl
import optax
from jax import lax
from jaxmarl.wrappers.baselines import MPELogWrapper
from serve import serve

ENV = MPELogWrapper(jaxmarl.make("MPE_simple_spread_v3"))
LR, GAMMA, LAM, CLIP, ENTROPY_COEF, VALUE_COEF, MAX_GRAD_NORM = (
    2.5e-4,
    0.99,
    0.95,
    0.2,
    0.01,
    0.5,
    0.5,
)


class Networks(nn.Module):
    """Log-probabilities and a value, from two 64-64 tanh networks that all agents share."""

    @nn.compact
    def __call__(self, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        def mlp(x: jax.Array, outputs: int, gain: float) -> jax.Array:
            for _ in range(2):
                x = nn.tanh(nn.Dense(64, kernel_init=nn.initializers.orthogonal(2**0.5))(x))
            return nn.Dense(outputs, kernel_init=nn.initializers.orthogonal(gain))(x)

        return nn.log_softmax(mlp(obs, 5, 0.01)), mlp(obs, 1, 1.0)[:, 0]


def rows(by_agent: dict[str, jax.Array]) -> jax.Array:
    return jnp.concatenate([by_agent[name] for name in ENV.agents])


def step(env: Any, key: jax.Array, state: Any, action: jax.Array) -> Any:
    action = action.reshape(len(ENV.agents), -1)
    keys = jax.random.split(key, action.shape[1])
    return jax.vmap(env.step)(keys, state, dict(zip(ENV.agents, action, strict=True)))


def wander(key: jax.Array, num_envs: int, rollout_steps: int, iterations: int) -> Any:
    env = ENV._env

    def advance(state: Any, key: jax.Array) -> Any:
        act_key, step_key = jax.random.split(key)
        action = jax.random.randint(act_key, (len(ENV.agents), num_envs), 0, 5)
        obs, state, reward, _, _ = step(env, step_key, state, action)
        return state, sum(x.sum() for x in jax.tree.leaves((obs, reward)))

    _, state = jax.vmap(env.reset)(jax.random.split(key, num_envs))
    return lax.scan(advance, state, jax.random.split(key, iterations * rollout_steps))[1]


def chosen(log_probs: jax.Array, action: jax.Array) -> jax.Array:
    return (log_probs * nn.one_hot(action, 5)).sum(-1)


def loss(params: Any, batch: Any) -> jax.Array:
    obs, action, old_log_prob, old_value, advantage = batch
    log_probs, value = Networks().apply(params, obs)
    target, held = old_value + advantage, old_value + jnp.clip(value - old_value, -CLIP, CLIP)
    critic = 0.5 * jnp.maximum((value - target) ** 2, (held - target) ** 2).mean()
    ratio = jnp.exp(chosen(log_probs, action) - old_log_prob)
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage).mean()
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1).mean()
    return VALUE_COEF * critic - gain - ENTROPY_COEF * entropy


def advantages(reward: jax.Array, value: jax.Array, done: jax.Array, last: jax.Array) -> jax.Array:
    def back(later: Any, now: Any) -> Any:
        (trace, next_value), (reward, value, done) = later, now
        trace = reward - value + GAMMA * ~done * (next_value + LAM * trace)
        return (trace, value), trace

    return lax.scan(back, (0 * last, last), (reward, value, done), reverse=True, unroll=8)[1]


def ippo(
    key: jax.Array,
    num_envs: int,
    rollout_steps: int,
    iterations: int,
    epochs: int,
    minibatches: int,
) -> Any:
    rate = optax.linear_schedule(LR, 0, iterations * epochs * minibatches)
    optimizer = optax.chain(optax.clip_by_global_norm(MAX_GRAD_NORM), optax.adam(rate, eps=1e-5))

    def descend(learner: Any, batch: Any) -> Any:
        params, opt_state = learner
        value, grads = jax.value_and_grad(loss)(params, batch)
        updates, opt_state = optimizer.update(grads, opt_state)
        return (optax.apply_updates(params, updates), opt_state), value

    def iterate(carry: Any, key: jax.Array) -> Any:
        learner, copies = carry

        def advance(copies: Any, key: jax.Array) -> Any:
            obs, (act_key, step_key) = rows(copies[0]), jax.random.split(key)
            log_probs, value = Networks().apply(learner[0], obs)
            action = jax.random.categorical(act_key, log_probs)
            after, state, reward, done, info = step(ENV, step_key, copies[1], action)
            acted = obs, action, chosen(log_probs, action), value
            return (after, state), (acted, rows(reward), rows(done), info)

        keys = jax.random.split(key, rollout_steps + epochs)
        copies, (acted, reward, done, info) = lax.scan(advance, copies, keys[epochs:])
        _, last = Networks().apply(learner[0], rows(copies[0]))
        batch = (*acted, advantages(reward, acted[3], done, last))

        def epoch(learner: Any, key: jax.Array) -> Any:
            order = jax.random.permutation(key, reward.size).reshape(minibatches, -1)
            return lax.scan(descend, learner, [x.reshape(-1, *x.shape[2:])[order] for x in batch])

        learner, losses = lax.scan(epoch, learner, keys[:epochs])
        return (learner, copies), jax.tree.map(jnp.mean, {"loss": losses, **info})

    keys = jax.random.split(key, iterations + 2)
    copies = jax.vmap(ENV.reset)(jax.random.split(keys[0], num_envs))
    params = Networks().init(keys[1], rows(copies[0]))
    return lax.scan(iterate, ((params, optimizer.init(params)), copies), keys[2:])


def prepare(task: str, **sizes: int) -> Callable[[], Any]:
    run = jax.jit(lambda key: {"stepping": wander, "IPPO": ippo}[task](key, **sizes))
    return lambda: jax.block_until_ready(run(jax.random.PRNGKey(0)))


if __name__ == "__main__":
    serve(prepare)
