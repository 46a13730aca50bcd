"""The built-in torsos, and which of them a space gets by default."""

import flax.linen as nn
import jax

from jaxrl.core.spaces import Box, Space, map_space
from jaxrl.models.conv import Conv, image_axis
from jaxrl.models.recurrent import GRU
from jaxrl.models.torsos import MLP

TORSOS: dict[str, type[nn.Module]] = {torso.__name__: torso for torso in (MLP, Conv, GRU)}


def has_image(space: Space) -> bool:
    """Whether any part of `space` is shaped like an image."""
    found = map_space(lambda x: isinstance(x, Box) and image_axis(x.shape) is not None, space)
    return any(jax.tree.leaves(found))


def default_torso(space: Space, mlp: MLP) -> nn.Module:
    """`mlp`, behind convolutions if `space` holds an image."""
    return Conv(mlp, precision=mlp.precision) if has_image(space) else mlp
