"""One self-contained HTML page about a run or a sweep."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from jaxrl.reports import plots
from jaxrl.reports.curves import Curves, Member
from jaxrl.reports.findings import Finding, fill
from jaxrl.reports.run_findings import LEAST_ITERATIONS, examine
from jaxrl.storage.files import write_file
from jaxrl.training.summary import Score, final_score, label

_MOST_HISTOGRAMS = 12


def write_page(curves: Curves, path: Path) -> None:
    """Write the page of `curves` to `path`."""
    members = [member for members in curves.settings.values() for member in members]
    histograms = list(curves.settings) if "advantage_histogram" in curves.shapes else []
    statistics = [name for name in plots.TITLES if name in curves.shapes]
    page = fill(
        "page.html",
        title=curves.title,
        summary=_summary(curves, members),
        scale=plots.title(curves, "episode_return"),
        rows=_rows(curves),
        seeds=max(map(len, curves.settings.values())),
        findings=_findings(curves),
        short=max(len(member.metrics["steps"]) for member in members) < LEAST_ITERATIONS,
        curve=[_metric(curves, n, (10, 3.6)) for n in ["episode_return"] if n in curves.shapes],
        statistics=[_metric(curves, name, (3.7, 2.5)) for name in statistics],
        histograms=[_histogram(curves, name) for name in histograms[:_MOST_HISTOGRAMS]],
        left_out=len(histograms[_MOST_HISTOGRAMS:]),
        config=_config(curves.config),
    )
    write_file(path, page.encode(errors="replace"))


def _summary(curves: Curves, members: list[Member]) -> str:
    agent, env = (curves.config.get(part, {}) for part in ("agent", "env"))
    names = " on ".join(filter(None, [agent.get("class"), env.get("name") or env.get("class")]))
    steps = max(member.metrics["steps"].max(initial=0) for member in members)
    asked = curves.config.get("steps", 0)
    progress = f"{steps:,.0f} steps" if steps >= asked else f"{steps:,.0f} of {asked:,} steps"
    runs = f"{len(members)} runs" if len(members) > 1 else ""
    return " · ".join(filter(None, [names, runs, progress]))


def _rows(curves: Curves) -> list[dict[str, Any]]:
    """Each setting's return in the last tenth of training."""

    def final(member: Member) -> float:
        columns = (member.metrics.get(name, np.zeros(0)) for name in ("episode_return", "episodes"))
        return final_score(*columns)

    rows = []
    for (name, members), colour in zip(curves.settings.items(), plots.colours(curves), strict=True):
        diverged = np.array([member.divergence is not None for member in members])
        score = Score.of({}, np.array([final(member) for member in members]), diverged)
        value = "none" if np.isnan(score.iqm) else _number(score.iqm)
        interval = "" if np.isnan(score.low) else f"{_number(score.low)} to {_number(score.high)}"
        shown = {"value": value, "interval": interval, "diverged": score.diverged}
        rows.append({"name": name, "colour": to_hex(colour), **shown})
    return rows


def _number(x: float) -> str:
    return f"{x:,.0f}" if 1e3 <= abs(x) < 1e12 else f"{x:.4g}"


def _findings(curves: Curves) -> list[tuple[str, Finding]]:
    """Each kind of finding once for each setting: where it was made, and its first instance."""
    listed = []
    for setting, members in curves.settings.items():
        kinds: dict[str, dict[int, Finding]] = {}
        for seed, member in enumerate(members):
            trial = curves.trial(member)
            for finding in examine(member.metrics, member.divergence, member.settings, trial):
                kinds.setdefault(finding.name, {})[seed] = finding
        for seeds in kinds.values():
            share = f"{len(seeds)} of {len(members)} seeds, such as seed {min(seeds)}"
            where = [setting, share if len(members) > 1 else ""]
            listed.append((" · ".join(filter(None, where)), seeds[min(seeds)]))
    return listed


def _metric(curves: Curves, name: str, size: tuple[float, float]) -> tuple[str, str]:
    # Fixed margins, in inches, line the panels up and spare a pass of layout.
    figure, (width, height) = plots.Plot(size), size
    figure.subplots_adjust(0.65 / width, 0.45 / height, 1 - 0.2 / width, 1 - 0.4 / height)
    plots.draw_metric(curves, name, figure.add_subplot())
    return plots.title(curves, name), _embedded(figure)


def _histogram(curves: Curves, setting: str) -> tuple[str, str]:
    figure = plots.Plot((10 if len(curves.settings) == 1 else 5.4, 3.3), layout="constrained")
    plots.plot_advantages(curves, setting=setting, ax=figure.add_subplot())
    return f"Advantage distribution {setting}".strip(), _embedded(figure)


def _embedded(figure: plots.Plot) -> str:
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(file := io.BytesIO(), format="svg", metadata=metadata)
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def _config(config: dict[str, Any]) -> dict[str, dict[str, str]]:
    parts = {name: config[name] for name in ("agent", "env", "versions") if config.get(name)}
    if "agent" in parts:
        swept = {name: values for name, values in config.get("axes", {}).items() if name != "seed"}
        parts["agent"] = parts["agent"] | swept
    return {name: {key: label(x) for key, x in part.items()} for name, part in parts.items()}
