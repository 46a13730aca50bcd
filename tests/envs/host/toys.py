"""Small Gymnasium and PettingZoo environments with known answers. They import no JAX."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

LINE = spaces.Box(-np.inf, np.inf, (2,))


class Clock(gymnasium.Env):
    """Sees (time, length) through one reused buffer, and earns 1 a step."""

    observation_space, action_space = LINE, spaces.Discrete(2)

    def __init__(self, lengths=(3,)):
        self.lengths, self.seen = lengths, np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen[:] = 0, self.np_random.choice(self.lengths)
        return self.seen, {}

    def step(self, action):
        self.seen[0] += 1
        return self.seen, 1, self.seen[0] == self.seen[1], False, {}


class Echo(gymnasium.Env):
    """Has the given spaces, insists on valid actions, and can replace what `step` returns."""

    def __init__(self, observation=LINE, action=LINE, result=None):
        self.observation_space, self.action_space, self.result = observation, action, result

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.result or (self.observation_space.sample(), np.ones(1), 0, 0, {})


class Faulty(Clock):
    """Misbehaves at its second step."""

    def __init__(self, fault, note=None):
        super().__init__()
        self.fault, self.note = fault, note

    def step(self, action):
        if self.seen[0] == 1:
            getattr(self, self.fault)()
        return super().step(action)

    def raises(self):
        raise RuntimeError("the reactor overheated")

    def exits(self):
        os._exit(7)

    def is_killed(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def leaves_a_simulator(self):
        simulator = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
        self.note.write_text(str(simulator.pid))
        self.exits()

    def ends_its_simulators(self):
        started = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(20)"])
        started.terminate()
        forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))
        forked.start()
        forked.terminate()
        forked.join()
        self.note.write_text(f"{started.wait()} {forked.exitcode}")

    def uses_jax(self):
        import jax

        self.note.write_text(jax.config.jax_platforms)

    def hangs(self):
        print(os.getpid(), file=sys.stderr, flush=True)
        time.sleep(60)

    def chatters(self):
        assert "jax" not in sys.modules
        print("hello from a worker")
        os.write(1, b"and from its C library\n")


class Relay(ParallelEnv):
    """Agent i is present from step `joins[i]`, sees (time, i) and earns i + 1 a step.

    It terminates at `stops[i]`, and is truncated at `cuts[i]`.
    """

    def __init__(self, stops=(2, 9, 9), cuts=(4, 3, 4), joins=(0, 0, 0)):
        self.possible_agents = ["b", "a10", "a2"]  # not in sorted order
        self.stops, self.cuts, self.joins = stops, cuts, joins

    def observation_space(self, agent):
        return LINE

    def action_space(self, agent):
        return spaces.Discrete(2)

    def _each(self, fn):
        return {name: fn(self.possible_agents.index(name)) for name in self.agents}

    def _arrive(self):
        self.agents += [n for i, n in enumerate(self.possible_agents) if self.joins[i] == self.time]
        return self._each(lambda i: np.float32([self.time, i]))

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, []
        return self._arrive(), self._each(lambda i: {})

    def step(self, actions):
        assert actions.keys() == set(self.agents)
        assert all(type(action) is int for action in actions.values())
        self.time += 1
        obs, rewards, infos = self._arrive(), self._each(lambda i: i + 1), self._each(lambda i: {})
        stops = self._each(lambda i: self.time == self.stops[i])
        cuts = self._each(lambda i: self.time == self.cuts[i])
        self.agents = [name for name in self.agents if not (stops[name] or cuts[name])]
        return obs, rewards, stops, cuts, infos


class Overseen(Relay):
    """A relay with a state of its own."""

    state_space = spaces.Box(0, 99, (1,))

    def state(self):
        return np.float32([10 * self.time])


class Gates(ParallelEnv):
    """Unequal agents, each allowed one action a step, by a mask in its observation or its info."""

    def __init__(self, where="observation"):
        self.possible_agents, self.where = [7, 3], where  # names need not be strings
        self.actions = {7: spaces.Discrete(3, start=-1), 3: spaces.Discrete(5)}

    def observation_space(self, agent):
        own = spaces.Discrete(4) if agent == 7 else LINE
        mask = spaces.MultiBinary(int(self.actions[agent].n))
        return own if self.where == "info" else spaces.Dict(observation=own, action_mask=mask)

    def action_space(self, agent):
        return self.actions[agent]

    def _observe(self):
        self.open = {name: self.random.integers(space.n) for name, space in self.actions.items()}
        masks = {n: np.int8(np.arange(s.n) == self.open[n]) for n, s in self.actions.items()}
        own = {7: self.time, 3: np.float32([self.time, -1])}
        if self.where == "info":
            return own, {name: {"action_mask": masks[name]} for name in own}
        return {n: {"observation": own[n], "action_mask": masks[n]} for n in own}, {7: {}, 3: {}}

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.time, self.agents = 0, [7, 3]
        return self._observe()

    def step(self, actions):
        assert actions == {n: self.actions[n].start + self.open[n] for n in self.agents}, actions
        self.time += 1
        obs, infos = self._observe()
        self.agents = [7, 3] if self.time < 3 else []
        return obs, {7: 1, 3: 1}, {7: False, 3: False}, dict.fromkeys(obs, self.time == 3), infos
