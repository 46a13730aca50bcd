import gymnasium
import jax
import numpy as np
import pytest
from PIL import Image, ImageSequence

import jaxrl
from jaxrl.envs.simple_spread import SimpleSpread, World
from jaxrl.reports import animation
from jaxrl.reports.drawing import draw_episodes
from tests.envs.host.marks import needs_registry
from tests.probes import Chain


def untrained(env, **settings):
    agent = jaxrl.PPO(actor_hidden=(4,), critic_hidden=(4,), minibatches=1, **settings)
    return agent.policy(jax.jit(agent.init, static_argnums=1)(jax.random.key(0), env.spec))


def frames(path):
    with Image.open(path) as gif:
        return np.array([frame.convert("RGB") for frame in ImageSequence.Iterator(gif)], int)


@pytest.fixture(autouse=True)
def no_screen(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")


@pytest.mark.parametrize("continuous", [False, True])
def test_two_teams_start_alike_and_part(tmp_path, continuous):
    env = jaxrl.make("simple_spread", N=2, max_cycles=5, continuous_actions=continuous)
    policy = untrained(env)
    fixed = frames(jaxrl.render(policy, env, tmp_path / "a.gif", episodes=2))
    trained, random = np.split(fixed[:, 40:, 4:-4], 2, axis=2)
    assert (trained[0] == random[0]).all() and (trained[-1] != random[-1]).any()
    assert len(fixed) > 11  # two episodes
    moving = jaxrl.render(policy, env, tmp_path / "b.gif", max_steps=1, dynamic_rescaling=True)
    assert len(frames(moving)) < 10 and (frames(moving)[0] != fixed[0]).any()


def test_a_team_that_sees_a_nan_is_refused(tmp_path):
    class Foggy(SimpleSpread):
        def observe(self, world):
            return super().observe(world) / (world.time != 2)

    env = Foggy(N=2, max_cycles=5)
    with pytest.raises(jaxrl.InputError, match="observation must be finite"):
        jaxrl.render(untrained(env), env, tmp_path / "a.gif")


def test_the_trained_panel_follows_a_policy_with_memory(monkeypatch):
    env, key = jaxrl.make("simple_spread", N=2), jax.random.key(0)
    policy = untrained(env, memory=4)
    plays = {}
    monkeypatch.setattr(animation, "draw_episodes", lambda drawn, _: [plays.update(drawn)])
    list(animation._spread(policy, env, key[None], 6, False))
    landmarks, positions, returns = plays["Trained"]
    np.testing.assert_array_equal(plays["Random"][1][0], positions[0])
    world = World(positions[0], np.zeros((2, 2)), landmarks, 0)
    obs, memory, total = env.observe(world), policy.initial_memory(), 0
    for _ in range(6):
        memory, action = policy.step(memory, obs)
        world, result = jax.jit(env.step)(key, world, action)
        obs, total = result.obs, total + result.reward.mean()
    np.testing.assert_allclose(positions[-1], world.position, atol=1e-5)
    assert float(returns[-1]) == pytest.approx(float(total), rel=1e-5)


@pytest.mark.parametrize("rescale", [False, True])
def test_only_a_rescaled_view_keeps_a_far_agent_in_sight(rescale):
    episode = np.zeros((1, 2)), np.array([[[3.0, 3.0]]]), np.zeros(1)
    (frame,) = draw_episodes({"Trained": episode}, rescale)
    red, _, blue = np.array(frame.convert("RGB"), int).transpose(2, 0, 1)
    rows, columns = np.nonzero(blue > red + 100)
    assert bool(rows.size) == rescale
    assert (rows < frame.height / 3).all() and (columns > frame.width * 2 / 3).all()  # y is up


@pytest.mark.parametrize(
    "make",
    [
        lambda: jaxrl.make("gymnasium:CartPole-v1"),
        pytest.param(
            lambda: jaxrl.make("pettingzoo:mpe2.simple_speaker_listener_v4"), marks=needs_registry
        ),
        lambda: jaxrl.envs.from_gymnasium(
            lambda: gymnasium.make("CartPole-v1", render_mode="rgb_array")
        ),
    ],
)
def test_a_host_environment_draws_itself(tmp_path, make):
    env = make()
    film = frames(jaxrl.render(untrained(env), env, tmp_path / "a.gif", episodes=2, max_steps=4))
    assert 2 < len(film) <= 10 and max(film.shape[1:3]) <= 480


def test_frames_beyond_memory_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(animation, "_MOST_PIXELS", 2 * 480 * 320)
    env = jaxrl.make("gymnasium:CartPole-v1")
    with pytest.raises(jaxrl.InputError, match="at most 3 frames"):
        jaxrl.render(untrained(env), env, tmp_path / "a.gif")


def test_bad_input_is_named_and_writes_nothing(tmp_path):
    env = jaxrl.envs.from_gymnasium(lambda: gymnasium.make("CartPole-v1"))
    policy, path = untrained(env), tmp_path / "a.gif"
    cases = [
        ((policy, env, path), {}, "render_mode"),
        ((policy, env, path), {"dynamic_rescaling": True}, "draws itself"),
        ((policy, env, path), {"episodes": 0}, "episodes"),
        ((policy, env, path), {"episodes": 1e11}, "episodes must be at most 1,000;"),
        ((policy, env, path), {"max_steps": 1e11}, "max_steps must be at most 100,000;"),
        ((policy, env, tmp_path / "a.mp4"), {}, r"\.gif file"),
        ((None, env, path), {}, "must be a Policy"),
        ((policy, Chain(), path), {}, r"a method `render\(state\)`"),
        ((policy, jaxrl.make("simple_spread"), path), {}, "The policy is for"),
    ]
    for arguments, options, message in cases:
        with pytest.raises(jaxrl.InputError, match=message):
            jaxrl.render(*arguments, **options)
    assert not list(tmp_path.iterdir())
