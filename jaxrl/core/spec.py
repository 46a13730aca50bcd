"""An environment's spaces and agents."""

import dataclasses
import itertools
import math
import numbers
import re
from collections.abc import Mapping, Sized
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from jaxrl.core.checks import as_count
from jaxrl.core.errors import InputError
from jaxrl.core.spaces import (
    ArraySpace,
    Box,
    Declared,
    Discrete,
    MultiDiscrete,
    Space,
    as_action_space,
    as_space,
    map_space,
)


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """What an agent must know about an environment.

    Attributes:
        observation: One agent's observation space. gymnax's and Gymnasium's are converted.
        action: One agent's action space: Discrete, MultiDiscrete or a Box of floats.
        agents: The names of a team, in the order of its array axis; empty for a single agent.
        state: The space of `Observation.state`, if the environment gives one.
        cooperative: Whether the agents' summed reward is what all of them should maximise.
        members: Each agent's own (observation, action) spaces where they differ; see `of_team`.
        sets: The runs of a flat observation that list interchangeable things by their offsets from
            the agent, each as (start, count, width). Networks get each run nearest first.
        time_limit: The most steps in an episode, if known. The environment enforces it.
        turn_based: Whether the agents move in turn. The mask of one that must wait is all False.
    """

    observation: Space
    action: ArraySpace
    _: dataclasses.KW_ONLY
    agents: tuple[str, ...] = ()
    state: Space | None = None
    cooperative: bool = False
    members: tuple[tuple[Space, ArraySpace], ...] = ()
    sets: tuple[tuple[int, int, int], ...] = ()
    time_limit: int | None = None
    turn_based: bool = False
    # Compared, so that a compiled program never returns a policy with another spec's.
    _declared: tuple[Declared | None, ...] = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        names = self.agents
        if isinstance(names, str) or not isinstance(names, Sized) or len(set(names)) < len(names):
            raise InputError(f"agents must be distinct names, such as ('a', 'b'); got {names!r}.")
        vars(self).update(
            observation=as_space(self.observation),
            action=as_action_space(self.action),
            agents=tuple(self.agents),
            state=None if self.state is None else as_space(self.state),
            sets=_as_sets(self.sets, as_space(self.observation)),
            time_limit=None if self.time_limit is None else as_count("time_limit", self.time_limit),
        )
        if self.turn_based and (self.continuous or not self.agents):
            raise InputError(
                f"A turn-based game needs agents with discrete actions; got {self.action} for the "
                f"agents {self.agents}."
            )
        vars(self)["_declared"] = self.action.declared, *(act.declared for _, act in self.members)

    @classmethod
    def of_team(cls, spaces: Mapping[str, tuple[Any, Any]], **more: Any) -> Self:
        """The spec for `{agent: (observation space, action space)}`.

        Unequal observations are flattened and zero-padded. Unequal actions are padded and masked.
        """
        if not spaces:
            raise InputError("A team needs at least one agent; got none.")
        members = tuple((as_space(obs), as_action_space(act)) for obs, act in spaces.values())
        observations, actions = zip(*members, strict=True)
        observation, action = members[0]
        if len(set(observations)) > 1:
            observation = Box(-np.inf, np.inf, (max(map(flat_size, observations)),))
        if len(set(actions)) > 1:
            action = _padded_action_space(actions)
        if len({(obs, act, act.declared) for obs, act in members}) == 1:
            members = ()
        return cls(observation, action, agents=tuple(spaces), members=members, **more)

    @property
    def team_shape(self) -> tuple[int, ...]:
        """The agent axis: `(agents,)`, or `()` for a single agent."""
        return (len(self.agents),) if self.agents else ()

    @property
    def sides(self) -> dict[str, tuple[int, ...]]:
        """The rivals, each with its agents' indices; none in a cooperative team.

        Agents whose names differ only in a last number are a side, unless all of them would be.
        """
        if self.cooperative or len(self.agents) < 2:
            return {}
        stems = tuple(re.sub(r"[ _-]?\d+$", "", name) or name for name in self.agents)
        names = stems if len(set(stems)) > 1 else self.agents
        return {side: tuple(i for i, x in enumerate(names) if x == side) for side in names}

    @property
    def continuous(self) -> bool:
        """Whether actions are real numbers."""
        return isinstance(self.action, Box)

    @property
    def choices(self) -> tuple[int, ...]:
        """The number of choices in each entry of a discrete action."""
        return () if isinstance(self.action, Box) else self.action.sizes

    @cached_property
    def action_size(self) -> int:
        """The width of an actor's output, and of a mask."""
        return flat_size(self.action)

    @cached_property
    def action_used(self) -> np.ndarray | None:
        """`[agent, action_size]`, False at padding; None if all agents have the same actions."""
        if all(action == self.action for _, action in self.members):
            return None
        used = np.zeros((len(self.agents), self.action_size), bool)
        starts = np.cumsum((0, *self.choices[:-1]))
        for row, (_, action) in zip(used, self.members, strict=True):
            sizes = (flat_size(action),) if isinstance(action, Box) else action.sizes
            # An entry that the agent lacks has one choice, so that it adds no entropy.
            for start, size in itertools.zip_longest(starts, sizes, fillvalue=1):
                row[start : start + size] = True
        return used

    @cached_property
    def action_box(self) -> Box:
        """The bounds of continuous actions as `[(agent), action_size]`; both are 0 at padding."""
        assert isinstance(self.action, Box)
        if self.action_used is None:
            return Box(*self.action.inner_bounds)
        low, high = np.zeros((2, *self.action_used.shape))
        boxes = [action for _, action in self.members if isinstance(action, Box)]
        bounds = np.concatenate([box.inner_bounds for box in boxes], axis=1)
        low[self.action_used], high[self.action_used] = bounds
        return Box(low, high)


