"""A policy's episodes as a GIF."""

import contextlib
import dataclasses
import inspect
import io
from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from jaxrl.core.checks import as_key
from jaxrl.core.errors import InputError, check_choice
from jaxrl.core.protocols import Env, on_host
from jaxrl.core.spec import check_compatible
from jaxrl.core.types import PathLike, Seed
from jaxrl.envs.host.env import HostEnv
from jaxrl.envs.simple_spread import SimpleSpread
from jaxrl.models import validity
from jaxrl.models.policy import Policy
from jaxrl.reports.drawing import Play, draw_episodes
from jaxrl.storage.files import as_path, write_file
from jaxrl.training.acting import Actor
from jaxrl.training.blind import Blind
from jaxrl.training.device_evaluation import DeviceWave
from jaxrl.training.evaluation import as_limited_count
from jaxrl.training.host.collector import seeds
from jaxrl.training.host.evaluation import HostWave
from jaxrl.training.plan import traceable_env

_LARGEST_SIDE = 480  # of frames, all of which are held in memory
_MOST_EPISODES, _MOST_STEPS, _MOST_PIXELS = 1_000, 100_000, 2**31
_PAUSE = 700  # milliseconds, at the end of an episode
Film = Iterator[tuple[Image.Image, int]]  # frames, and the milliseconds of each


def render(
    policy: Policy,
    env: Env | HostEnv,
    path: PathLike,
    *,
    key: Seed = 0,
    episodes: int = 3,
    max_steps: int = 500,
    dynamic_rescaling: bool = False,
) -> Path:
    """Write a GIF of greedy episodes to `path`, and return it.

    On simple_spread the trained team plays beside a random one, from the same start. A host
    environment draws itself, with `render_mode="rgb_array"`, and a device environment by its
    method `render(state)`, which returns `[row, column, 3]` bytes.

    Args:
        policy: Such as `run.policy`.
        env: One with the policy's spaces.
        path: A .gif file.
        key: Draws the episodes, of which there are `episodes`.
        max_steps: Where to cut each episode.
        dynamic_rescaling: Whether simple_spread's view follows the agents, or stays fixed.

    Returns:
        The file's path.
    """
    file, key = as_path("path", path), as_key(key)
    episodes = as_limited_count("episodes", episodes, _MOST_EPISODES)
    max_steps = as_limited_count("max_steps", max_steps, _MOST_STEPS)
    check_choice("dynamic_rescaling", dynamic_rescaling, (True, False))
    if file.suffix.lower() != ".gif":
        raise InputError(f"path must name a .gif file; got {str(path)!r}.")
    if not (hasattr(policy, "step") and hasattr(policy, "spec")):
        raise InputError(f"policy must be a Policy, as run.policy is; got {type(policy).__name__}.")
    if not (isinstance(env, SimpleSpread) or on_host(env) or hasattr(env, "render")):
        raise InputError(
            f"env must be able to draw itself; got {type(env).__name__}. Give it a method "
            "`render(state)` that returns [row, column, 3] bytes."
        )
    check_compatible(policy.spec, env.spec)
    validity.check_weights(policy)
    if isinstance(env, SimpleSpread):
        film = _spread(policy, env, jax.random.split(key, episodes), max_steps, dynamic_rescaling)
    elif dynamic_rescaling:
        raise InputError(
            "dynamic_rescaling applies to the device's simple_spread. Any other environment draws "
            "itself: give any such option when you make it."
        )
    elif isinstance(env, HostEnv):
        film = _host(policy, env, np.asarray(seeds(key, episodes)), max_steps)
    else:
        film = _device(policy, env, jax.random.split(key, episodes), max_steps)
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


def _spread(
    policy: Policy, env: SimpleSpread, keys: jax.Array, max_steps: int, rescale: bool
) -> Film:
    def play(policy: Actor, greedy: bool, key: jax.Array) -> Play:
        wave = DeviceWave.start(policy, env, greedy, key, 1)
        returns, worlds = [], []
        for time in range(min(max_steps, env.max_cycles) + 1):
            returns.append(wave.advance(time).returns.mean())
            worlds.append(jax.device_get(wave.state.episodes.envs.state))
        return worlds[0].landmarks[0], np.stack([x.position[0] for x in worlds]), np.array(returns)

    for key in keys:
        plays = {"Trained": play(policy, True, key), "Random": play(Blind(env.spec), False, key)}
        *frames, last = draw_episodes(plays, rescale)
        yield from ((frame, 50) for frame in frames)
        yield last, _PAUSE


def _device(policy: Policy, env: Env, keys: jax.Array, max_steps: int) -> Film:
    def picture(wave: DeviceWave) -> Image.Image:
        state = jax.tree.map(itemgetter(0), wave.state.episodes.envs.state)
        return _frame(env.render(state))  # type: ignore[attr-defined]

    # Long episodes are of small steps, and short ones of moves that take a moment to read.
    duration = 150 if (env.spec.time_limit or max_steps) <= 150 else 40
    for key in keys:
        wave = DeviceWave.start(policy, traceable_env(env), True, key, 1)
        for time in range(1, max_steps + 1):
            yield picture(wave), duration
            if wave.advance(time).finished[0]:
                break
        yield picture(wave), _PAUSE


def _host(policy: Policy, env: HostEnv, episode_seeds: np.ndarray, max_steps: int) -> Film:
    make = env.make_one
    with contextlib.suppress(TypeError):  # one that takes no such argument may set the mode itself
        inspect.signature(make).bind_partial(render_mode="rgb_array")
        make = partial(make, render_mode="rgb_array")
    drawn = dataclasses.replace(env, make_one=make, workers=0)
    with contextlib.closing(drawn.open(1, restart=False)) as batch:
        for seed in episode_seeds:
            wave = HostWave(policy, env, True, batch, seed[None], jax.random.key(0))
            (raw,) = batch.envs  # type: ignore[union-attr]
            rate = getattr(raw, "metadata", {}).get("render_fps") or 30
            duration = max(round(100 / rate), 2) * 10  # browsers slow down anything under 20 ms
            for time in range(1, max_steps + 1):
                yield _picture(raw), duration
                if wave.advance(time).finished[0]:
                    break
            yield _picture(raw), _PAUSE


def _picture(raw: Any) -> Image.Image:
    pixels: Any = raw.render() if getattr(raw, "render_mode", None) == "rgb_array" else None
    pixels = pixels[0] if np.ndim(pixels) == 4 else pixels  # a vector environment's
    if np.ndim(pixels) != 3:
        raise InputError(
            "The environment must render RGB arrays. Let the function that makes it take "
            "render_mode, or have it set render_mode='rgb_array'."
        )
    return _frame(pixels)


def _frame(pixels: np.ndarray) -> Image.Image:
    if np.ndim(pixels) != 3:
        raise InputError(f"render must return [row, column, 3] bytes; got {np.shape(pixels)}.")
    image = Image.fromarray(np.asarray(pixels, np.uint8)).convert("RGB")
    if (zoom := _LARGEST_SIDE // 2 // max(image.size)) > 1:
        image = image.resize((zoom * image.width, zoom * image.height), Image.Resampling.NEAREST)
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    return image.quantize(128, Image.Quantize.FASTOCTREE)
