"""The tasks of the results page."""

import dataclasses
import operator
import zlib
from collections.abc import Callable
from typing import Any

import jaxrl

MPE = "pettingzoo:mpe/simple_spread-v4"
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
    measure: Callable[[jaxrl.Evaluation], Any] = operator.attrgetter("returns")

    def work(self) -> tuple[Any, Any]:
        """Its agent and its environment."""
        agent = getattr(jaxrl, self.agent.upper())(**self.settings)
        return agent, jaxrl.make(self.env, **self.options)

    @property
    def folder(self) -> str:
        """A name that changes with the work, so that no stale score is reused."""
        agent = getattr(jaxrl, self.agent.upper())(**self.settings)
        plain = {name: value for name, value in vars(agent).items() if not callable(value)}
        work = plain, self.env, self.options, self.steps, self.scored_on, self.episodes
        return f"{self.name}-{zlib.crc32(repr(work).encode()):08x}"


def tuned(name: str, agent: str, env: str, published: str = "", **more: Any) -> Task:
    found = jaxrl.tuned(agent, env, wide=more.pop("wide", False))
    title, steps = more.pop("title", env.removeprefix("gymnasium:")), more.pop("steps", found.steps)
    more = {"settings": found.settings, "options": found.env_options} | more
    return Task(name, title, agent, env, steps, published, **more)


def preset(agent: str, env: str, published: str = "", **more: Any) -> Task:
    short = env.rpartition(":")[2].rpartition("/")[2]
    more = {"title": f"{agent.upper()}, {short}"} | more
    return tuned(more.pop("name", f"{agent}-{short}"), agent, env, published, **more)


def percent(name: str) -> Callable[[jaxrl.Evaluation], Any]:
    return lambda played: 100 * played.info[name]


def smax(scenario: str, steps: int, published: str = "") -> Task:
    names = {"name": f"smax-{scenario}", "title": f"MAPPO, SMAX {scenario}, % won"}
    more = {"options": {"scenario": scenario}, "steps": steps, "measure": percent("won")}
    return preset("ppo", "jaxmarl:HeuristicEnemySMAX", published, **names, **more)


def plain(env: str, published: str = "", **more: Any) -> Task:
    return Task(f"default-{env}", env, "ppo", env, 500_000, published, **more)


def usual(agent: str, env: str, steps: int, published: str = "", **more: Any) -> Task:
    return Task(f"{agent}-{env}", f"{agent.upper()}, {env}", agent, env, steps, published, **more)


def spread(name: str, title: str, steps: int = 500_000, published: str = "", **more: Any) -> Task:
    more = {"options": CONTINUOUS, "scored_on": MPE} | more
    return Task(name, title, "maddpg", "simple_spread", steps, published, **more)


def tuned_spread(name: str, title: str, agent: str, published: str = "", **more: Any) -> Task:
    return tuned(name, agent, "simple_spread", published, title=title, scored_on=MPE, **more)


MINATAR = {
    "Breakout": "28 (gymnax), about 40 (PureJaxRL)",
    "SpaceInvaders": "131 (gymnax), about 168 (PureJaxRL)",
}
MUJOCO = {
    "HalfCheetah": "1443 (CleanRL), 5819 (RL Zoo)",
    "Hopper": "2383 (CleanRL), 2410 (RL Zoo)",
    "Walker2d": "2288 (CleanRL), 3479 (RL Zoo)",
}
DQN_CLASSIC = {
    "CartPole-v1": "500 (RL Zoo)",
    "Acrobot-v1": "-77 (RL Zoo)",
    "MountainCar-v0": "-101 (RL Zoo)",
}

SHORT = {"num_envs": 8, "epochs": 6, "actor_lr": 6e-4}  # the defaults need a longer run to be sure
CONVOLVED = {
    **{"epochs": 3, "activation": "relu", "layer_norm": True, "conv_channels": 8},
    **{"actor_hidden": (64,), "critic_hidden": (64,), "actor_lr": 3e-3, "critic_lr": 3e-3},
    **{"num_envs": 64, "entropy_coef": 0.02},
}
ONE_STEP = {"n_step": 1}
TUTORIAL = ONE_STEP | {"gamma": 0.99, "tau": 0.005, "action_noise": 0.05, "team_reward": "sum"}
PAPER = ONE_STEP | {"sort_sets": False, "critic": "per_agent", "team_reward": "own"}
PAPER |= {"shared_actors": False}
SIX = {"options": CONTINUOUS | {"N": 6}, "episodes": 200}

