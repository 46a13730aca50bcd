"""A comparison's scores as text. A name stays text in each form, whatever it holds."""

import csv
import io
import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxrl.reports.comparison import Row

_LATEX = {x: f"\\{x}" for x in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    # After a row's end, these would be its arguments.
    **{"[": "{[}", "]": "{]}", "*": "{*}"},
}


def number(x: float) -> str:
    """About four digits."""
    return f"{x:,.0f}" if 1e3 <= abs(x) < 1e12 else f"{x:.4g}"


def grid(rows: Sequence["Row"], envs: list[str]) -> dict[str, list["Row | None"]]:
    """For each method, its row on each of `envs`."""
    found = {(row.method, row.env): row for row in rows}
    return {row.method: [found.get((row.method, env)) for env in envs] for row in rows}


def cell(row: "Row | None") -> str:
    """A score with its interval, and any runs that diverged."""
    if row is None:
        return "-"
    text = "none" if math.isnan(row.iqm) else number(row.iqm)
    text += "" if math.isnan(row.low) else f" ({number(row.low)} to {number(row.high)})"
    return f"{text}, {row.diverged} diverged" if row.diverged else text


def _one_line(name: str) -> str:
    return " ".join("".join(x if x.isprintable() else " " for x in name).split())


def _markdown(rows: Sequence["Row"], envs: list[str]) -> str:
    def text(name: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$@]|:(?=/)", r"\\\g<0>", _one_line(name))

    lines = [["Method", *map(text, envs)], ["---", *["---:"] * len(envs)]]
    lines += [[text(method), *map(cell, own)] for method, own in grid(rows, envs).items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _latex(rows: Sequence["Row"], envs: list[str]) -> str:
    def text(name: str) -> str:
        return _one_line(name).translate(str.maketrans(_LATEX))

    def line(name: str, cells: list[str]) -> str:
        return " & ".join([text(name), *cells]) + r" \\"

    def scores(own: list["Row | None"]) -> list[str]:
        return [re.sub(r"(?<!e)-(?=\d)", "$-$", cell(row)) for row in own]

    body = [line(method, scores(own)) for method, own in grid(rows, envs).items()]
    head = [rf"\begin{{tabular}}{{l{'r' * len(envs)}}}", r"\toprule"]
    head += [line("Method", list(map(text, envs))), r"\midrule"]
    return "\n".join([*head, *body, r"\bottomrule", r"\end{tabular}", ""])


def _csv(rows: Sequence["Row"], envs: list[str]) -> str:
    def text(name: str) -> str:
        """A spreadsheet would run one that begins as a formula does."""
        return re.sub(r"^(?=[=+\-@])", "'", _one_line(name))

    writer = csv.writer(file := io.StringIO(), lineterminator="\n")
    writer.writerow(["method", "env", "iqm", "low", "high", "runs", "diverged"])
    writer.writerows([text(row.method), text(row.env), *row[2:]] for row in rows)
    return file.getvalue()


FORMS: dict[str, Callable[[Sequence["Row"], list[str]], str]] = {
    "markdown": _markdown,
    "latex": _latex,
    "csv": _csv,
}
SUFFIXES = {".md": "markdown", ".tex": "latex", ".csv": "csv"}
