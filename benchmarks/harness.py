"""Running contenders in processes of their own, and reporting the result as a table and as JSON."""

import argparse
import contextlib
import json
import os
import platform
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrl.experiments.timing import race as race
from jaxrl.experiments.timing import timer as timer

PEERS = Path(__file__).with_name(".peers")
CONTENDERS = Path(__file__).with_name("contenders")
NO_INSTALL = "BENCHMARKS_SKIP_ABSENT_PEERS"


def parser(description: str | None, rounds: bool = True) -> argparse.ArgumentParser:
    """The flags that every benchmark has."""
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--json", type=Path, help="also write the figures to this file")
    if rounds:
        flags.add_argument("--rounds", type=int, default=5, help="timings of each contender")
    return flags


def add_torch_flag(flags: argparse.ArgumentParser) -> None:
    flags.add_argument(
        "--torch-python", default=sys.executable, help="a Python that has PyTorch and Gymnasium"
    )


def install(name: str, *requirements: str, python: str = sys.executable) -> Path:
    """A peer's own packages in a folder apart, so that it shares our JAX but keeps its pins."""
    tag = [python, "-c", "import sys; print(sys.implementation.cache_tag)"]
    folder = PEERS / subprocess.check_output(tag, text=True).strip() / name
    if not folder.exists():
        if os.environ.get(NO_INSTALL):
            print(f"Skipped: {name} is not installed. Run this benchmark alone to install it.")
            sys.exit()
        pip = [python, "-m", "pip", "install", "-q", "--no-deps", "--target", str(folder)]
        subprocess.run([*pip, *requirements], check=True)
    return folder


def environment(path: Any) -> dict[str, str]:
    """A contender's environment variables, with a peer's folder first on its path."""
    search = os.pathsep.join(filter(None, [str(path or ""), os.environ.get("PYTHONPATH", "")]))
    # The contenders share one GPU.
    return os.environ | {"PYTHONPATH": search, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Contender:
    """A timer for the work in `child`; see `serve`. `peak_mib` is the most host memory it held."""

    def __init__(self, child: Any) -> None:
        self.child = child
        self._answer()

    def __call__(self) -> float:
        print(file=self.child.stdin, flush=True)
        seconds, self.peak_mib = map(float, self._answer().split())
        return seconds

    def _answer(self) -> str:
        for line in self.child.stdout:
            if line.startswith("benchmark:"):
                return line.removeprefix("benchmark:")
        raise RuntimeError(f"{self.child.args[1]} stopped without an answer.")


@contextlib.contextmanager
def process(
    script: str, work: dict[str, Any], path: Path | None = None, python: str = sys.executable
) -> Iterator[Contender]:
    """A contender that runs `script` in a process of its own."""
    command = [python, str(CONTENDERS / script), json.dumps(work)]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment(path), **pipes) as child:
        yield Contender(child)


def race_processes(contenders: dict[str, tuple[Any, ...]], rounds: int) -> dict[str, Any]:
    """`race` among `{name: the arguments of process}`, with each one's "peak MiB" too."""
    with contextlib.ExitStack() as stack:
        timers = {name: stack.enter_context(process(*how)) for name, how in contenders.items()}
        times = race(timers, rounds)
    return {name: time | {"peak MiB": timers[name].peak_mib} for name, time in times.items()}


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

    about, names = machine(), list({name: None for row in rows for name in row})
    lines = [names, ["---"] * len(names), *([cell(row.get(n, "")) for n in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(", ".join(f"{name}: {value}" for name, value in about.items()))
    for line in lines:
        print("|", " | ".join(map(str.rjust, line, widths)), "|", flush=True)
    if path:
        path.write_text(json.dumps({"machine": about, "table": rows, "timings": details}, indent=1))


def spread(time: dict[str, float]) -> float:
    """The range of a contender's timings, as a percentage of their median."""
    return 100 * (time["slowest"] - time["fastest"]) / time["seconds"]


def costs(time: dict[str, float]) -> dict[str, float]:
    """The columns that follow a contender's rate."""
    return {"spread %": spread(time), "compile s": time["compile"], "peak MiB": time["peak MiB"]}


def mean_row(rows: list[dict[str, Any]], *names: str) -> dict[str, Any]:
    """A last row, with the geometric mean of each of these columns of ratios."""
    means = {name: statistics.geometric_mean(row[name] for row in rows) for name in names}
    return {next(iter(rows[0])): "geometric mean", **means}