def check_compatible(trained: EnvSpec, given: EnvSpec, name: str = "env") -> None:
    """Refuse an environment that a policy for `trained` cannot act in."""

    def outline(spec: EnvSpec) -> Any:
        def part(space: ArraySpace) -> Any:  # bounds on observations do not bind a policy
            return space.shape if isinstance(space, Box) else space

        members = spec.members or ((spec.observation, spec.action),) * max(len(spec.agents), 1)
        return bool(spec.agents), [(map_space(part, obs), action) for obs, action in members]

    def words(spec: EnvSpec) -> str:
        team = f"{len(spec.agents)} agents with " if spec.agents else ""
        return f"{team}observations {spec.observation} and actions {spec.action}"

    if outline(trained) != outline(given):
        raise InputError(f"The policy is for {words(trained)}, but {name} has {words(given)}.")


def flat_size(space: Space) -> int:
    """The width of an element once it is flattened, with discrete entries one-hot."""

    def size(part: ArraySpace) -> int:
        return math.prod(part.shape) if isinstance(part, Box) else sum(part.sizes)

    return sum(jax.tree.leaves(map_space(size, space)))


def _as_sets(sets: Any, space: Space) -> tuple[tuple[int, ...], ...]:
    size = space.shape[0] if isinstance(space, Box) and len(space.shape) == 1 else 0
    runs, end = [], 0
    for run in sets:
        triple = np.shape(run) == (3,) and all(isinstance(n, numbers.Integral) for n in run)
        if (
            not triple
            or run[0] < end
            or min(run[1:]) < 1
            or (end := run[0] + run[1] * run[2]) > size
        ):
            raise InputError(
                "sets must be (start, count, width) runs, in order, within a flat Box; "
                f"got {sets!r} for {space}."
            )
        runs.append(tuple(map(int, run)))
    return tuple(runs)


def _padded_action_space(actions: tuple[Any, ...]) -> ArraySpace:
    boxes = [isinstance(action, Box) for action in actions]
    if all(boxes):
        return Box(-np.inf, np.inf, (max(map(flat_size, actions)),))
    if any(boxes):
        raise InputError(
            f"The agents' actions must be all discrete or all continuous; got {actions}. "
            "Wrap the environment so that they are of one kind."
        )
    sizes = [max(n) for n in itertools.zip_longest(*(a.sizes for a in actions), fillvalue=1)]
    return Discrete(sizes[0]) if len(sizes) == 1 else MultiDiscrete(sizes)
