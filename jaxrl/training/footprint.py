"""The memory that a run needs, from the shapes of its computations."""

from functools import partial

import jax
import jax.numpy as jnp

from jaxrl.agents.agent import Agent
from jaxrl.agents.learner import Learner
from jaxrl.agents.off_policy import OffPolicy
from jaxrl.core.memory import nbytes
from jaxrl.core.protocols import Env, on_host
from jaxrl.core.records import PerEnv, find
from jaxrl.core.spec import EnvSpec, flat_size
from jaxrl.models.model import Model
from jaxrl.ops.replay import ReplayBuffer, layout
from jaxrl.training import resets, stepping

HOST_PART = "host replay"  # the part that is not on the device
_METRICS_BYTES = 256  # of one iteration
_ROWS = 1009  # a prime, by which arrays that grow with the batch are told from weights


def footprint(agent: Agent, env: Env, iterations: int) -> dict[str, tuple[int, str]]:
    """The bytes of each large part of a run, and how to shrink it."""
    spec, fewer = env.spec, "Lower num_envs or rollout_steps."
    team = max(len(spec.agents), 1)
    seen = team * flat_size(spec.observation) + (flat_size(spec.state) if spec.state else 0)
    # Each step holds two observations, an encoded one, actions, and a few numbers for each agent.
    step = 4 * (3 * seen + team * (2 * spec.action_size + 8))
    state = first_state.eval_shape(agent, spec)
    per_env, replay = (
        nbytes(find(PerEnv, state)),
        nbytes([x.steps for x in find(ReplayBuffer, state)]),
    )
    models = [x.model for x in find(Learner, state) if isinstance(x.model, Model)]
    kept = [x for x in _residuals.eval_shape(models) if x.size % _ROWS == 0]
    row = 5 * nbytes(kept) // (4 * _ROWS)  # what the backward passes keep, and their gradients
    parts = {
        "rollout": (agent.num_envs * agent.rollout_steps * step, fewer),
        "metrics": (
            iterations * _METRICS_BYTES,
            "Raise num_envs or rollout_steps, for fewer rows.",
        ),
        # Gradients and updates take as much again as the weights and their optimiser's state.
        "networks": (2 * (nbytes(state) - per_env), "Use narrower layers."),
        "batch": ((agent.batch_rows or 0) * row, "Raise minibatches, or lower batch_size."),
        "replay": (replay, "Lower buffer_size, or keep it in host memory with replay='host'."),
        "agent's state": (per_env - replay, fewer),
    }
    if replays_on_host(agent):
        assert isinstance(agent, OffPolicy)
        parts[HOST_PART] = agent.slots * agent.num_envs * nbytes(layout(spec)), "Lower buffer_size."
    if not on_host(env):  # a step holds the states before it, after it, and fresh ones
        size = nbytes(_one_env.eval_shape(env))
        fresh = resets.depth(spec, (agent.rollout_steps, agent.num_envs), size)
        parts["environments"] = ((2 + fresh) * agent.num_envs * size, fewer)
    return parts


def replays_on_host(agent: Agent) -> bool:
    """Whether the loop must keep a replay in host memory for `agent`."""
    return isinstance(agent, OffPolicy) and agent.replay == "host"


# jit remembers these shapes, so that only a run's first plan traces anything.
@partial(jax.jit, static_argnames="spec")
def first_state[State](agent: Agent[State], spec: EnvSpec) -> State:
    """An untrained state, for its shapes."""
    return agent.init(jax.random.key(0), spec)


@jax.jit
def _one_env(env: Env) -> stepping.EnvState:
    return stepping.reset(env, jax.random.key(0)[None])


@jax.jit
def _residuals(models: list[Model]) -> list[jax.Array]:
    def backward(model: Model) -> object:
        inputs = jax.tree.map(lambda x: jnp.repeat(x, _ROWS, 0), model.example())
        apply = partial(
            model.network.apply, inputs=inputs, carry=model.network.initial_carry(_ROWS)
        )
        return jax.vjp(lambda params: apply(params).outputs, model.params)[1]

    return jax.tree.leaves([backward(model) for model in models])
