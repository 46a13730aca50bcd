"""Train on CartPole from a cold start, and fail unless the policy scores 475."""

import sys

import jax


def with_jaxrl(seed: int) -> float:
    import jaxrl

    tuned, env = jaxrl.tuned("ppo", "CartPole-v1"), jaxrl.make("CartPole-v1")
    run = jaxrl.train(jaxrl.PPO(**tuned.settings), env, seed, steps=50_000)
    return sum(jaxrl.evaluate(run.policy, env, 0, episodes=100).returns.tolist()) / 100


def with_rejax(seed: int) -> float:
    import rejax

    steps = 150_000  # 5 of 5 seeds reach 475 with these, and settings for fewer steps lost some
    agent = rejax.PPO.create(
        env="CartPole-v1",
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
        **{"num_envs": 5, "num_steps": 100, "num_epochs": 5, "num_minibatches": 5},
        **{"learning_rate": 7.5e-4, "max_grad_norm": 0.5, "ent_coef": 0.0},
        **{"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True},
    )
    _, (_, returns) = jax.jit(agent.train)(jax.random.PRNGKey(seed))
    return sum(returns[-1].tolist()) / len(returns[-1])


if __name__ == "__main__":
    score = {"jaxrl": with_jaxrl, "rejax": with_rejax}[sys.argv[1]](seed=0)
    sys.exit(0 if score >= 475 else f"{sys.argv[1]} scored only {score:.0f}.")
