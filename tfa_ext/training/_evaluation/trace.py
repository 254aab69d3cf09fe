"""Writes a few episodes step by step, as a table and as a picture."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext._system import _versions
from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.training._evaluation.values import Values

EPISODES = 3
# A field with more numbers, such as a picture, is left out.
_WIDEST_FIELD = 256
_MOST_LINES = 8

_Columns = dict[str, np.ndarray]


class Trace(NamedTuple):
    """One episode's columns, each with a value for every step, in the picture's four panels."""

    observations: _Columns
    actions: _Columns
    rewards: _Columns
    returns: _Columns


def of_episode(rows: Trajectory, gamma: float, values: Values | None) -> Trace:
    """The last of `rows` holds only the final observation, and is no step."""
    steps = tf.nest.map_structure(lambda leaf: leaf[:-1], rows)
    came, following = np.zeros(len(steps.reward)), 0.0
    for now in reversed(range(len(came))):
        came[now] = following = steps.reward[now] + gamma * float(steps.discount[now]) * following
    returns = {"discounted_return": came}
    if values:
        returns["predicted_value"] = values.along(rows)[:-1]
    observations = _columns("observation", steps.observation)
    return Trace(observations, _columns("action", steps.action), {"reward": steps.reward}, returns)


def save(traces: Sequence[Trace], folder: Path) -> None:
    """Writes `trace.csv` and `trace.png`."""
    figure = _draw(traces)
    with (folder / "trace.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["episode", "step", *(name for panel in traces[0] for name in panel)])
        for number, trace in enumerate(traces):
            rows = zip(*(column for panel in trace for column in panel.values()))
            writer.writerows([number, step, *row] for step, row in enumerate(rows))
    figure.savefig(folder / "trace.png", dpi=110)


def _columns(root: str, nest: Nest) -> _Columns:
    columns = {}
    for name, leaf in zip(_graph.field_names(nest, root), tf.nest.flatten(nest)):
        if math.prod(shape := leaf.shape[1:]) <= _WIDEST_FIELD:
            for index in np.ndindex(shape):
                columns[name + "".join(f"[{i}]" for i in index)] = leaf[(slice(None), *index)]
    return columns


def _draw(traces: Sequence[Trace]) -> Any:
    size = 4 * len(traces) + 2, 8
    figure = _versions.require("matplotlib.figure", "reports").Figure(size, layout="constrained")
    panels = figure.subplots(4, len(traces), sharex="col", sharey="row", squeeze=False)
    for number, (trace, column) in enumerate(zip(traces, panels.T)):
        total = trace.rewards["reward"].sum()
        column[0].set_title(f"episode {number}, return {total:.5g}", fontsize="medium")
        column[-1].set_xlabel("step")
        for panel, lines in zip(column, trace):
            for name, values in list(lines.items())[:_MOST_LINES]:
                marker = "o" if len(values) == 1 else None
                panel.plot(values, drawstyle="steps-mid", linewidth=1, marker=marker, label=name)
            panel.grid(alpha=0.25)
            panel.spines[["top", "right"]].set_visible(False)
    for row, title, lines in zip(panels, Trace._fields, traces[0]):
        row[0].set_ylabel(title)
        if lines:
            legend = row[-1].legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
            for text in legend.get_texts():
                text.set(parse_math=False, fontsize="small")
    return figure
