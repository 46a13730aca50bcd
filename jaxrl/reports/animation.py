"""A policy's episodes as a GIF."""

import contextlib
import dataclasses
import inspect
import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from jaxrl.core.checks import as_key
from jaxrl.core.errors import InputError, check_choice
from jaxrl.core.protocols import on_host
from jaxrl.core.spec import check_compatible
from jaxrl.envs.simple_spread import SimpleSpread
from jaxrl.models import validity
from jaxrl.reports.drawing import draw_episodes
from jaxrl.storage.files import as_path, write_file
from jaxrl.training.evaluation import as_limited_count
from jaxrl.training.host_collect import seeds

_LARGEST_SIDE = 480  # of a host environment's frames, all of which are held in memory
_MOST_EPISODES, _MOST_STEPS, _MOST_PIXELS = 1_000, 100_000, 2**31
_PAUSE = 700  # milliseconds, at the end of an episode
Film = Iterator[tuple[Image.Image, int]]  # frames, and the milliseconds of each


def render(
    policy: Any,
    env: Any,
    path: Any,
    *,
    key: Any = 0,
    episodes: int = 3,
    max_steps: int = 500,
    dynamic_rescaling: bool = False,
) -> Path:
    """Write a GIF of greedy episodes to `path`, and return it.

    On simple_spread the trained team plays beside a random one, from the same start. A host
    environment draws itself, with `render_mode="rgb_array"`.

    Args:
        max_steps: Where to cut each episode.
        dynamic_rescaling: Whether simple_spread's view follows the agents, or stays fixed.
    """
    file, key = as_path("path", path), as_key(key)
    episodes = as_limited_count("episodes", episodes, _MOST_EPISODES)
    max_steps = as_limited_count("max_steps", max_steps, _MOST_STEPS)
    check_choice("dynamic_rescaling", dynamic_rescaling, (True, False))
    if file.suffix.lower() != ".gif":
        raise InputError(f"path must name a .gif file; got {str(path)!r}.")
    if not (hasattr(policy, "step") and hasattr(policy, "spec")):
        raise InputError(f"policy must be a Policy, as run.policy is; got {type(policy).__name__}.")
    if not (isinstance(env, SimpleSpread) or on_host(env)):
        raise InputError(
            "render draws simple_spread and host environments; got "
            f"{getattr(env, 'name', None) or type(env).__name__}. A policy also plays in a host "
            "environment with the same spaces, such as gymnasium:CartPole-v1."
        )
    check_compatible(policy.spec, env.spec)
    validity.check_weights(policy)
    if not on_host(env):
        film = _spread(policy, env, jax.random.split(key, episodes), max_steps, dynamic_rescaling)
    elif dynamic_rescaling:
        raise InputError(
            "dynamic_rescaling applies to the device's simple_spread. A host environment draws "
            "itself: give any such option when you make it."
        )
    else:
        film = _host(policy, env, np.asarray(seeds(key, episodes)).tolist(), max_steps)
    frames, durations = zip(*_within_memory(film), strict=True)
    gif = io.BytesIO()
    frames[0].save(gif, "GIF", append_images=frames[1:], duration=durations, loop=0, save_all=True)
    write_file(file, gif.getvalue())
    return file


def _within_memory(film: Film) -> Film:
    for count, (frame, duration) in enumerate(film):
        if count * frame.width * frame.height > _MOST_PIXELS:
            raise InputError(
                f"The animation must have at most {count:,} frames of this size. "
                "Lower episodes or max_steps."
            )
        yield frame, duration


def _spread(policy: Any, env: SimpleSpread, keys: jax.Array, max_steps: int, rescale: bool) -> Film:
    for key in keys:
        played, seen = jax.device_get(_play_both(policy, env, key, min(max_steps, env.max_cycles)))
        validity.check_observations(env.spec, seen)
        for _, _, returns in played:
            validity.check_rewards(returns)
        *frames, last = draw_episodes(
            dict(zip(("Trained", "Random"), played, strict=True)), rescale
        )
        yield from ((frame, 50) for frame in frames)
        yield last, _PAUSE


@partial(jax.jit, static_argnames="length")
def _play_both(policy: Any, env: SimpleSpread, key: jax.Array, length: int) -> Any:
    """The plays of the policy and of random actions, and the observations that the policy saw.

    A play is the landmarks, and the positions and returns over time.
    """
    reset_key, key = jax.random.split(key)
    start, first = env.reset(reset_key)

    def at_random(memory: Any, obs: Any, key: jax.Array) -> Any:
        if env.continuous_actions:
            return memory, jax.random.uniform(key, (env.N, 5), jnp.float32)
        return memory, jax.random.randint(key, (env.N,), 0, 5)

    def play(decide: Any) -> Any:
        def advance(carry: Any, key: jax.Array) -> Any:
            memory, world, obs = carry
            memory, action = decide(memory, obs, key)
            world, result = env.step(key, world, action)
            return (memory, world, result.obs), (world.position, result.reward.mean(), obs)

        carry = policy.initial_memory(), start, first
        positions, rewards, seen = jax.lax.scan(advance, carry, jax.random.split(key, length))[1]
        returns = jnp.cumulative_sum(rewards, include_initial=True)
        return (start.landmarks, jnp.concatenate([start.position[None], positions]), returns), seen

    trained, seen = play(lambda memory, obs, _: policy.step(memory, obs))
    return (trained, play(at_random)[0]), seen


def _host(policy: Any, env: Any, episode_seeds: list[int], max_steps: int) -> Film:
    make = env.make_one
    with contextlib.suppress(TypeError):  # one that takes no such argument may set the mode itself
        inspect.signature(make).bind(render_mode="rgb_array")
        make = partial(make, render_mode="rgb_array")
    drawn = dataclasses.replace(env, make_one=make, workers=0)
    with contextlib.closing(drawn.open(1, restart=False)) as batch:
        (raw,) = batch.envs
        rate = getattr(raw, "metadata", {}).get("render_fps") or 30
        duration = max(round(100 / rate), 2) * 10  # browsers slow down anything under 20 ms
        for seed in episode_seeds:
            batch.reset([seed])
            memory = policy.initial_memory((1,))
            for _ in range(max_steps):
                yield _picture(raw), duration
                obs = env.observation(batch.frame["obs"].copy())
                validity.check_observations(env.spec, obs)
                memory, action = policy.step(memory, obs)
                batch.step(np.asarray(action))
                validity.check_rewards(batch.frame["reward"])
                if batch.frame["ended"][0]:
                    break
            yield _picture(raw), _PAUSE


def _picture(raw: Any) -> Image.Image:
    pixels: Any = raw.render() if getattr(raw, "render_mode", None) == "rgb_array" else None
    if np.ndim(pixels) != 3:
        raise InputError(
            "The environment must render RGB arrays. Let the function that makes it take "
            "render_mode, or have it set render_mode='rgb_array'."
        )
    image = Image.fromarray(np.asarray(pixels, np.uint8)).convert("RGB")
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    return image.quantize(128, Image.Quantize.FASTOCTREE)
