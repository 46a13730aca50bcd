"""One self-contained HTML page about a run, a sweep or a comparison."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from jaxrl.reports import plots, tables
from jaxrl.reports.comparison import Comparison, final
from jaxrl.reports.curves import Curves, Member
from jaxrl.reports.findings import Finding, fill
from jaxrl.reports.run_findings import LEAST_ITERATIONS, examine
from jaxrl.storage.description import rebuild
from jaxrl.storage.files import write_file
from jaxrl.training.summary import Score, label, labels

_MOST_HISTOGRAMS, _MOST_SCORES = 12, 24


def write_page(curves: Curves, path: Path) -> None:
    """Write the page of `curves` to `path`."""
    members = [member for members in curves.settings.values() for member in members]
    histograms = list(curves.settings) if "advantage_histogram" in curves.shapes else []
    statistics = [name for name in plots.TITLES if name in curves.shapes]
    scores, sided = [name for name in curves.shapes if _is_score(name)], curves.by_side()
    page = fill(
        "page.html",
        title=curves.title,
        summary=_summary(curves, members),
        scale=plots.title(curves, "episode_return"),
        rows=_rows(sided),
        winner=_winner(curves.config.get("winner")),
        seeds=max(map(len, curves.settings.values())),
        findings=_findings(curves),
        short=max(len(member.metrics["steps"]) for member in members) < LEAST_ITERATIONS,
        curve=[_metric(sided, n, (10, 3.6)) for n in ["episode_return"] if n in curves.shapes],
        scores=[_metric(curves, name, (3.7, 2.5)) for name in scores[:_MOST_SCORES]],
        legend=_legend(list(curves.settings))
        if sided is not curves and any(curves.settings)
        else [],
        statistics=[_metric(curves, name, (3.7, 2.5)) for name in statistics],
        histograms=[_histogram(curves, name) for name in histograms[:_MOST_HISTOGRAMS]],
        left_out=len(histograms[_MOST_HISTOGRAMS:]),
        config=_config(curves.config),
    )
    write_file(path, page.encode(errors="replace"))


def write_comparison(comparison: Comparison, path: Path) -> None:
    """Write the page of `comparison` to `path`."""

    def panel(env: str, x: str) -> tuple[str, str]:
        figure = plots.Plot((3.9, 2.9), layout="constrained")
        plots.draw_comparison(comparison, env, x, figure.add_subplot())
        return f"{env}, by {x}", _embedded(figure)

    envs, rows = comparison.envs, comparison.rows
    axes = [x for x in ("steps", "seconds") if plots.has_axis(comparison, x)]
    page = fill(
        "comparison.html",
        title="Comparison",
        metric=comparison.metric,
        envs=envs,
        legend=_legend(comparison.methods),
        rows=tables.grid(rows, envs),
        number=tables.number,
        scales=comparison.scales if len(envs) > len(comparison.runs) else {},
        panels={x: [panel(env, x) for env in envs] for x in axes},
        texts={form: write(rows, envs) for form, write in tables.FORMS.items()},
    )
    write_file(path, page.encode(errors="replace"))


def _legend(names: list[str]) -> list[tuple[str, str]]:
    return list(zip(names, map(to_hex, plots.colours(len(names))), strict=True))


def _is_score(name: str) -> bool:
    return name.startswith(("info/", "eval_return", "eval_info/"))


def _winner(score: dict[str, Any] | None) -> str:
    if score is None:
        return ""
    iqm, low, high = (tables.number(rebuild(score[name])) for name in ("iqm", "low", "high"))
    return (
        f"The best setting, {labels(score['setting'])}, scored {iqm} ({low} to {high}) on "
        f"{len(score['scores'])} fresh seeds."
    )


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
    rows, number = [], tables.number
    for members, (name, colour) in zip(
        curves.settings.values(), _legend([*curves.settings]), strict=True
    ):
        diverged = np.array([member.divergence is not None for member in members])
        score = Score.of(
            {}, np.array([final(member, "episode_return") for member in members]), diverged
        )
        value = "none" if np.isnan(score.iqm) else number(score.iqm)
        interval = "" if np.isnan(score.low) else f"{number(score.low)} to {number(score.high)}"
        shown = {"value": value, "interval": interval, "diverged": score.diverged}
        rows.append({"name": name, "colour": colour, **shown})
    return rows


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
