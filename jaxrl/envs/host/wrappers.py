"""Looking inside a wrapped Gymnasium environment. No JAX is imported."""

from collections.abc import Iterator

import gymnasium


def wrappers(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    """The wrappers of `env`, from the outside in."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
