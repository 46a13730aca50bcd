"""All that the training loop asks of an agent."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax

from jaxrl.agents.learner import gradient_steps
from jaxrl.core.config import Config, Schedule
from jaxrl.core.errors import InputError
from jaxrl.core.records import Obs, Transition, map_nodes
from jaxrl.core.spec import EnvSpec
from jaxrl.core.types import Metrics, Nested, Scalar
from jaxrl.models.policy import Policy
from jaxrl.ops.parallel import AXIS, shard_axis

# The methods whose first argument is the state, and which so see a schedule as a number.
_OF_STATE = ("act", "act_with_noise", "noise", "update", "learn", "policy", "exploration", "value")


class Carries(NamedTuple):
    """Recurrent states, `[env, (agent), size]`, with None for a network that has none.

    Attributes:
        actor: The actor's after its latest step.
        critic: The critic's after the latest rollout that it has learnt from.
        reset: `[env]`, True where the next step starts an episode.
    """

    actor: Any
    critic: Any
    reset: Any


class Agent[State](Config):
    """A learning algorithm: frozen settings, and pure methods of a state that it defines.

    A subclass has the settings `num_envs` and `rollout_steps`, and writes `init`, `update` and
    `policy`. The other methods have defaults. Any `number` setting may be an Optax schedule, of
    the gradient steps of the first `Learner` in the state. In a method that takes the state, it
    then reads as its current value.
    """

    takes_schedules = True

    if TYPE_CHECKING:

        @property
        def num_envs(self) -> int: ...
        @property
        def rollout_steps(self) -> int: ...

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in _OF_STATE:
            if callable(method := vars(cls).get(name)) and name not in cls.__dataclass_fields__:
                setattr(cls, name, _scheduled(method))

    def init(self, key: jax.Array, spec: EnvSpec) -> State:
        """The state of an untrained agent: any pytree of arrays."""
        raise NotImplementedError

    def update(
        self, state: State, rollout: Transition, key: jax.Array, progress: Scalar
    ) -> tuple[State, Metrics]:
        """Learn from a rollout.

        Args:
            state: As `act` left it.
            rollout: `[rollout_steps, num_envs, (agent), ...]` arrays.
            key: New in each iteration.
            progress: 0 at the first iteration and 1 at the last.

        Returns:
            The next state, and a row of metrics. A run diverges if one with "loss" in its name
            is not finite.
        """
        raise NotImplementedError

    def policy(self, state: State) -> Policy:
        """What the agent has learnt. Any pytree with `act(obs, key=None)` can be evaluated."""
        raise NotImplementedError

    def check(self, spec: EnvSpec) -> None:
        """Raise `InputError` if the agent cannot train in this environment."""

    def staggers(self, spec: EnvSpec) -> bool | None:
        """Whether to truncate first episodes at even intervals up to the time limit.

        None is yes on the device, and no on the host, where True is refused.
        """
        return False

    def exploration(self, state: State) -> Policy:
        """The policy whose samples `act` takes. By default it is `policy`."""
        return self.policy(state)

    def act(self, state: State, obs: Obs, key: jax.Array) -> tuple[State, jax.Array, Any]:
        """Explore.

        Returns:
            The state, actions for the `[env, (agent), ...]` observations, and the rollout's
            `extras`: any arrays that `update` needs of this step.
        """
        batch = self.exploration(state).batch_shape(obs)
        return self.act_with_noise(state, obs, self.noise(state, key, batch))

    def noise(self, state: State, key: jax.Array, batch: tuple[int, ...]) -> Nested:
        """The randomness of `act`. Unless `act` is overridden, a rollout's is drawn at once."""
        return self.exploration(state).noise(key, batch)

    def correlated(self, state: State, noise: jax.Array) -> tuple[State, jax.Array]:
        """One step's `noise`, made to follow on the last. By default it is left white."""
        return state, noise

    def act_with_noise(self, state: State, obs: Obs, noise: Nested) -> tuple[State, jax.Array, Any]:
        """`act`, given `noise` in place of a key."""
        policy = self.exploration(state)
        return state, policy.to_action(policy(obs).from_noise(noise)), None

    def forget(self, state: State, ended: jax.Array) -> State:
        """The state after a step that ended the episodes where `ended`, `[env]`, is True."""
        return map_nodes(lambda carries: carries._replace(reset=ended), Carries, state)

    @property
    def batch_rows(self) -> int | None:
        """The steps in a gradient step's batch. None says that the agent cannot be sharded.

        One that can learns by `Learner`s, and wraps what belongs to single environments in
        `PerEnv`. Whatever else changes its state goes through `pmean`.
        """
        return None

    def check_shardable(self, shards: int) -> None:
        """Raise `InputError` unless the environments and each batch divide into `shards`."""
        if self.batch_rows is None:
            raise InputError("To use a mesh, an Agent must declare `batch_rows`.")
        for name, size in ("num_envs", self.num_envs), ("A gradient step's batch", self.batch_rows):
            if size % shards:
                raise InputError(
                    f"{name} must be a multiple of the mesh's {shards} devices; got {size}."
                )

    @property
    def schedules(self) -> dict[str, Schedule]:
        """The settings that were given as schedules."""
        given = vars(self).get("_given", self)
        return {name: x for name, x in vars(given).items() if isinstance(x, Schedule)}

    def at(self, state: State) -> Self:
        """This agent with each schedule replaced by its value for `state`."""
        if not (schedules := self.schedules):
            return self
        now, count = copy.copy(self), gradient_steps(state)
        vars(now).setdefault("_given", self)
        vars(now).update({name: schedule(count) for name, schedule in schedules.items()})
        return now

    def logged(self, state: State, progress: Scalar) -> Metrics:
        """The settings that change in a run, as they are for the next gradient step."""
        now = self.at(state)
        return {name: getattr(now, name) for name in self.schedules}


def _scheduled(method: Callable[..., object]) -> Callable[..., object]:
    """`method` with its schedules read, and with the run's `axis_name` if it takes one."""
    takes_axis = "axis_name" in inspect.signature(method).parameters

    @functools.wraps(method)
    def wrapped(self: Agent, state: object, *args: object, **kwargs: object) -> object:
        if takes_axis:
            kwargs = kwargs if not shard_axis() else {"axis_name": shard_axis()} | kwargs
        elif (given := kwargs.pop("axis_name", None)) not in (None, shard_axis()):
            raise InputError(f"An Agent averages over an axis named {AXIS!r}; got {given!r}.")
        return method(self.at(state), state, *args, **kwargs)

    return wrapped
