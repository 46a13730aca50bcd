"""The tasks of the results page."""

import dataclasses
import zlib
from typing import Any

import jaxrl

MPE = "pettingzoo:mpe2.simple_spread_v4"
CONTINUOUS = {"continuous_actions": True}


@dataclasses.dataclass(frozen=True)
class Task:
    """One row of the page."""

    name: str
    title: str
    agent: str
    env: str
    steps: int
    published: str = ""
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    scored_on: str | None = None
    episodes: int = 500
    seeds: int = 3

    @property
    def folder(self) -> str:
        """A name that changes with the work, so that no stale score is reused."""
        agent = {"ppo": jaxrl.PPO, "maddpg": jaxrl.MADDPG}[self.agent](**self.settings)
        plain = {name: value for name, value in vars(agent).items() if not callable(value)}
        work = plain, self.env, self.options, self.steps, self.scored_on, self.episodes
        return f"{self.name}-{zlib.crc32(repr(work).encode()):08x}"


def tuned(name: str, agent: str, env: str, published: str, **more: Any) -> Task:
    found, title = jaxrl.tuned(agent, env), more.pop("title", env.removeprefix("gymnasium:"))
    more = {"settings": found.settings, "options": found.env_options} | more
    return Task(name, title, agent, env, more.pop("steps", found.steps), published, **more)


def spread(name: str, title: str, agent: str, steps: int, published: str = "", **more: Any) -> Task:
    return Task(name, title, agent, "simple_spread", steps, published, scored_on=MPE, **more)


def plain(env: str, published: str = "", steps: int = 500_000, **more: Any) -> Task:
    return Task(f"default-{env}", env, "ppo", env, steps, published, **more)


SECTIONS: dict[str, tuple[str, list[Task]]] = {
    "PPO on published tasks": (
        "RL Zoo's figures are single runs on Gymnasium's environments (MuJoCo: v3, tuned for each\n"
        "task); ours use gymnax's, and MuJoCo v5. CleanRL's (v4),\n"
        "and the figures read off PureJaxRL's plots, are training returns with sampled actions.\n"
        "gymnax's MinAtar has no sticky actions and ends an episode after 1,000 steps.",
        [
            tuned("cartpole", "ppo", "CartPole-v1", "500 (RL Zoo)", steps=10**5),
            tuned("pendulum", "ppo", "Pendulum-v1", "-172 (RL Zoo)", steps=10**5, episodes=2000),
            tuned("acrobot", "ppo", "Acrobot-v1", "-73.5 (RL Zoo)", steps=10**6, episodes=2000),
            tuned(
                "breakout",
                "ppo",
                "Breakout-MinAtar",
                "28 (gymnax), about 40 (PureJaxRL)",
                steps=10**7,
            ),
            tuned(
                "invaders",
                "ppo",
                "SpaceInvaders-MinAtar",
                "131 (gymnax), about 168 (PureJaxRL)",
                steps=10**7,
            ),
            *(
                tuned(
                    name.lower(), "ppo", f"gymnasium:{name}-v5", published, steps=10**6, episodes=30
                )
                for name, published in {
                    "HalfCheetah": "1443 (CleanRL), 5819 (RL Zoo)",
                    "Hopper": "2383 (CleanRL), 2410 (RL Zoo)",
                    "Walker2d": "2288 (CleanRL), 3479 (RL Zoo)",
                }.items()
            ),
            tuned(
                "memory", "ppo", "MemoryChain-bsuite", "1 at best", title="MemoryChain, length 10"
            ),
            Task(
                *("no-memory", "The same without memory", "ppo", "MemoryChain-bsuite", 10**6, "0"),
                options={"memory_length": 10},
            ),
        ],
    ),
    "PPO with its defaults": (
        "`PPO()` as it comes. No setting was tuned on the last five.",
        [
            plain("CartPole-v1", "500 at best", seeds=5),
            plain("Acrobot-v1", seeds=5),
            plain("Pendulum-v1", "about -150 at best", seeds=5, episodes=2000),
            plain("Catch-bsuite", "1 at best"),
            plain("FourRooms-misc", "1 at best"),
            plain("Reacher-misc"),
            plain("Swimmer-misc"),
            plain("MountainCarContinuous-v0", "0 for standing still"),
        ],
    ),
    "simple_spread": (
        "Every policy is scored on mpe2's own simple_spread_v4: three agents, 25 steps,\n"
        "`local_ratio` 0.5. Random actions score -25; optimising each episode's actions through\n"
        "the physics gives -4.8. XuanCe's figure is averaged from its logs at 10M steps, and the\n"
        "reference MAPPO's (discrete, 20M steps) is converted to this scale.",
        [
            spread(
                "maddpg", "MADDPG", "maddpg", 500_000, "-9.6 (XuanCe)", options=CONTINUOUS, seeds=5
            ),
            spread(
                "unsorted",
                "MADDPG, sets unsorted",
                "maddpg",
                500_000,
                options=CONTINUOUS,
                settings={"sort_sets": False},
            ),
            spread("discrete", "MADDPG, discrete", "maddpg", 500_000),
            Task("bridge", "MADDPG, trained on mpe2", "maddpg", MPE, 150_000, options=CONTINUOUS),
            spread(
                *("tutorial", "MADDPG, the tutorial's settings", "maddpg", 500_000),
                settings={"gamma": 0.99, "tau": 0.005, "action_noise": 0.05, "team_reward": "sum"},
                options=CONTINUOUS,
            ),
            tuned(
                "maddpg-tuned", "maddpg", "simple_spread", "", title="MADDPG, tuned", scored_on=MPE
            ),
            tuned(
                "mappo-tuned",
                "ppo",
                "simple_spread",
                "about -7.5 (reference)",
                title="MAPPO, tuned",
                scored_on=MPE,
            ),
        ],
    ),
}
TASKS = {task.name: task for _, tasks in SECTIONS.values() for task in tasks}
