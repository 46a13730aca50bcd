import contextlib

import gymnasium
import numpy as np
import pettingzoo
import pytest

import jaxrl
from jaxrl.training.driver import Driver
from tests.probes import KEY, small_ppo, small_q


class Nim(pettingzoo.AECEnv):
    """Take one stone or two, and win by taking the last. The pile does not say whose turn it is."""

    possible_agents = ("player_1", "player_2")

    def observation_space(self, agent):
        return gymnasium.spaces.Discrete(6)

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(2)

    def observe(self, agent):
        return self.pile

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.pile = list(self.possible_agents), int(self.random.choice([4, 5]))
        self.agent_selection = self.agents[0]
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.pile = max(self.pile - 1 - action, 0)
        self.agent_selection = other = self.agents[self.agents[0] == mover]
        if not self.pile:
            self.rewards, self.terminations = (
                {mover: 1, other: -1},
                dict.fromkeys(self.agents, True),
            )
            self.infos = {agent: {"first_won": mover == "player_1"} for agent in self.agents}


NIM = jaxrl.envs.from_pettingzoo(Nim)


def test_tic_tac_toe_steps_beside_pettingzoo():
    env = jaxrl.make("pettingzoo:pettingzoo.classic.tictactoe_v3")
    raw, rng, ends = env.make_one(), np.random.default_rng(0), []
    assert env.spec.turn_based and env.spec.sides == {"player_1": (0,), "player_2": (1,)}
    raw.reset()
    with contextlib.closing(env.open(1)) as batch:
        batch.reset([0])
        while len(ends) < 20:
            mover, seen = raw.agents.index(raw.agent_selection), raw.last()[0]
            obs = env.observation(batch.frame["obs"])
            np.testing.assert_array_equal(obs.value[0, mover], seen["observation"])
            np.testing.assert_array_equal(obs.mask[0, mover], seen["action_mask"])
            assert not obs.mask[0, 1 - mover].any()
            actions = np.full((1, 2), -1)  # the other's must reach nothing
            actions[0, mover] = move = rng.choice(np.flatnonzero(seen["action_mask"]))
            batch.step(actions)
            raw.step(int(move))
            for column, theirs in ("reward", raw.rewards), ("terminated", raw.terminations):
                assert batch.frame[column][0].tolist() == [theirs[x] for x in raw.possible_agents]
            if batch.frame["ended"][0]:
                ends.append(tuple(batch.frame["reward"][0]))
                raw.reset()
    assert {*ends} == {(1, -1), (-1, 1), (0, 0)}


def test_a_player_is_credited_with_what_follows_its_move():
    agent = small_ppo()
    with Driver(agent, NIM) as driver:
        rollout = driver._collect(driver.start(KEY, 1))[1]
    flags = rollout.terminated, rollout.truncated
    returns = np.asarray(
        jaxrl.discounted_returns(rollout.reward, 0 * rollout.reward, *flags, gamma=1)
    )
    moved, last = rollout.obs.mask.any(-1), rollout.terminated.all(-1)
    assert (moved.sum(-1) == 1).all() and not rollout.action[~moved].any()
    assert (returns[last][moved[last]] == 1).all()
    assert (returns[:-1][last[1:]][moved[:-1][last[1:]]] == -1).all()  # the move before a loss


@pytest.mark.parametrize("agent", [small_ppo(entropy_coef=0.02), small_q(jaxrl.PQN)])
def test_self_play_finds_the_winning_moves_and_is_scored_by_side(agent):
    run = jaxrl.train(agent, NIM, 0, steps=8000)
    assert run.policy.network.shared
    assert [run.policy.act({"player_1": pile})["player_1"] for pile in (2, 4, 5)] == [1, 0, 1]
    assert run.policy.act({"player_2": 2}) == {"player_2": 1}
    first, second = (run.metrics[f"episode_return/player_{i}"] for i in (1, 2))
    np.testing.assert_allclose(first, -second)
    np.testing.assert_allclose(first, 2 * run.metrics["info/first_won"] - 1, atol=1e-6)
    played = jaxrl.evaluate({"player_1": run.policy, "player_2": "random"}, NIM, 0)
    assert (played.agent_returns == np.array([1, -1])).all()
    assert "no_improvement" not in [finding.name for finding in jaxrl.diagnose_run(run)]


def test_a_sweep_ranks_by_play_against_chance():
    runs = jaxrl.sweep(
        small_ppo(entropy_coef=0.02), NIM, 0, steps=4000, grid={"actor_lr": [0, 1e-2]}
    )
    assert not np.nan_to_num(runs.metrics["episode_return"]).any()
    summary = runs.summary()
    assert summary.best.setting == {"actor_lr": 1e-2} and "random opponents" in summary.title


def test_a_box_of_actions_cannot_take_turns():
    with pytest.raises(
        jaxrl.InputError, match="turn-based game needs agents with discrete actions"
    ):
        jaxrl.EnvSpec(jaxrl.Discrete(2), jaxrl.Box(0, 1, (1,)), agents=("a", "b"), turn_based=True)
