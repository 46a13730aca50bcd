"""Matplotlib plots of a folder, a `Run` or a `Sweep`. They use no pyplot and no global state."""

import io
import textwrap
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxrl.core.errors import InputError, check_choice, nearest
from jaxrl.ops.statistics import HISTOGRAM_EDGES
from jaxrl.reports.comparison import Comparison, Sources, compare, is_several
from jaxrl.reports.curves import Curves, Member, Source
from jaxrl.reports.series import binned, curve

# Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
_POINTS = 80
_AXES = {"steps": "environment steps", "seconds": "seconds, with compilation"}
_NO_CLOCK = "x='seconds' needs runs that were timed: those of fit or of a sweep, and not of train."
TITLES = {
    "advantage_mean": "Advantages: mean",
    "advantage_std": "Advantages: standard deviation",
    "advantage_max": "Advantages: largest magnitude",
    "normalized_max": "Normalised: largest magnitude",
    "td_error_mean": "TD errors: mean",
    "td_error_rms": "TD errors: RMS",
    "value_correlation": "Correlation of values with returns",
    "entropy": "Entropy, in nats",
    "clip_fraction": "Share of ratios clipped",
    "kl": "KL from the collecting policy",
    "ratio_min": "Policy ratio: lowest",
    "ratio_max": "Policy ratio: highest",
    "q_mean": "Q: mean",
    "target_mean": "Q's target: mean",
    "saturation": "Share of actions saturated",
}


