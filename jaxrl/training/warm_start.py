"""Beginning a run from what an earlier one learnt."""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.agent import Agent
from jaxrl.agents.learner import Learner
from jaxrl.agents.off_policy import OffPolicyState
from jaxrl.core.errors import InputError
from jaxrl.core.records import PerEnv, by_path, find, map_nodes
from jaxrl.core.spec import EnvSpec, check_compatible
from jaxrl.core.types import Array
from jaxrl.models.model import Model
from jaxrl.models.policy import Policy
from jaxrl.models.validity import check_weights
from jaxrl.ops.replay import ReplayBuffer
from jaxrl.training.footprint import first_state
from jaxrl.training.sharding import local
from jaxrl.training.state import Run

type Carried = dict[str, Array]
"""Arrays of an agent's state, by their paths in it."""
type Start = Policy | Run | Carried

# These change no weight's meaning: Linen's bookkeeping, an NNX module's first weights, rounding.
_FREE = ("parent", "name", "make", "precision")


def carried(agent: Agent, spec: EnvSpec, start: Start | None) -> Carried | None:
    """What `agent` takes over from `start`, checked. A run folder keeps it in the same form."""
    if start is None:
        return None
    state, place = first_state.eval_shape(agent, spec), ""
    if isinstance(start, dict) and start and all(str(name)[0] in ".[" for name in start):
        _check_arrays(start, {name: x for name, x in by_path(state).items() if name in start})
        return start
    if isinstance(start, Run):
        old = start.state.agent
    elif isinstance(start, Policy):
        place, state = _actor(state)
        old = start
        if isinstance(state, Learner):
            target = None if state.target_params is None else start.params
            old = state.replace(model=start, target_params=target)
    else:
        raise InputError(
            "start must be a Policy or a Run, as from jaxrl.load_policy or jaxrl.load_run; "
            f"got {type(start).__name__}."
        )
    check_weights(start.policy if isinstance(start, Run) else start)
    _check_models(old, state)
    arrays = _learnt(old)
    _check_arrays(arrays, _learnt(state))
    return {place + name: x for name, x in local(arrays).items()}


def take_over[State](state: State, arrays: Carried) -> State:
    """An agent's untrained `state`, with `arrays` in their places."""

    def leaf(path: jax.tree_util.KeyPath, fresh: jax.Array) -> jax.Array:
        old = arrays.get(jax.tree_util.keystr(path))
        return fresh if old is None else jnp.asarray(old, fresh.dtype)

    def acting(node: OffPolicyState) -> OffPolicyState:
        """Its actions are random until its first gradient step, so that one counts as taken."""
        return map_nodes(lambda x: x.replace(count=x.count + 1), Learner, node)

    return map_nodes(acting, OffPolicyState, jax.tree.map_with_path(leaf, state))


def _actor(state: object) -> tuple[str, Learner | Policy]:
    """The state's first policy, with its `Learner` if it has one, and the path there."""
    for path, node in jax.tree.leaves_with_path(state, lambda x: isinstance(x, (Learner, Policy))):
        if isinstance(node.model if isinstance(node, Learner) else node, Policy):
            return jax.tree_util.keystr(path), node
    raise InputError("start is a Policy, but this agent's state holds none. Start from a Run.")


def _learnt(state: object) -> Carried:
    """Weights, targets and running statistics. A head holds settings, such as epsilon."""
    state = map_nodes(lambda _: None, ReplayBuffer, state)
    state = map_nodes(lambda _: None, PerEnv, state)
    state = map_nodes(lambda x: x.replace(opt_state=None, count=None), Learner, state)
    return by_path(map_nodes(lambda x: x.replace(head=None), Policy, state))


def _check_models(old: object, new: object) -> None:
    olds, news = find(Model, old), find(Model, new)
    if type(old) is not type(new) or list(map(type, olds)) != list(map(type, news)):
        raise InputError(
            f"start is a run of another kind of agent: its state is a {type(old).__name__}, and "
            f"this one's a {type(new).__name__}. Pass its policy alone."
        )
    for a, b in zip(olds, news, strict=True):
        check_compatible(a.spec, b.spec)
        for name, was, now in _differences(_outline(a), _outline(b), ""):
            raise InputError(
                f"start's {type(a).__name__} has {name}={was!r}, but this agent's has {now!r}. "
                "Give the agent the networks that start was trained with."
            )


def _outline(model: Model) -> dict[str, object]:
    head = type(model.head).__name__ if isinstance(model, Policy) else None
    inputs = {"sets": model.spec.sets, "turn_based": model.spec.turn_based}
    return {"head": head, **inputs, "central": model.encoder.central, **vars(model.network)}


def _differences(a: object, b: object, name: str) -> Iterator[tuple[str, object, object]]:
    if dataclasses.is_dataclass(a) and type(a) is type(b):
        names = [field.name for field in dataclasses.fields(a) if field.name not in _FREE]
        a, b = ({field: getattr(x, field) for field in names} for x in (a, b))
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        for part in a:
            yield from _differences(a[part], b[part], f"{name}.{part}".lstrip("."))
    elif type(a) is not type(b) and dataclasses.is_dataclass(a):
        yield name, type(a).__name__, type(b).__name__
    elif a != b:
        yield name, a, b


def _check_arrays(given: Carried, wanted: Carried) -> None:
    for name in given | wanted:
        was, now = (np.shape(x[name]) if name in x else "nothing" for x in (given, wanted))
        if was != now:
            hint = (
                " Give the agent the same normalize_observations." if "statistics" in name else ""
            )
            hint = hint or (
                " Give the agent the same normalize_rewards." if "scale" in name else ""
            )
            raise InputError(f"For {name}, start has {was} but this agent needs {now}.{hint}")
