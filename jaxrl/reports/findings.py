"""What the diagnostics return, and how it prints."""

import dataclasses
import textwrap
from collections.abc import Sequence

import numpy as np

_BARS = " ▁▂▃▄▅▆▇█"


@dataclasses.dataclass(frozen=True)
class Finding:
    """Something that looks wrong: a fixed `name` to test for, what was seen, and what to try."""

    name: str
    evidence: str
    advice: str

    @property
    def message(self) -> str:
        """The evidence and the advice, as one paragraph."""
        return f"{self.evidence} {self.advice}"

    def __str__(self) -> str:
        return f"{self.name}: {self.message}"


@dataclasses.dataclass(frozen=True, repr=False)
class Diagnosis:
    """What `diagnose` saw. If an array holds a NaN or an infinity, there are only findings.

    Attributes:
        findings: Empty when all looks healthy.
        statistics: The scalars that PPO logs at each iteration, under the same names.
        histogram: The share of advantages in each bin of `jaxrl.ops.statistics.HISTOGRAM_EDGES`.
        lambdas: For several lambdas, the advantages' `mean` and `std`, and `sign_changes`: the
            share whose sign differs from that at the given `lam`.
    """

    findings: list[Finding]
    statistics: dict[str, float] = dataclasses.field(default_factory=dict)
    histogram: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    lambdas: dict[float, dict[str, float]] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        lines = []
        for table in self._tables():
            lines += [f"{row[0]:<17}{''.join(f'{x:>12}' for x in row[1:])}" for row in table]
            lines.append("")
        for finding in self.findings:
            lines.append(finding.name)
            lines += textwrap.wrap(finding.message, 88, initial_indent="  ", subsequent_indent="  ")
        return "\n".join(line.rstrip() for line in lines + ["No findings."] * (not self.findings))

    def _repr_html_(self) -> str:
        # Square roots, so that thin tails show.
        heights = np.sqrt(self.histogram / self.histogram.max(initial=1e-9))
        bars = "".join(_BARS[int(height)] for height in np.ceil(heights * (len(_BARS) - 1)))
        return fill("diagnosis.html", tables=self._tables(), findings=self.findings, bars=bars)

    def _tables(self) -> list[list[list[str]]]:
        if not self.statistics:
            return []
        parts = ("mean", "std", "max", "rms", "correlation")
        moments = [["", *parts]]
        for name in ("advantage", "normalized", "td_error", "observed_return", "value", "reward"):
            found = (self.statistics.get(f"{name}_{part}") for part in parts)
            moments.append([name, *("" if x is None else f"{x:.4g}" for x in found)])
        lambdas = [["lambda", "mean", "std", "new sign"]] + [
            [f"{lam:g}", f"{row['mean']:.4g}", f"{row['std']:.4g}", f"{row['sign_changes']:.0%}"]
            for lam, row in self.lambdas.items()
        ]
        return [moments, lambdas]


def fill(template: str, **values: object) -> str:
    """One of the HTML templates, with every value escaped."""
    import jinja2

    loader = jinja2.PackageLoader("jaxrl.reports")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return pages.get_template(template).render(values)


def place(index: Sequence[int]) -> str:
    """An index into a `[time, env, agent]` array, in words."""
    axes = ("step", "environment", "agent", *["entry"] * len(index))
    return ", ".join(f"{axis} {i}" for axis, i in zip(axes, index, strict=False))
