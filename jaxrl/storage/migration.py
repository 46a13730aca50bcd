"""What format 1 left unsaid, since jaxrl 0.1 had only one way: its encodings and its defaults.

Weights fit only the encoding that they were trained with, so a policy keeps its own, and a run
keeps it to its end.
"""

import dataclasses
import re
from collections.abc import Iterable

import flax.linen as nn
import numpy as np

from jaxrl.agents.actor_critic import ActorCritic
from jaxrl.agents.maddpg import MADDPG
from jaxrl.agents.on_policy import OnPolicy
from jaxrl.core.config import Config
from jaxrl.core.records import map_nodes
from jaxrl.core.spaces import ArraySpace, Box, Space, map_space
from jaxrl.core.spec import EnvSpec
from jaxrl.models.conv import Conv
from jaxrl.models.encoding import Encoder, largest_bound
from jaxrl.models.images import has_image
from jaxrl.models.policy import Policy
from jaxrl.ops.replay import ReplayBuffer
from jaxrl.ops.reward_scale import RewardScale, ValueScale
from jaxrl.ops.running import Divisor, Moments, Range, Statistics
from jaxrl.storage.bundle import Arrays
from jaxrl.storage.description import Json
from jaxrl.storage.files import Document
from jaxrl.training.episodes import Episodes

_EPSILON = 1e-8
_MADDPG_GAMMA = 0.9
# In order, from the name of an array in a state to its name in format 1.
_OLD_NAMES = (
    (r"\.(actor|critic)\.opt_state\b", r".opt_states['\1']"),
    (r"\.(actor|critic)\.target_params", r".targets['\1']"),
    (r"\.critic\.model\.encoder\.statistics", ".critic.view.moments"),
    (r"\.(actor|critic)\.model\b", r".\1"),
    (r"\.encoder\.statistics", ".moments"),
    (r"\.head\.log_std", ".log_std"),
    (r"\.carries\.value\.reset", ".carries.value.first"),
    (r"\.carries\.value", ".memory.value"),
)


def first_format(config: Document) -> int:
    """The format in which the run that `config` describes began."""
    return config.get("began_in_format") or config["format"]


def policy_description(stored: Document) -> Document:
    """The description of a policy in format 1, in today's layout."""
    head: Document = {"class": "CategoricalHead"}
    if stored["squash"]:
        head = {"class": "DeterministicHead", "log_std": stored["log_std"]}
    elif stored["spec"]["action"]["class"] == "Box":
        head = {"class": "GaussianHead", "std": None}
    encoder = {"class": "Encoder", "statistics": stored["moments"], "spec": stored["spec"]}
    kept = {name: stored[name] for name in ("class", "params", "network")}
    return kept | {"encoder": encoder, "head": head}


def old_policy(stored: Policy) -> Policy:
    """A policy as format 1 describes it, made to act as it did."""

    def statistics(part: ArraySpace, moments: Moments | None) -> Statistics | None:
        return moments.replace(epsilon=_EPSILON) if moments else _divisor(part)

    moments = map_space(statistics, stored.spec.observation, stored.encoder.statistics)
    torso = old_agent(stored.network.torso, stored.spec)
    network = dataclasses.replace(stored.network, torso=torso)
    return stored.replace(encoder=stored.encoder.replace(statistics=moments), network=network)


def renamed(stored: Arrays, wanted: Iterable[str]) -> Arrays:
    """The arrays of a checkpoint in format 1, under those of the `wanted` names that they had."""
    left, found = dict(stored), {}
    for name in wanted:
        old = name
        for pattern, replacement in _OLD_NAMES:
            old = re.sub(pattern, replacement, old)
        if old in left:
            found[name] = left.pop(old)
        elif learner := re.fullmatch(r"(.*)\.(actor|critic)\.count", name):
            # Only the warm-up reads it, since format 1 had no schedules.
            found[name] = np.asarray(stored.get(f"{learner[1]}.started", 0), np.int32)
            left.pop(f"{learner[1]}.started", None)
    return found | left


def old_description(agent: Json) -> Json:
    """An agent's description, less the `team_reward` that only a team critic read."""
    if not isinstance(agent, dict):
        return agent
    unread = "team_reward", "mean"
    return {name: old_description(x) for name, x in agent.items() if (name, x) != unread}


def old_agent[Part](agent: Part, spec: EnvSpec) -> Part:
    """An agent or a torso, and those that it holds, with the defaults of format 1."""
    if not isinstance(agent, (Config, nn.Module)):
        return agent
    held = {f.name: getattr(agent, f.name) for f in dataclasses.fields(agent) if f.name != "parent"}
    changes = {name: old for name, x in held.items() if (old := old_agent(x, spec)) is not x}
    if isinstance(agent, Conv) and agent.layout == "auto":
        changes["layout"] = "widest"
    if isinstance(agent, ActorCritic):
        changes |= _old_settings(agent, spec)
    if isinstance(agent, OnPolicy) and agent.staggers(spec) is None:
        changes["stagger"] = False
    return dataclasses.replace(agent, **changes) if changes else agent  # type: ignore[type-var]


def _old_settings(agent: ActorCritic, spec: EnvSpec) -> dict[str, object]:
    settings: dict[str, object] = {}
    images = any(space and has_image(space) for space in (spec.observation, spec.state))
    if images and agent.conv_channels and None in (agent.actor_torso, agent.critic_torso):
        settings["image_layout"] = "widest"
    team_critic = isinstance(agent, MADDPG) and agent.critic != "per_agent"
    if spec.agents and spec.cooperative and not team_critic:
        settings["team_reward"] = "own"
    if isinstance(agent, MADDPG):
        settings["normalize_rewards"] = False
        settings["gamma"] = _MADDPG_GAMMA if agent.gamma is None else agent.gamma
    return settings


def old_state[State](fresh: State) -> State:
    """An untrained state, with the statistics that format 1 kept."""

    def encoder(node: Encoder) -> Encoder:
        return node.replace(statistics=_start(node.space, node.team, node.statistics))

    state = map_nodes(encoder, Encoder, fresh)
    state = map_nodes(lambda node: node.replace(moments=Moments.start(())), RewardScale, state)
    state = map_nodes(lambda node: None, ValueScale, state)
    state = map_nodes(lambda node: node.replace(side_returns=None, sides=()), Episodes, state)
    return map_nodes(lambda node: node.replace(credit=None), ReplayBuffer, state)


def _start(space: Space, team: tuple[int, ...], fresh: object) -> object:
    def start(part: ArraySpace, own: Statistics | None) -> Statistics | None:
        divisor = _divisor(part)
        if divisor is None and isinstance(own, (Moments, Range)):
            return Moments.start((*team, *part.shape)).replace(epsilon=_EPSILON)
        return divisor

    return map_space(start, space, fresh)


def _divisor(part: ArraySpace) -> Divisor | None:
    if not isinstance(part, Box) or not part.bounded.all():
        return None
    return Divisor(largest_bound(part)) if len(part.shape) >= 3 or part.dtype == np.uint8 else None
