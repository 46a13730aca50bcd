"""AgileRL's MADDPG: its own replay and `learn`, on plain networks of our shapes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from agilerl.algorithms import MADDPG
from agilerl.components.data import MultiAgentTransition, transition_to_tensordict
from agilerl.components.replay_buffer import ReplayBuffer
from agilerl.modules import EvolvableMLP
from gymnasium.spaces import Box
from serve import serve

AGENTS = ["a_0", "b_0", "c_0"]  # agents whose names share a prefix would share networks
SEEN, ACTIONS = 18, 5


class Critic(EvolvableMLP):
    """All observations and actions into one MLP. AgileRL's stock critic has more layers."""

    def forward(self, obs: dict[str, torch.Tensor], actions: torch.Tensor) -> torch.Tensor:
        return super().forward(torch.cat([*obs.values(), actions], dim=1))


def prepare(
    updates: int, batch_size: int, buffer_size: int, hidden: list[int], threads: int
) -> Callable[[], Any]:
    torch.set_num_threads(threads)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layers = {"hidden_size": hidden, "activation": "ReLU", "layer_norm": False, "device": device}
    actors = [EvolvableMLP(SEEN, ACTIONS, output_activation="Tanh", **layers) for _ in AGENTS]
    critics = [Critic(len(AGENTS) * (SEEN + ACTIONS), 1, **layers) for _ in AGENTS]
    agent = MADDPG(
        [Box(-np.inf, np.inf, (SEEN,))] * len(AGENTS),
        [Box(-1, 1, (ACTIONS,))] * len(AGENTS),
        agent_ids=AGENTS,
        batch_size=batch_size,
        actor_networks=actors,
        critic_networks=critics,
        device=device,
    )
    rng = np.random.default_rng(0)

    def column(width: int, scale: float = 1) -> dict[str, np.ndarray]:
        shape = (buffer_size, width)
        return {name: scale * rng.uniform(-1, 1, shape).astype(np.float32) for name in AGENTS}

    steps = MultiAgentTransition(
        obs=column(SEEN),
        action=column(ACTIONS),
        reward=column(1),
        next_obs=column(SEEN),
        done=column(1, scale=0),
    )
    steps = transition_to_tensordict(steps)
    steps.batch_size = torch.Size([buffer_size])
    replay = ReplayBuffer(buffer_size, device=device)
    replay.add(steps)
    return lambda: [agent.learn(replay.sample(batch_size)) for _ in range(updates)]


if __name__ == "__main__":
    serve(prepare)
