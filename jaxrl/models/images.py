"""Which arrays are images, and which of their axes are rows and columns."""

import jax

from jaxrl.core.spaces import Box, Space, map_space

LAYOUTS = ("auto", "channels_first", "channels_last", "widest")


def image_axis(shape: tuple[int, ...], layout: str = "auto") -> int | None:
    """The first of an image's two neighbouring spatial axes, or None if `shape` is no image's.

    Any other axes are channels. Of the pairs with sides of at least 7, "auto" takes the squarest
    among the last three axes, and "widest" the first whose short side is longest.
    """
    if layout.startswith("channels") and len(shape) > 2:
        axis = len(shape) - (2 if layout == "channels_first" else 3)
        return axis if min(shape[axis : axis + 2]) >= 3 else None
    sides = {axis: sorted(shape[axis : axis + 2]) for axis in range(len(shape) - 1)}
    large = [axis for axis in sides if sides[axis][0] >= (32 if len(shape) == 2 else 7)]

    def merit(axis: int) -> tuple[float, ...]:
        short, long = sides[axis]
        return (short,) if layout == "widest" else (axis >= len(shape) - 3, short / long)

    return max(large, key=merit, default=None)


def has_image(space: Space, layout: str = "auto") -> bool:
    """Whether any part of `space` is shaped like an image."""

    def is_image(part: Space) -> bool:
        return isinstance(part, Box) and image_axis(part.shape, layout) is not None

    return any(jax.tree.leaves(map_space(is_image, space)))