class Plot(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def plot_metric(
    source: Source | Curves | Sources | Comparison,
    name: str | None = None,
    *,
    x: str = "steps",
    ax: Axes | None = None,
) -> Figure:
    """A metric's curves. Long runs are averaged over neighbouring iterations.

    One source has, for each setting, the median and the middle 80% of its seeds. Several are
    grouped by `compare`, with a panel for each environment: each method has its interquartile mean,
    within a 95% stratified bootstrap interval.

    Args:
        source: A `Run`, a `Sweep` or the folder of either; a list or a dict of those; or a
            `Comparison`.
        name: The metric. None is "episode_return", or a `Comparison`'s own.
        x: "steps", or "seconds" for a folder, a `Sweep` or a run of `fit`.
        ax: Where to draw a single environment; by default a new figure.

    Returns:
        The figure.
    """
    check_choice("x", x, tuple(_AXES))
    if isinstance(source, Comparison):
        check_choice("A comparison's metric", name or source.metric, [source.metric])
        return _plot_comparison(source, x, ax)
    name = name or "episode_return"
    if is_several(source):
        return _plot_comparison(compare(source, metric=name), x, ax)  # type: ignore[arg-type]
    curves = Curves.of(source).by_side(name)  # type: ignore[arg-type]
    scalars = [metric for metric, shape in curves.shapes.items() if not shape]
    if name not in scalars:
        raise InputError(f"There is no scalar metric {name!r}. {nearest(str(name), scalars)}")
    if x not in scalars:
        raise InputError(_NO_CLOCK)
    ax = _axes(ax)
    lines = draw_metric(curves, name, ax, x)
    if any(curves.settings):
        _legend(ax, lines, list(curves.settings), loc="upper left", bbox_to_anchor=(1, 1))
    return _figure(ax)


def _plot_comparison(comparison: Comparison, x: str, ax: Axes | None) -> Figure:
    envs, methods = comparison.envs, comparison.methods
    if not has_axis(comparison, x):
        raise InputError(_NO_CLOCK)
    keys = [Line2D([], [], color=colour, lw=2) for colour in colours(len(methods))]
    if len(envs) == 1:
        draw_comparison(comparison, envs[0], x, ax := _axes(ax))
        _legend(ax, keys, methods, loc="upper left", bbox_to_anchor=(1, 1))
        return _figure(ax)
    if ax is not None:
        raise InputError(f"ax takes one environment; got {', '.join(comparison.runs)}.")
    columns = min(len(envs), 3)
    rows, across = -(-len(envs) // columns), max(45 * columns // (max(map(len, methods)) + 8), 1)
    height = 2.9 * rows + 0.25 * -(-len(methods) // across) + 0.2
    figure = Plot((3.9 * columns, height), layout="constrained")
    for i, env in enumerate(envs):
        draw_comparison(comparison, env, x, figure.add_subplot(rows, columns, i + 1))
    _legend(figure, keys, methods, loc="outside upper center", ncols=across)
    return figure


def has_axis(comparison: Comparison, x: str) -> bool:
    """Whether any of its runs has logged `x`."""
    return any(
        x in one.metrics for env in comparison.runs.values() for own in env.values() for one in own
    )


def draw_comparison(comparison: Comparison, env: str, x: str, ax: Axes) -> None:
    """One environment's panel."""
    for method, colour in zip(comparison.methods, colours(len(comparison.methods)), strict=True):
        at, middle, low, high = comparison.band(method, env, x)
        ax.plot(at, middle, color=colour, lw=1.6, marker="o" if len(at) < 3 else "")
        ax.fill_between(at, low, high, color=colour, alpha=0.16, lw=0)
    _style(ax, textwrap.fill(env, 40, max_lines=2), x)
    ax.set_ylabel(comparison.metric, color="#444", fontsize=9, parse_math=False)
    ax.set_xlim(left=0)


def plot_statistics(source: Source | Curves) -> Figure:
    """A panel for each of the advantage, critic and policy statistics that were logged.

    Args:
        source: A `Run`, a `Sweep`, or the folder of either.

    Returns:
        The figure.
    """
    curves = Curves.of(source)
    if not (names := [name for name in TITLES if name in curves.shapes]):
        raise InputError(f"None of the statistics was logged: {', '.join(TITLES)}.")
    rows = -(-len(names) // 3)
    figure = Plot((11, 2.4 * rows + 0.4), layout="constrained")
    for i, name in enumerate(names):
        lines = draw_metric(curves, name, figure.add_subplot(rows, 3, i + 1))
    if any(curves.settings):
        _legend(figure, lines, list(curves.settings), loc="outside upper center", ncols=4)
    return figure


def plot_advantages(
    source: Source | Curves, *, setting: str | None = None, ax: Axes | None = None
) -> Figure:
    """The shape of PPO's advantage distribution over time, averaged over seeds.

    `setting` picks one of a sweep's, by its label in `plot_metric`'s legend, such as "lam=0.9".

    Args:
        source: A `Run`, a `Sweep`, or the folder of either.
        ax: Where to draw; by default a new figure.

    Returns:
        The figure.
    """
    curves = Curves.of(source)
    if "advantage_histogram" not in curves.shapes:
        raise InputError("No advantage_histogram was logged. Only PPO logs one.")
    setting = (
        next(iter(curves.settings)) if setting is None and len(curves.settings) == 1 else setting
    )
    if setting not in curves.settings:
        choices = ", ".join(map(repr, curves.settings))
        raise InputError(f"setting must be one of {choices}; got {setting!r}.")
    ax, members = _axes(ax), curves.settings[setting]
    steps = max((member.metrics["steps"] for member in members), key=len)
    shares = np.zeros((len(steps), len(HISTOGRAM_EDGES) + 1))
    for member in members:
        own = np.nan_to_num(member.metrics["advantage_histogram"])
        shares[: len(own)] += own
    shares = binned(shares, _POINTS)
    shares /= np.maximum(shares.sum(1, keepdims=True), 1e-9)
    if len(steps):
        reach = 2 * HISTOGRAM_EDGES[-1] - HISTOGRAM_EDGES[-2]
        image = ax.imshow(
            np.ma.masked_equal(shares.T, 0),
            *("Blues", LogNorm(1e-4, 1)),
            aspect="auto",
            interpolation="nearest",
            origin="lower",
            extent=(0, steps[-1], -reach, reach),
        )
        bar = ax.figure.colorbar(image, ax=ax, label="share of the batch", pad=0.02)
        bar.ax.spines[:].set_visible(False)
    _style(ax, setting or "Advantage distribution")
    ax.grid(False)
    ax.set_ylabel("standard deviations from the mean", color="#444")
    return _figure(ax)


def colours(count: int) -> list[Any]:
    """So many that can be told apart."""
    many = colormaps["turbo"](np.linspace(0.05, 0.95, count))
    return list(_COLOURS[:count] if count <= len(_COLOURS) else many)


def title(curves: Curves, name: str) -> str:
    """A metric in words. A team's return says its scale."""
    if name == "episode_return":
        return "Episode return per agent" if curves.team else "Episode return"
    return "Greedy return, in evaluation" if name == "eval_return" else TITLES.get(name, name)


def draw_metric(curves: Curves, name: str, ax: Axes, x: str = "steps") -> list[Any]:
    """`plot_metric` without its legend. Returns each setting's line."""
    lines, medians = [], []
    for members, colour in zip(
        curves.settings.values(), colours(len(curves.settings)), strict=True
    ):
        steps, (low, median, high) = _band(members, name, x)
        lines += ax.plot(steps, median, color=colour, lw=1.6, marker="o" if len(steps) < 3 else "")
        if len(members) > 1:
            ax.fill_between(steps, low, high, color=colour, alpha=0.16, lw=0)
        medians.append(median)
    drawn = np.concatenate(medians)
    if not drawn.size:
        ax.text(0.5, 0.5, "nothing to show", ha="center", color="#777", transform=ax.transAxes)
    elif drawn.max() > 100 * drawn.min() > 0 and name.endswith(("_std", "_max", "_rms", "kl")):
        ax.set_yscale("log")
    _style(ax, title(curves, name), x)
    ax.set_xlim(left=0)
    return lines


def _band(members: list[Member], name: str, x: str) -> tuple[np.ndarray, np.ndarray]:
    """Values of `x`, and three quantiles over the seeds that have a value there."""

    def points(metrics: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        column = metrics[name]
        if "q_mean" in metrics and name in TITLES:  # zeros are logged while a replay fills
            column = np.where(metrics.get("updates", 1) > 0, column, np.nan)
        return curve(metrics | {name: column}, name, x, _POINTS)

    curves = [points(member.metrics) for member in members]
    steps = max((at for at, _ in curves), key=len)
    seeds = np.full((len(members), len(steps)), np.nan)
    for row, (at, y) in zip(seeds, curves, strict=True):
        if len(at):  # within half a point of its ends, a seed still counts
            reach = np.ptp(at) / max(2 * len(at) - 2, 1)
            near = (steps >= at[0] - reach) & (steps <= at[-1] + reach)
            row[near] = np.interp(steps[near], at, y)
    some = ~np.isnan(seeds).all(0)
    if not some.any():
        return steps[:0], np.zeros((3, 0))
    return steps[some], np.nanquantile(seeds[:, some], [0.1, 0.5, 0.9], axis=0)


def _axes(ax: Axes | None) -> Axes:
    return Plot((8, 3.8), layout="constrained").add_subplot() if ax is None else ax


def _figure(ax: Axes) -> Figure:
    return ax.figure.figure  # `ax` may be in a subfigure


def _legend(owner: Axes | Figure, lines: list[Any], names: list[str], **where: Any) -> None:
    for text in owner.legend(lines, names, frameon=False, **where).get_texts():
        text.set_parse_math(False)


def _style(ax: Axes, heading: str, x: str = "steps") -> None:
    ax.set_title(heading, loc="left", y=1.04, fontsize=11, parse_math=False)
    ax.set_xlabel(_AXES[x], color="#444", fontsize=9)
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=x == "steps"))
    if x == "steps":
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.tick_params(which="both", length=0, colors="#444", labelsize=9)
    ax.grid(color="#e6e8eb")
    ax.set_axisbelow(True)
    ax.spines[:].set_visible(False)
