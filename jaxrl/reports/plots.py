"""Matplotlib plots of a folder, a `Run` or a `Sweep`. They use no pyplot and no global state."""

import io
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxrl.core.errors import InputError, nearest
from jaxrl.ops.statistics import HISTOGRAM_EDGES
from jaxrl.reports.curves import Curves, Member, Source
from jaxrl.reports.series import binned

# Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
_POINTS = 80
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
    source: Source | Curves, name: str = "episode_return", *, ax: Axes | None = None
) -> Figure:
    """A metric against steps: for each setting, the median and the middle 80% of its seeds.

    Long runs are averaged over neighbouring iterations.

    Args:
        source: A `Run`, a `Sweep`, or the folder of either.
        ax: Where to draw; by default a new figure.

    Returns:
        The figure.
    """
    curves = Curves.of(source)
    scalars = [metric for metric, shape in curves.shapes.items() if not shape]
    if name not in scalars:
        raise InputError(f"There is no scalar metric {name!r}. {nearest(str(name), scalars)}")
    ax = _axes(ax)
    lines = draw_metric(curves, name, ax)
    if any(curves.settings):
        _legend(ax, lines, curves, loc="upper left", bbox_to_anchor=(1, 1))
    return _figure(ax)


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
        _legend(figure, lines, curves, loc="outside upper center", ncols=4)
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


def colours(curves: Curves) -> list[Any]:
    """A colour for each setting."""
    count = len(curves.settings)
    many = colormaps["turbo"](np.linspace(0.05, 0.95, count))
    return list(_COLOURS[:count] if count <= len(_COLOURS) else many)


def title(curves: Curves, name: str) -> str:
    """A metric in words. A team's return says its scale."""
    if name == "episode_return":
        return "Episode return per agent" if curves.team else "Episode return"
    return TITLES.get(name, name)


def draw_metric(curves: Curves, name: str, ax: Axes) -> list[Any]:
    """`plot_metric` without its legend. Returns each setting's line."""
    lines, medians = [], []
    for members, colour in zip(curves.settings.values(), colours(curves), strict=True):
        steps, (low, median, high) = _band(members, name)
        lines += ax.plot(steps, median, color=colour, lw=1.6, marker="o" if len(steps) < 3 else "")
        if len(members) > 1:
            ax.fill_between(steps, low, high, color=colour, alpha=0.16, lw=0)
        medians.append(median)
    drawn = np.concatenate(medians)
    if not drawn.size:
        ax.text(0.5, 0.5, "nothing to show", ha="center", color="#777", transform=ax.transAxes)
    elif drawn.max() > 100 * drawn.min() > 0 and name.endswith(("_std", "_max", "_rms", "kl")):
        ax.set_yscale("log")
    _style(ax, title(curves, name))
    ax.set_xlim(left=0)
    return lines


def _band(members: list[Member], name: str) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and three quantiles over the seeds that have a value there."""
    steps = binned(max((member.metrics["steps"] for member in members), key=len), _POINTS)
    seeds = np.full((len(members), len(steps)), np.nan)
    for row, member in zip(seeds, members, strict=True):
        metrics, column = member.metrics, member.metrics[name]
        if "q_mean" in metrics and name in TITLES:  # zeros are logged while a replay fills
            column = np.where(metrics.get("updates", 1) > 0, column, np.nan)
        weights = metrics.get("episodes") if name.startswith("episode_") else None
        x, y = binned(metrics["steps"], _POINTS), binned(column, _POINTS, weights)
        if (known := ~np.isnan(y)).any():
            row[:] = np.interp(steps, x[known], y[known], left=np.nan, right=np.nan)
    some = ~np.isnan(seeds).all(0)
    if not some.any():
        return steps[:0], np.zeros((3, 0))
    return steps[some], np.nanquantile(seeds[:, some], [0.1, 0.5, 0.9], axis=0)


def _axes(ax: Axes | None) -> Axes:
    return Plot((8, 3.8), layout="constrained").add_subplot() if ax is None else ax


def _figure(ax: Axes) -> Figure:
    return ax.figure.figure  # `ax` may be in a subfigure


def _legend(owner: Axes | Figure, lines: list[Any], curves: Curves, **where: Any) -> None:
    for text in owner.legend(lines, list(curves.settings), frameon=False, **where).get_texts():
        text.set_parse_math(False)


def _style(ax: Axes, heading: str) -> None:
    ax.set_title(heading, loc="left", y=1.04, fontsize=11, parse_math=False)
    ax.set_xlabel("environment steps", color="#444", fontsize=9)
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.tick_params(which="both", length=0, colors="#444", labelsize=9)
    ax.grid(color="#e6e8eb")
    ax.set_axisbelow(True)
    ax.spines[:].set_visible(False)
