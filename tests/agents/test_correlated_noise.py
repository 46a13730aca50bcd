import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from tests.probes import KEY, Quiz, small_ppo, small_td3

SPEC = jaxrl.EnvSpec(jaxrl.Box(-1, 1, (1,)), jaxrl.Box(-1, 1, (1,)))


@pytest.mark.parametrize(
    ("agent", "std"),
    [(small_ppo(initial_std=0.2), 0.2), (small_td3(), 3**-0.5)],
    ids=["PPO", "TD3's uniform warm-up"],
)
@pytest.mark.parametrize("rho", [None, 0.9])
def test_actions_keep_their_distribution_and_take_the_correlation(agent, std, rho):
    agent = agent.replace(noise_correlation=rho, num_envs=512)

    @jax.jit
    def actions(keys):
        def step(state, key):
            return agent.act(state, jnp.zeros((512, 1)), key)[:2]

        return jax.lax.scan(step, agent.init(KEY, SPEC), keys)[1][..., 0]

    x = np.asarray(actions(jax.random.split(KEY, 100)))
    np.testing.assert_allclose([x[0].std(), x.std()], std, rtol=0.08)
    assert np.corrcoef(x[1:].ravel(), x[:-1].ravel())[0, 1] == pytest.approx(rho or 0, abs=0.02)


def test_it_is_refused_for_discrete_actions():
    with pytest.raises(jaxrl.InputError, match=r"noise_correlation=0\.5 would do nothing"):
        jaxrl.train(small_ppo(noise_correlation=0.5), Quiz(answer="discrete"), KEY, steps=1)
