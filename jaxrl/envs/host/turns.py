"""A turn-based PettingZoo game, stepped as a parallel one. No JAX is imported."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl.core.codec import MASK

if TYPE_CHECKING:
    from pettingzoo import AECEnv

type ByAgent = dict[Hashable, Any]


class Turns:
    """A step is one move. The players that wait see the game too, with a mask that allows nothing.

    So each is paid in the step that pays it, and its return from a move takes in the replies.
    """

    def __init__(self, game: "AECEnv") -> None:
        self.game = game

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "game"), name)

    def state(self) -> None:
        """A game's state need not say whose turn it is, so a critic sees the observations."""

    def reset(self, seed: int | None = None) -> tuple[ByAgent, ByAgent]:
        self.game.reset(seed=seed)
        return self._seen(self.game.agents)

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        game = self.game
        game.step(actions[game.agent_selection])
        rewards, terminations, truncations = (
            dict(x) for x in (game.rewards, game.terminations, game.truncations)
        )
        over = [name for name in game.agents if terminations[name] or truncations[name]]
        last_obs, last_infos = self._seen(over)
        while game.agents and game.agent_selection in over:  # each leaves by a turn of its own
            game.step(None)
        obs, infos = self._seen(name for name in game.agents if name not in over)
        return last_obs | obs, rewards, terminations, truncations, last_infos | infos

    def _seen(self, names: Iterable[Hashable]) -> tuple[ByAgent, ByAgent]:
        game, observations, infos = self.game, {}, {}
        for name in names:
            obs, info = game.observe(name), dict(game.infos.get(name, {}))
            if name != game.agent_selection:
                space = game.action_space(name)
                info[MASK] = np.zeros(np.sum(getattr(space, "nvec", getattr(space, "n", 0))), bool)
                if isinstance(obs, Mapping) and MASK in obs:
                    obs = {**obs, MASK: info[MASK]}
            observations[name], infos[name] = obs, info
        return observations, infos
