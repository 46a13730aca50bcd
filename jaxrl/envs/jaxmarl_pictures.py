"""Pictures of JaxMARL's games, each of which has a renderer of its own kind."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxrl.core.errors import InputError
from jaxrl.envs.pictures import pixels_of


def picture(env: Any, kinds: set[str], state: Any) -> np.ndarray:
    """`state` as `[row, column, 3]` bytes. `kinds` are the names of the game's classes."""
    if "SimpleMPE" in kinds:
        from jaxmarl.environments.mpe import MPEVisualizer

        return pixels_of(MPEVisualizer(env, [state]).fig)
    if kinds & {"SMAX", "EnemySMAX"}:
        game, state = getattr(env, "_env", env), getattr(state, "state", state)
        shots = dict(zip(game.agents, state.prev_attack_actions, strict=True))
        game.init_render((figure := Figure((4.8, 4.8))).add_subplot(), (None, state, shots), 0, 0)
        return pixels_of(figure)
    if "JaxNav" in kinds:
        env.init_render((figure := Figure((4.8, 4.8))).add_subplot(), state, lidar=False)
        return pixels_of(figure)
    if "Overcooked" in kinds:
        from jaxmarl.viz.overcooked_visualizer import OvercookedVisualizer

        edge = env.agent_view_size - 2
        grid = np.asarray(state.maze_map[edge:-edge, edge:-edge])
        held = {"agent_dir_idx": state.agent_dir_idx, "agent_inv": state.agent_inv}
        return OvercookedVisualizer._render_grid(grid, highlight_mask=None, **held)
    if "OvercookedV2" in kinds:
        from jaxmarl.viz.overcooked_v2_visualizer import OvercookedV2Visualizer

        return np.asarray(OvercookedV2Visualizer()._render_state(state))
    if "MABraxEnv" in kinds:
        return env.env.render([state.pipeline_state])[0]
    raise InputError(f"{type(env).__name__} has no working renderer, so it cannot be drawn.")
