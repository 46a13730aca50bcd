"""Batches of a process whose true values are known, and GAE as people write it."""

import numpy as np

GAMMA, LAM = 0.99, 0.95


def healthy(seed=0, shape=(128, 16), limit=50):
    """The reward is a slowly drifting state, so its value is a multiple of it."""
    rng, keep, death = np.random.default_rng(seed), 0.99, 0.02
    worth = 1 / (1 - GAMMA * (1 - death) * keep)
    state, age = rng.normal(size=shape[1:]), rng.integers(limit, size=shape[1:])
    rows = []
    for _ in range(shape[0]):
        later = keep * state + np.sqrt(1 - keep**2) * rng.normal(size=shape[1:])
        terminated, truncated = rng.random(shape[1:]) < death, age == limit - 1
        rows.append((state, worth * state, worth * later, terminated, truncated))
        ended = terminated | truncated
        state, age = np.where(ended, rng.normal(size=shape[1:]), later), ~ended * (age + 1)
    names = ("rewards", "values", "next_values", "terminated", "truncated")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def by_hand(rewards, values, next_values, stop, cut, gamma=GAMMA, lam=LAM):
    advantages, later = np.zeros(rewards.shape), 0
    for t in reversed(range(len(rewards))):
        delta = rewards[t] + gamma * (1 - stop[t]) * next_values[t] - values[t]
        advantages[t] = later = delta + gamma * lam * (1 - cut[t]) * later
    return advantages


def correct(batch, lam=LAM):
    rewards, values, next_values, terminated, truncated = batch.values()
    return by_hand(rewards, values, next_values, terminated, terminated | truncated, lam=lam)
