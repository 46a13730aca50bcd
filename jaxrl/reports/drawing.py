"""Pictures of simple_spread."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jaxrl.envs.simple_spread import AGENT_RADIUS, LANDMARK_RADIUS

type Play = tuple[np.ndarray, np.ndarray, np.ndarray]
_SIDE, _HEADER, _GAP = 320, 34, 8  # in pixels
_FINE = 3  # Pillow draws no smooth edges, so we draw larger and shrink
_FIXED_VIEW = 1.6  # from the centre to an edge; everything starts within 1
_TRAIL = 8  # steps
_INK, _PAPER, _FLOOR = (28, 33, 38), (255, 255, 255), (243, 245, 247)
_AGENT, _COLLIDING, _COVERED = (0, 114, 178), (213, 94, 0), (0, 200, 140)


def draw_episodes(teams: dict[str, Play], rescale: bool) -> Iterator[Image.Image]:
    """Two frames a step, with a panel for each `name: (landmarks, positions, returns)`.

    Positions are `[time, agent, 2]` and returns `[time]`, both from before the first step.
    """
    heading, text = ImageFont.load_default(17), ImageFont.load_default(13)
    halves = [(marks, _halved(path), total) for marks, path, total in teams.values()]
    for frame in range(len(halves[0][1])):
        size = len(teams) * (_SIDE + _GAP) + _GAP, _HEADER + _SIDE + _GAP
        image = Image.new("RGB", size, _PAPER)
        pen = ImageDraw.Draw(image)
        for i, (name, (landmarks, path, returns)) in enumerate(zip(teams, halves, strict=True)):
            left, trail = _GAP + i * (_SIDE + _GAP), path[max(frame - 2 * _TRAIL, 0) : frame + 1]
            reach = max(abs(landmarks).max(), abs(trail[-1]).max()) + 2 * AGENT_RADIUS
            view = reach if rescale else _FIXED_VIEW
            image.paste(_panel(landmarks, trail, view), (left, _HEADER))
            pen.text((left + 2, _HEADER - 9), name, _INK, heading, "ls")
            score = f"return per agent {returns[frame // 2]:.1f}"
            pen.text((left + _SIDE - 150, _HEADER - 9), score, _INK, text, "ls")
        yield image.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)


def _halved(path: np.ndarray) -> np.ndarray:
    """`path` with a point midway between each two."""
    doubled = np.repeat(path, 2, axis=0)
    return (doubled[:-1] + doubled[1:]) / 2


def _panel(landmarks: np.ndarray, trail: np.ndarray, view: float) -> Image.Image:
    image = Image.new("RGB", (_SIDE * _FINE,) * 2, _FLOOR)
    pen, scale = ImageDraw.Draw(image, "RGBA"), _SIDE * _FINE / (2 * view)

    def pixels(points: np.ndarray) -> Any:
        return ((points * [1, -1] + view) * scale).tolist()

    def near(a: np.ndarray, b: np.ndarray, distance: float) -> np.ndarray:
        return (np.linalg.norm(a[:, None] - b, axis=-1) < distance).sum(1)

    # The square in which everything starts shows the scale.
    pen.rectangle(pixels(np.array([[-1, 1], [1, -1]])), outline=(218, 223, 228), width=_FINE)
    agents = trail[-1]
    for path in trail.swapaxes(0, 1):
        pen.line(list(map(tuple, pixels(path))), (*_AGENT, 70), 2 * _FINE, "curve")
    for centre, touching in zip(
        pixels(agents), near(agents, agents, 2 * AGENT_RADIUS), strict=True
    ):
        pen.circle(centre, AGENT_RADIUS * scale, (*(_COLLIDING if touching > 1 else _AGENT), 215))
    for centre, over in zip(pixels(landmarks), near(landmarks, agents, AGENT_RADIUS), strict=True):
        pen.circle(centre, LANDMARK_RADIUS * scale, _COVERED if over else _INK, _PAPER, _FINE)
    return image.reduce(_FINE)
