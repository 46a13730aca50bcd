"""Findings about a whole run. Each must last: any run has bad iterations, most of all at first."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from jaxrl.core.checks import as_array
from jaxrl.core.errors import InputError
from jaxrl.core.protocols import AgentLike, Env
from jaxrl.reports import symptoms
from jaxrl.reports.advice import Settings, either, settings_of
from jaxrl.reports.baselines import Baselines
from jaxrl.reports.findings import Finding
from jaxrl.reports.improvement import Stall, Trial, find_stall
from jaxrl.reports.symptoms import Check
from jaxrl.training.metrics import SIDE, sides
from jaxrl.training.plan import traceable_env
from jaxrl.training.state import Run

LEAST_ITERATIONS = 16  # a shorter run is checked only for divergence
_OF_EPISODES = {"episode_return", "episode_length"}  # NaN only says that no episode ended
_READ = {"actor_loss", "critic_loss", "q_mean", "updates", "episodes"}
_READ |= _OF_EPISODES | symptoms.READ


def diagnose_run(
    run: Run | Mapping[str, ArrayLike], *, agent: AgentLike | None = None, env: Env | None = None
) -> list[Finding]:
    """What went wrong over a run. Where its return is in doubt, a few episodes are played.

    Args:
        run: A `Run`, or its metrics: `{name: one row for each iteration}`.
        agent: The run's agent, so that advice fits its settings. A `Run` knows it, unless it has
            passed through `jit`, `vmap` or `tree.map`.
        env: Likewise the environment, in which a `Run`'s policy is played against a random one.

    Returns:
        Nothing for a healthy run. A check whose metrics were not logged is left out.
    """
    metrics = run.metrics if isinstance(run, Run) else run
    if not isinstance(metrics, Mapping):
        raise InputError(
            f"run must be a Run or a dict of its metrics; got {type(run).__name__}. "
            "For a sweep, `select` one run or write a `report`."
        )
    columns = {name: as_array(name, x) for name, x in metrics.items() if _is_read(name)}
    if not columns:
        raise InputError(f"The metrics must include some of: {', '.join(sorted(_READ))}.")
    shapes = {x.shape for x in columns.values()}
    if len(shapes) > 1 or len(next(iter(shapes))) != 1:
        raise InputError(
            f"Each metric must be [iteration], all of one length; got shapes {sorted(shapes)}. "
            "Give one seed at a time."
        )
    if agent is not None and (isinstance(agent, type) or not hasattr(agent, "num_envs")):
        raise InputError(f"agent must be an instance such as jaxrl.PPO(); got {agent!r}.")
    divergence = trial = None
    if isinstance(run, Run):
        divergence = run.state.divergence.describe()
        agent = run.origin.agent if agent is None else agent
        known = run.origin.env if env is None else traceable_env(env)
        if known is not None:
            trial = Trial(Baselines(lambda: known), lambda: run.policy)
    elif env is not None:
        raise InputError("With env, run must be a Run, whose policy can be played; got a dict.")
    floats = {name: np.asarray(x, float) for name, x in columns.items()}
    return examine(floats, divergence, settings_of(agent), trial)


def examine(
    metrics: Mapping[str, np.ndarray],
    divergence: str | None,
    settings: Mapping[str, object] | None,
    trial: Trial | None,
) -> list[Finding]:
    """`diagnose_run` of checked metrics, given what was recorded of a divergence."""
    columns = {name: x for name, x in metrics.items() if name in _READ}
    if sides(metrics):  # their mean return shows no gain: only play against chance does
        columns.pop("episode_return", None)
        trial = trial and dataclasses.replace(trial, rivals=True)
    rows, seen = max(map(len, columns.values()), default=0), None
    for name, x in columns.items():
        if name not in _OF_EPISODES and (bad := ~np.isfinite(x[:rows])).any():
            rows = int(bad.argmax())
            seen = f"{name} is not finite at iteration {rows}."
    findings = []
    if evidence := " ".join(filter(None, [divergence, seen])):
        advice = "Check the environment's observations and rewards, then lower the learning rates."
        findings.append(Finding("diverged", evidence, advice))
    columns = {name: x[:rows] for name, x in columns.items()}
    # Iterations that only filled a replay say nothing of learning.
    replays = "q_mean" in columns and "updates" in columns
    learning = columns["updates"] > 0 if replays else np.ones(rows, bool)
    if learning.sum() < LEAST_ITERATIONS:
        return findings
    known = Settings(settings)

    def look(checks: tuple[Check, ...]) -> list[Finding]:
        return symptoms.look(checks, {name: x[learning] for name, x in columns.items()}, known)

    # A diverged run has no policy left to play, and a collapse explains a flat curve's two ends.
    collapse, trial = look(symptoms.OF_RETURN), None if findings else trial
    stall = None if collapse and not trial else find_stall(columns, trial)
    if stall:
        findings.append(Finding("no_improvement", stall.evidence, _advice(stall, columns, known)))
    # With nothing to learn from, there is nothing to hold the critic to.
    if not (stall and stall.starved):
        findings += look(symptoms.OF_CRITIC)
    findings += look(symptoms.OF_UPDATES) + collapse
    # A policy that has found its answer is right to be sure of it.
    return findings + (look(symptoms.OF_CERTAINTY) if stall or collapse else [])


def _is_read(name: str) -> bool:
    return name in _READ or str(name).startswith(SIDE)


def _advice(stall: Stall, metrics: Mapping[str, np.ndarray], settings: Settings) -> str:
    lengths = metrics.get("episode_length", np.zeros(0))
    length, gamma = lengths[np.isfinite(lengths)].max(initial=0), settings.number("gamma")
    horizon = ""
    # A gamma of None follows the time limit, and so looks far enough.
    if gamma is not None and (1 - gamma) * length > 20:
        horizon = (
            f" Raise gamma: {gamma:g} looks about {1 / (1 - gamma):.0f} steps ahead, and episodes "
            f"last up to {length:,.0f}."
        )
    if not stall.starved:
        rate = "raise actor_lr" if settings.number("actor_lr") == 0 else "try other learning rates"
        return f"Unless no policy can do better, {rate} or train for longer.{horizon}"
    noises = (
        ["action_noise", "exploration_fraction", "warmup_steps"]
        if "q_mean" in metrics
        else ["entropy_coef"]
    )
    remedies = either(*map(settings.increase, noises), "shape the reward to lead there")
    return (
        "Unless no policy can do better, exploration is too weak to find what pays: "
        f"{remedies}.{horizon}"
    )
