import flax.linen as nn
import jax
import numpy as np
import pytest
from jax import lax

import jaxrl
from tests.probes import KEY, weights_of


@pytest.mark.parametrize(
    ("space", "torso"),
    [
        (jaxrl.Box(0, 255, (84, 84, 4), np.uint8), jaxrl.Conv),
        (jaxrl.Box(0, 255, (4, 84, 84), np.uint8), jaxrl.Conv),
        (jaxrl.Box(0, 1, (10, 10, 4)), jaxrl.Conv),
        (jaxrl.Dict({"eye": jaxrl.Box(0, 1, (40, 40)), "arm": jaxrl.Discrete(3)}), jaxrl.Conv),
        (jaxrl.Box(0, 1, (10, 5)), jaxrl.MLP),
        (jaxrl.Box(0, 255, (128,), np.uint8), jaxrl.MLP),
    ],
)
def test_images_get_convolutions_by_default(space, torso):
    state = jax.eval_shape(lambda: jaxrl.PPO().init(KEY, jaxrl.EnvSpec(space, jaxrl.Discrete(2))))
    assert type(state.actor.model.network.torso) is type(state.critic.model.network.torso) is torso


def test_the_agent_sets_the_convolutions_width_or_leaves_them_out():
    def torso(space, **settings):
        spec = jaxrl.EnvSpec(space, jaxrl.Discrete(2))
        return jax.eval_shape(
            lambda: jaxrl.PPO(**settings).init(KEY, spec)
        ).actor.model.network.torso

    image = jaxrl.Box(0, 1, (10, 10, 4))
    assert torso(image, conv_channels=5) == jaxrl.Conv(jaxrl.MLP(), channels=5, pad=True)
    assert torso(image, conv_channels=0) == jaxrl.MLP()
    with pytest.raises(jaxrl.InputError, match=r"conv_channels=5 would do nothing.*no images"):
        torso(jaxrl.Box(0, 1, (4,)), conv_channels=5)


class Unchanged(nn.Module):
    def __call__(self, x):
        return x


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.usefixtures("exact_products")
def test_it_equals_xlas_convolution(channels_first):
    x = np.random.default_rng(0).random((2, 3, 14, 17), np.float32)
    conv, given = jaxrl.Conv(Unchanged(), channels=4), x if channels_first else np.moveaxis(x, 1, 3)
    features, variables = jax.jit(conv.init_with_output)(KEY, given)
    for layer, stride in zip(variables["params"].values(), (2, 1), strict=True):
        kernel = layer["kernel"].reshape(-1, 3, 3, x.shape[1]).transpose(0, 3, 1, 2)
        x = nn.relu(lax.conv(x, kernel, (stride, stride), "VALID"))
    np.testing.assert_allclose(features, x.reshape(2, -1), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "layout", "channels"),
    [
        ((12, 8, 8), "auto", 12),
        ((17, 9, 9), "auto", 17),
        ((8, 7, 7, 3), "auto", 24),
        ((8, 8, 12), "auto", 12),
        ((4, 84, 84), "auto", 4),
        ((210, 160, 3), "auto", 3),
        ((8, 8, 12), "channels_first", 8),
        ((12, 8, 8), "channels_last", 8),
        ((5, 5, 2), "channels_last", 2),
        ((17, 9, 9), "widest", 9),
    ],
)
def test_the_channels_are_found_or_stated(shape, layout, channels):
    spec = jaxrl.EnvSpec(jaxrl.Box(0, 1, shape), jaxrl.Discrete(2))
    state = jax.eval_shape(lambda: jaxrl.PPO(image_layout=layout).init(KEY, spec))
    for params in weights_of(state).values():
        assert params["torso"]["image_0_layer_0"]["kernel"].shape == (16, 3 * 3 * channels)


def test_an_agents_convolutions_see_the_last_row_and_column():
    spec = jaxrl.EnvSpec(jaxrl.Box(0, 1, (16, 16, 1)), jaxrl.Discrete(2))
    policy, images = jaxrl.PPO().init(KEY, spec).actor.model, np.zeros((2, 16, 16, 1), np.float32)
    images[1, -1, -1] = 1
    blank, marked = policy.distribution(images).logits
    assert (blank != marked).any()
