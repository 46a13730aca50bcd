"""An evaluation in words, with its progress on standard error."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import Console

import jaxrl
from jaxrl.core.types import Array
from jaxrl.training.waves import OnProgress

_LINE_SECONDS = 5.0


def score(
    policy: jaxrl.Policy | dict[str, Any],
    env: jaxrl.Env,
    seed: int,
    episodes: int,
    max_steps: int | None = None,
    greedy: bool = True,
) -> str:
    """The mean return, or each rival's; what the environment reported; and any cut episodes."""
    with _progress(episodes) as show:
        how: dict[str, Any] = {"episodes": episodes, "greedy": greedy, "max_steps": max_steps}
        result = jaxrl.evaluate(policy, env, seed, **how, on_progress=show)
        sides, alone = env.spec.sides, None
        if sides and not isinstance(policy, dict):
            alone = jaxrl.against_random(policy, env, seed, **how, on_progress=show).agent_returns
    over = f" over {len(result.returns):,} {'greedy' if greedy else 'sampled'} episodes"
    if (cut := np.asarray(result.lengths)[~np.asarray(result.finished)]).size:
        where = " to ".join(f"{length:,}" for length in sorted({cut.min(), cut.max()}))
        over += f", of which {len(cut):,} were cut short at {where} steps"
    label = "Mean return per agent" if env.spec.agents else "Mean return"
    lines = [f"{label}{over}:" if sides else f"{label}: {_mean(result.returns)}{over}."]
    for i, (side, agents) in enumerate(sides.items()):
        lines.append(f"  {side}: {_mean(np.asarray(result.agent_returns)[:, agents].mean(1))}")
        if alone is not None:
            lines[-1] += f", and against random opponents {_mean(alone[:, i])}"
    lines += [f"  info/{name}: {_mean(x)}" for name, x in result.info.items()]
    return "\n".join(lines)


def _mean(values: Array) -> str:
    known = (floats := np.asarray(values, float))[~np.isnan(floats)]
    if len(known) < 2:
        return f"{known[0] if len(known) else np.nan:,.2f}"
    return f"{known.mean():,.2f} (standard error {known.std(ddof=1) / len(known) ** 0.5:,.2f})"


@contextlib.contextmanager
def _progress(episodes: int) -> Iterator[OnProgress]:
    """A status in a terminal, and a line now and then anywhere else."""
    console, printed = Console(stderr=True), -math.inf
    status = console.status("Evaluating")

    def show(done: int, steps: int) -> None:
        nonlocal printed
        text = f"Evaluating: {done:,}/{int(episodes):,} episodes, {steps:,} steps"
        if console.is_interactive:
            status.update(text)
        elif done < episodes and time.monotonic() - printed >= _LINE_SECONDS:
            printed = time.monotonic()
            print(text, file=sys.stderr, flush=True)

    with status if console.is_interactive else contextlib.nullcontext():
        yield show
