"""Timing contenders side by side."""

import statistics
import time
from collections.abc import Callable

Timer = Callable[[], float]


def timer(fn: Callable[[], object], least: float = 0.0) -> Timer:
    """Seconds per call of `fn`, which must block, over at least `least` seconds."""

    def measure() -> float:
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - start < least:
            fn()
            calls += 1
        return (time.perf_counter() - start) / calls

    return measure


def race(timers: dict[str, Timer], rounds: int) -> dict[str, dict[str, float]]:
    """Time the contenders in turn, so that drift in the machine's speed hits all alike.

    "seconds" is the median; "compile" is how much longer than that the first, uncounted, call took.
    """
    first, *later = [{name: run() for name, run in timers.items()} for _ in range(rounds + 1)]

    def summary(name: str) -> dict[str, float]:
        times = [row[name] for row in later]
        median = statistics.median(times)
        spread = {"fastest": min(times), "slowest": max(times)}
        return {"seconds": median, **spread, "compile": max(first[name] - median, 0.0)}

    return {name: summary(name) for name in timers}
