"""An evaluation in words, with its progress on standard error."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator

import numpy as np
from rich.console import Console

import jaxrl
from jaxrl.training.waves import OnProgress

_LINE_SECONDS = 5.0


def score(
    policy: jaxrl.Policy,
    env: jaxrl.Env,
    seed: int,
    episodes: int,
    max_steps: int | None = None,
    greedy: bool = True,
) -> str:
    """The mean return, and how many episodes were cut."""
    with _progress(episodes) as show:
        result = jaxrl.evaluate(
            policy,
            env,
            seed,
            episodes=episodes,
            greedy=greedy,
            max_steps=max_steps,
            on_progress=show,
        )
    returns = np.asarray(result.returns, float)
    label = "Mean return per agent" if env.spec.agents else "Mean return"
    error = returns.std(ddof=1) / len(returns) ** 0.5 if len(returns) > 1 else None
    margin = "" if error is None else f" (standard error {error:,.2f})"
    manner = "greedy" if greedy else "sampled"
    text = f"{label}: {returns.mean():,.2f}{margin} over {len(returns):,} {manner} episodes"
    if not (cut := np.asarray(result.lengths)[~np.asarray(result.finished)]).size:
        return f"{text}."
    where = " to ".join(f"{length:,}" for length in sorted({cut.min(), cut.max()}))
    return f"{text}, of which {len(cut):,} were cut short at {where} steps."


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
