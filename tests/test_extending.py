"""What a researcher adds, written with public names only."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from tests.probes import KEY, small_ppo


class Corridor:
    """Walk right to the end, at a cost of 1 a step. It is a plain class."""

    def __init__(self, length=4):
        self.length = length
        self.spec = jaxrl.EnvSpec(jaxrl.Box(0, length, (1,)), jaxrl.Discrete(2))

    def reset(self, key):
        return {"place": 0, "time": 0}, [0]

    def step(self, key, state, action):
        place, time = jnp.maximum(state["place"] + 2 * action - 1, 0), state["time"] + 1
        result = jaxrl.TimeStep([place], -1, terminated=place == self.length, truncated=time == 20)
        return {"place": place, "time": time}, result


class Reinforce(jaxrl.Config):
    num_envs: int = jaxrl.count(16, "Parallel copies.")
    rollout_steps: int = jaxrl.count(32, "Steps of each copy between updates.")
    lr: float = jaxrl.number(0.03, "The learning rate.")

    def init(self, key, spec):
        policy = jaxrl.Policy.create(key, spec, jaxrl.MLP((16,)), normalize=False)
        return policy, optax.adam(self.lr).init(policy.params)

    def act(self, state, obs, key):
        sample = state[0].distribution(obs).sample(key)
        return state, state[0].to_action(sample), sample

    def update(self, state, rollout, key, progress):
        policy, opt_state = state
        flags = rollout.terminated, rollout.truncated
        returns = jaxrl.discounted_returns(rollout.reward, 0 * rollout.reward, *flags)

        def loss(params):
            distribution = policy.replace(params=params).distribution(rollout.obs)
            return -(
                distribution.log_prob(rollout.extras) * jaxrl.normalize_advantages(returns)
            ).mean()

        value, grads = jax.value_and_grad(loss)(policy.params)
        updates, opt_state = optax.adam(self.lr).update(grads, opt_state)
        policy = policy.replace(params=optax.apply_updates(policy.params, updates))
        return (policy, opt_state), {"loss": value}

    def policy(self, state):
        return state[0]


def solve(agent, env):
    """The run of an agent that must find the shortest way."""
    run = jaxrl.train(agent, env, KEY, steps=10_000)
    assert run.metrics["episode_return"][-1] > -env.length - 1
    assert jaxrl.evaluate(run.policy, env, KEY, episodes=2).returns.tolist() == [-env.length] * 2
    return run


def test_an_own_environment_trains_and_a_change_to_it_counts():
    env = Corridor()
    solve(small_ppo(), env)
    env.length = 3
    solve(small_ppo(), env)


def test_a_third_agent_trains_and_can_be_swept():
    solve(Reinforce(), Corridor())

    def last_return(lr):
        run = jaxrl.train(Reinforce(lr=lr), Corridor(), KEY, steps=10_000)
        return run.metrics["episode_return"][-1]

    frozen, learning = jax.vmap(last_return)(jnp.array([0, 0.03]))
    assert frozen < -10 < -5 < learning


def test_an_auxiliary_loss_trains_and_reports():
    def with_place(agent, prediction, batch):
        loss, metrics = jaxrl.ppo_loss(agent, prediction, batch)
        error = jnp.square(prediction.critic_features[:, 0] - batch.transition.obs[:, 0] / 4).mean()
        return loss + error, {**metrics, "place_loss": error}

    errors = solve(small_ppo(loss=with_place), Corridor()).metrics["place_loss"]
    assert errors[-1] < errors[0] / 10


class Normed(nn.Module):
    norm: type = nn.LayerNorm

    @nn.compact
    def __call__(self, x):
        return nn.tanh(self.norm()(nn.Dense(16)(x)))


def test_an_own_torso_and_estimator_train():
    def three_step(rewards, values, next_values, terminated, truncated, *, gamma, lam, entropy):
        assert entropy.shape == rewards.shape
        targets = jaxrl.n_step_returns(
            rewards, next_values, terminated, truncated, n=3, gamma=gamma
        )
        return targets - values, targets

    agent = small_ppo(actor_torso=Normed(), actor_hidden=..., estimator=three_step)
    assert "LayerNorm_0" in solve(agent, Corridor()).policy.params["torso"]


@pytest.mark.parametrize(
    ("torso", "message"),
    [
        (Normed(lambda: nn.BatchNorm(use_running_average=False)), "LayerNorm for BatchNorm"),
        (nn.DenseGeneral((2, 3)), r"one \[batch, features\] array"),
    ],
)
def test_a_torso_that_cannot_work_is_refused(torso, message):
    with pytest.raises(jaxrl.InputError, match=message):
        jaxrl.train(small_ppo(actor_torso=torso, actor_hidden=...), Corridor(), KEY, steps=1)


def test_an_agent_learns_in_a_users_own_loop():
    agent, spec = small_ppo(), jaxrl.EnvSpec(jaxrl.Box(-1, 1, (1,)), jaxrl.Discrete(2))
    state, obs = jax.jit(agent.init, static_argnums=1)(KEY, spec), np.zeros((8, 16, 1), np.float32)
    act, update, ends = jax.jit(agent.act), jax.jit(agent.update), np.ones((8, 16), bool)
    for key in jax.random.split(KEY, 10):
        steps = [
            act(state, row, k)[1:] for row, k in zip(obs, jax.random.split(key, 8), strict=True)
        ]
        action, extras = jax.tree.map(lambda *rows: np.stack(rows), *steps)
        rollout = jaxrl.Transition(obs, action, np.float32(action), obs, ends, ~ends, extras)
        state, _ = update(state, rollout, key, 0.0)
    assert action.mean() > 0.9