SECTIONS: dict[str, tuple[str, list[Task]]] = {
    "PPO on published tasks": (
        "RL Zoo's figures are single runs on Gymnasium's environments (MuJoCo: v3, tuned for each\n"
        "task); ours use gymnax's, and MuJoCo v5 with one setting for all three. CleanRL's (v4),\n"
        "and the figures read off PureJaxRL's plots, are training returns with sampled actions.\n"
        "gymnax's MinAtar has no sticky actions and ends an episode after 1,000 steps, so greedy\n"
        "episodes there are nearly all alike. On its 10 x 10 pixels the tuned settings use dense\n"
        "layers alone, as gymnax's baseline does. With a convolution, jaxrl 0.1.0 scored 35\n"
        "(24 to 42) on Breakout.",
        [
            Task("cartpole", "CartPole-v1", "ppo", "CartPole-v1", 10**5, "500 (RL Zoo)", SHORT),
            tuned("pendulum", "ppo", "Pendulum-v1", "-172 (RL Zoo)", episodes=2000),
            tuned("acrobot", "ppo", "Acrobot-v1", "-73.5 (RL Zoo)", episodes=2000),
            tuned("car", "ppo", "gymnasium:MountainCarContinuous-v0", "88 (RL Zoo)", episodes=100),
            *(
                tuned(name.lower(), "ppo", f"{name}-MinAtar", published, episodes=100)
                for name, published in MINATAR.items()
            ),
            tuned(
                *("convolved", "ppo", "Breakout-MinAtar"),
                title="Breakout, with a convolution",
                settings=CONVOLVED,
                episodes=100,
            ),
            *(
                tuned(name.lower(), "ppo", f"gymnasium:{name}-v5", published, episodes=30)
                for name, published in MUJOCO.items()
            ),
            tuned(
                *("memory", "ppo", "MemoryChain-bsuite", "1 at best"),
                title="MemoryChain, length 10",
                seeds=10,
            ),
            Task(
                *("no-memory", "The same without memory", "ppo", "MemoryChain-bsuite", 10**6, "0"),
                options={"memory_length": 10},
            ),
        ],
    ),
    "PPO with its defaults": (
        "`PPO()` as it comes. The defaults were chosen on the first three.",
        [
            plain("CartPole-v1", "500 at best", seeds=5),
            plain("Acrobot-v1", seeds=5),
            plain("Pendulum-v1", "about -150 at best", seeds=5, episodes=2000),
            plain("Catch-bsuite", "1 at best"),
            plain("FourRooms-misc", "1 at best"),
            plain("Reacher-misc"),
            plain("MountainCarContinuous-v0", "0 for standing still"),
        ],
    ),
    "simple_spread": (
        "Every policy is scored on mpe2's own simple_spread_v4: three agents, 25 steps,\n"
        "`local_ratio` 0.5. Random actions score -25; optimising each episode's actions through\n"
        "the physics gives -4.8. XuanCe's figure is averaged from its logs at 10M steps, and the\n"
        "reference MAPPO's (discrete, 20M steps) is converted to this scale.",
        [
            tuned_spread("maddpg-tuned", "MADDPG, tuned", "maddpg", "-9.6 (XuanCe)"),
            tuned_spread("mappo-tuned", "MAPPO, tuned", "ppo", "about -7.5 (reference)"),
            spread("maddpg", "MADDPG", seeds=5),
            spread("one-step", "MADDPG, one-step targets", settings=ONE_STEP, seeds=5),
            spread("unsorted", "The same, sets unsorted", settings=ONE_STEP | {"sort_sets": False}),
            spread("paper", "MADDPG in the paper's form", settings=PAPER),
            spread("tutorial", "MADDPG, the tutorial's settings", settings=TUTORIAL),
            spread("discrete", "MADDPG, discrete", options={}),
            Task("bridge", "MADDPG, trained on mpe2", "maddpg", MPE, 150_000, options=CONTINUOUS),
        ],
    ),
    "Teams' settings on other tasks": (
        "The settings are those chosen for three agents. Six agents are scored on mpe2.",
        [
            spread("maddpg-six", "MADDPG, six agents", 200_000, "-37 at random", **SIX),
            tuned_spread("mappo-six", "MAPPO, six agents", "ppo", steps=2_000_000, **SIX),
            Task("ddpg-pendulum", "MADDPG, Pendulum-v1", "maddpg", "Pendulum-v1", 100_000),
            Task("ddpg-cartpole", "MADDPG, CartPole-v1", "maddpg", "CartPole-v1", 200_000),
            Task("ddpg-acrobot", "MADDPG, Acrobot-v1", "maddpg", "Acrobot-v1", 200_000),
        ],
    ),
    "SAC, TD3, DQN and PQN with their defaults": (
        "Each as it comes. SAC's defaults were chosen on Pendulum, and the others' were not tuned.",
        [
            usual("sac", "Pendulum-v1", 20_000, "-157 (RL Zoo)", episodes=2000),
            usual("td3", "Pendulum-v1", 20_000, "-152 (RL Zoo)", episodes=2000),
            usual("sac", "simple_spread", 50_000, options=CONTINUOUS, scored_on=MPE),
            usual("dqn", "CartPole-v1", 200_000, "500 (RL Zoo)"),
            usual("dqn", "Acrobot-v1", 200_000, "-77 (RL Zoo)"),
            usual("dqn", "MountainCar-v0", 200_000, "-101 (RL Zoo)"),
            usual("pqn", "CartPole-v1", 500_000, "500 at best"),
            usual("pqn", "Acrobot-v1", 500_000),
        ],
    ),
    "SAC, TD3, DQN and PQN with tuned settings": (
        "DQN has one setting for all three tasks.",
        [
            preset("sac", "gymnasium:MountainCarContinuous-v0", "95 (RL Zoo)", episodes=100),
            preset("td3", "gymnasium:MountainCarContinuous-v0", "94 (RL Zoo)", episodes=100),
            *(
                preset("dqn", name, published, name=f"tuned-dqn-{name}")
                for name, published in DQN_CLASSIC.items()
            ),
            tuned_spread("matd3", "MATD3, simple_spread", "td3", "-9.6 (XuanCe's MADDPG)"),
            tuned_spread("vdn", "PQN as VDN, discrete simple_spread", "pqn", "about -7.5 (MAPPO)"),
        ],
    ),
    "Suites": (
        "In tic-tac-toe a policy from self-play moves first against a random player.",
        [
            smax("3m", 2_500_000),
            smax("2s3z", 1_000_000, "about 100 (Mava)"),
            preset(
                "ppo", "jaxmarl:overcooked", "about 240", title="IPPO, cramped_room", episodes=32
            ),
            preset(
                *("ppo", "navix:Navix-DoorKey-5x5-v0"),
                title="PPO, Navix DoorKey-5x5, % solved",
                measure=percent("is_success"),
            ),
            preset("ppo", "playground:CartpoleBalance", "1000 at best", episodes=32),
            preset(
                *("ppo", "pettingzoo:classic/tictactoe-v3"),
                title="PPO, tic-tac-toe, % won",
                episodes=2000,
                measure=lambda played: 100 * (played.agent_returns[:, 0] > 0),
            ),
        ],
    ),
    "Wide batches": (
        "The sizes of `--wide`, trained on a CPU.",
        [
            tuned("wide-acrobot", "ppo", "Acrobot-v1", wide=True),
            tuned("wide-pendulum", "ppo", "Pendulum-v1", wide=True, episodes=2000),
            tuned_spread("wide-maddpg", "simple_spread, MADDPG", "maddpg", wide=True, seeds=1),
        ],
    ),
}
TASKS = {task.name: task for _, tasks in SECTIONS.values() for task in tasks}
