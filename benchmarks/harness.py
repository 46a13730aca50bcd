"""Timing contenders side by side, and reporting the result as a table and as JSON."""

import argparse
import contextlib
import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

PEERS = Path(__file__).parent / ".peers"
Timer = Callable[[], float]


def parser(description: str | None) -> argparse.ArgumentParser:
    """The flags that every benchmark has."""
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--json", type=Path, help="also write the figures to this file")
    flags.add_argument("--rounds", type=int, default=5, help="timings of each contender")
    return flags


def timer(fn: Callable[[], Any], least: float = 0.0) -> Timer:
    """Seconds per call of `fn`, which must block, over at least `least` seconds."""

    def measure() -> float:
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - start < least:
            fn()
            calls += 1
        return (time.perf_counter() - start) / calls

    return measure


def race(timers: dict[str, Timer], rounds: int) -> dict[str, dict[str, float]]:
    """Time the contenders in turn, so that drift in the machine's speed hits all alike."""
    first = {name: measure() for name, measure in timers.items()}
    times = np.array([[measure() for measure in timers.values()] for _ in range(rounds)])
    return {
        name: {
            "seconds": float(np.median(column)),
            "fastest": float(column.min()),
            "slowest": float(column.max()),
            "compile": max(first[name] - float(np.median(column)), 0.0),
        }
        for name, column in zip(timers, times.T, strict=True)
    }


def install(name: str, *requirements: str) -> Path:
    """A peer's own packages in a folder apart, so that it shares our JAX but keeps its pins."""
    folder = PEERS / sys.implementation.cache_tag / name
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", str(folder)]
        subprocess.run([*pip, *requirements], check=True)
    return folder


@contextlib.contextmanager
def process(script: str, work: dict[str, Any], path: Path | None = None) -> Iterator[Timer]:
    """A timer for a contender that runs `script` in a process of its own; see `serve`."""
    search = [str(path or ""), os.environ.get("PYTHONPATH", "")]
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, search)),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the contenders share one GPU
    }
    command = [sys.executable, str(Path(__file__).parent / "contenders" / script), json.dumps(work)]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env, **pipes) as child:
        assert child.stdin and child.stdout

        def answer() -> str:
            for line in child.stdout:
                if line.startswith("benchmark:"):
                    return line.removeprefix("benchmark:")
            raise RuntimeError(f"{script} stopped without an answer.")

        def measure() -> float:
            print(file=child.stdin, flush=True)
            return float(answer())

        answer()
        yield measure


def machine() -> dict[str, Any]:
    """What the figures were measured on."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    device = jax.devices()[0].device_kind
    versions = {"jax": jax.__version__, "python": platform.python_version()}
    return {"device": device, "cores": os.cpu_count(), **versions}


def report(rows: list[dict[str, Any]], details: Any, path: Path | None) -> None:
    """Print `rows` as a Markdown table, and write them with `details` as JSON."""

    def cell(value: Any) -> str:
        return f"{value:,.{2 if value < 100 else 0}f}" if isinstance(value, float) else str(value)

    about, names = machine(), list(rows[0])
    lines = [names, ["---"] * len(names), *([cell(row.get(n, "")) for n in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(", ".join(f"{name}: {value}" for name, value in about.items()))
    for line in lines:
        print("|", " | ".join(map(str.rjust, line, widths)), "|", flush=True)
    if path:
        path.write_text(json.dumps({"machine": about, "table": rows, "timings": details}, indent=1))


def geometric_mean(ratios: list[float]) -> float:
    """The right mean for ratios."""
    return float(np.exp(np.mean(np.log(ratios))))
