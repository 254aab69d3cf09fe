"""Learning curves, one panel for each environment."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfa_ext._system import _versions
from tfa_ext._system._intervals import margin_from
from tfa_ext.reports import _published, _statistics
from tfa_ext.reports._runs import Group, baselines, printable
from tfa_ext.training._storage.records import BaselineScore

# Okabe and Ito's palette, with grey for its yellow. Markers tell lines apart without colour.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_BASELINE_COLOUR = "#555555"
_MARKERS = "os^DvPX*<"
_AXIS_TITLES = {"step": "environment steps", "seconds": "seconds of training"}


def draw(groups: Sequence[Group], axis: str, smooth: int, path: Path) -> None:
    figures = _versions.require("matplotlib.figure", "reports")
    envs = sorted({group.env for group in groups})
    labels = sorted({group.label for group in groups})
    columns = len(envs) if len(envs) <= 3 else 2 if len(envs) == 4 else 3
    rows = math.ceil(len(envs) / columns)
    width = max(4.2 * columns, 7)
    legend_columns = max(min(int(width * 11 / (max(map(len, labels)) + 8)), len(labels)), 1)
    height = 3.1 * rows + 0.25 * math.ceil(len(labels) / legend_columns) + 0.6
    figure = figures.Figure((width, height), layout="constrained")

    lines: dict[str, Any] = {}
    partial = False
    for index, env in enumerate(envs):
        panel = figure.add_subplot(rows, columns, index + 1)
        for group in (group for group in groups if group.env == env):
            curve = _statistics.curve(group.runs, axis, smooth)
            lines[group.label] = _draw_curve(panel, curve, labels.index(group.label))
            partial |= not curve.complete.all()
            if (peak := _published.peak(group)) is not None:
                colour = lines[group.label].get_color()
                panel.axhline(peak, color=colour, linestyle="--", linewidth=0.8)
        for baseline in baselines(groups, env):
            _draw_baseline(panel, baseline)
        _decorate(panel, env, {len(group.runs) for group in groups if group.env == env}, axis)

    caption = "Mean over seeds, shaded by its 95% interval where there are several."
    caption += f" Moving average of {smooth}." if smooth > 1 else ""
    caption += " Dotted: not every seed." if partial else ""
    if any(_published.peak(group) is not None for group in groups):
        caption += " Dashed: Tianshou's peak in 1M steps."
    legend = figure.legend(
        [lines[label] for label in labels],
        [textwrap.fill(printable(label), 100, max_lines=4) for label in labels],
        loc="outside lower center",
        ncols=legend_columns,
        frameon=False,
        title=caption,
        title_fontsize="small",
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=110)


def _draw_curve(panel: Any, curve: _statistics.Curve, style: int) -> Any:
    colour = _COLOURS[style % len(_COLOURS)]
    panel.fill_between(
        curve.x,
        curve.mean - curve.margin,
        curve.mean + curve.margin,
        color=colour,
        alpha=0.15,
        linewidth=0,
    )
    panel.plot(curve.x, curve.mean, color=colour, linestyle=":")
    shown = curve.complete if curve.complete.any() else ~curve.complete
    (line,) = panel.plot(
        curve.x[shown],
        curve.mean[shown],
        color=colour,
        linestyle="-" if curve.complete.any() else ":",
        marker=_MARKERS[style % len(_MARKERS)],
        markersize=5,
        markevery=max(int(shown.sum()) // 8, 1),
    )
    return line


def _draw_baseline(panel: Any, baseline: BaselineScore) -> None:
    mean = baseline.return_mean
    if baseline.episodes > 1:
        half = float(margin_from(baseline.return_std, baseline.episodes))
        panel.axhspan(mean - half, mean + half, color=_BASELINE_COLOUR, alpha=0.1, linewidth=0)
    panel.axhline(mean, color=_BASELINE_COLOUR, linestyle="-.", linewidth=1.5)
    panel.annotate(
        f"baseline: {printable(baseline.name)[-40:]}",
        (0.01, mean),
        (0, 3),
        panel.get_yaxis_transform(),
        "offset points",
        color=_BASELINE_COLOUR,
        fontsize="small",
        parse_math=False,
    )


def _decorate(panel: Any, env: str, seeds: set[int], axis: str) -> None:
    ticker = _versions.require("matplotlib.ticker", "reports")
    count = " to ".join(map(str, sorted({min(seeds), max(seeds)})))
    title = f"{textwrap.fill(printable(env), 40, max_lines=4)}\n{count} seed{'s' * (count != '1')}"
    panel.set_title(title, parse_math=False, fontsize="medium")
    panel.set(xlabel=_AXIS_TITLES[axis], ylabel="evaluation return")
    panel.set_xlim(left=0)
    if axis == "step":
        panel.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    panel.xaxis.set_major_locator(ticker.MaxNLocator(6))
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)
