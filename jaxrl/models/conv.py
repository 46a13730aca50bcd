"""The torso for images."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.core.errors import check_choice
from jaxrl.core.types import Nested
from jaxrl.models.images import LAYOUTS, image_axis
from jaxrl.models.modules import as_linen, call
from jaxrl.models.torsos import MLP, PRECISIONS, dense, new_layer, standardized

_KERNEL = 3
_SMALL = 12  # the side from which an image is halved


class Conv(nn.Module):
    """3 x 3 ReLU convolutions over each image in the observation, then `torso` over everything.

    Layers of stride 2 shrink a large image to under 12 pixels a side; one of stride 1 follows.

    Attributes:
        layout: Where the channels are; see `image_axis`.
        pad: Whether an even side gains a row of zeros before a stride of 2 would drop its last.
        layer_norm: Whether each pixel's channels are standardised before the ReLU.
    """

    torso: nn.Module = MLP((128,), "relu")
    channels: int = 16
    precision: str = "float32"
    layout: str = "auto"
    pad: bool = False
    layer_norm: bool = False

    def __post_init__(self) -> None:
        vars(self)["torso"] = as_linen("torso", self.torso)
        super().__post_init__()

    @nn.compact
    def __call__(self, inputs: Nested) -> jax.Array:
        check_choice("layout", self.layout, LAYOUTS)
        parts, dtype = jax.tree.leaves(inputs), PRECISIONS[self.precision].dtype
        for i, x in enumerate(parts):
            if (axis := image_axis(x.shape[1:], self.layout)) is not None:
                parts[i] = self._features(f"image_{i}", x.astype(dtype), axis + 1)
        return call(self.torso, parts[0] if len(parts) == 1 else parts)

    def _features(self, name: str, x: jax.Array, axis: int) -> jax.Array:
        x = jnp.moveaxis(x, (axis, axis + 1, 0), (-3, -2, -1))
        x = x.reshape(math.prod(x.shape[:-3]), *x.shape[-3:])  # [channel, row, column, batch]
        stride, depth = 2, 0
        while stride > 1:
            stride = 2 if min(x.shape[1:3]) >= _SMALL else 1
            if self.pad and stride == 2:
                x = jnp.pad(x, [(0, 0), *((0, 1 - side % 2) for side in x.shape[1:3]), (0, 0)])
            x = _patches(x, stride)
            width = self.channels * min(depth + 1, 2)
            layer = self.param(f"{name}_layer_{depth}", new_layer, len(x), width, 2**0.5)
            pixels = x.shape[1:]
            flat = x.reshape(len(x), math.prod(pixels))
            flat = dense(layer, flat, precision=self.precision)
            x = nn.relu(standardized(flat) if self.layer_norm else flat)
            x = x.reshape(width, *pixels)
            depth += 1
        return x.reshape(math.prod(x.shape[:3]), x.shape[3]).T


def _patches(x: jax.Array, stride: int) -> jax.Array:
    """Each window's pixels as channels. Unlike a convolution, a product stays fast under vmap."""
    rows, columns = (side - _KERNEL + 1 for side in x.shape[1:3])
    offsets = [(i, j) for i in range(_KERNEL) for j in range(_KERNEL)]
    return jnp.concatenate(
        [x[:, i : i + rows : stride, j : j + columns : stride] for i, j in offsets]
    )
