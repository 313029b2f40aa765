"""Describes a matplotlib figure as data, in the form of E2B's charts."""

import math
import re
from typing import Any

from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.dates import DateLocator, num2date
from matplotlib.patches import PathPatch, Wedge

Chart = dict[str, Any]

# A figure with more is shown only as a picture.
MAX_POINTS = 100_000
UNIT = re.compile(r"\(([^()]+)\)|\[([^\[\]]+)\]")


def chart_of(figure: Any) -> Chart | None:
    charts = [chart_in(axes) for axes in figure.get_axes()]
    if len(charts) > 1:
        return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": charts}
    return charts[0] if charts else None


def chart_in(axes: Any) -> Chart:
    chart = {"title": axes.get_title() or None}
    wedges = [patch for patch in axes.patches if isinstance(patch, Wedge)]
    bars = [container for container in axes.containers if isinstance(container, BarContainer)]
    boxes = [patch for patch in axes.patches if isinstance(patch, PathPatch)]
    scatters = [collection for collection in axes.collections if isinstance(collection, PathCollection)]
    if wedges:
        return chart | {"type": "pie", "elements": [slice_of(wedge) for wedge in wedges]}
    if bars:
        return chart | labels_of(axes) | {"type": "bar", "elements": bars_of(axes, bars)}
    if boxes and len(axes.lines) == 6 * len(boxes):
        return chart | labels_of(axes) | {"type": "box_and_whisker", "elements": boxes_of(axes)}
    if scatters:
        return chart | points_of(
            axes, "scatter", [(each.get_label(), each.get_offsets()) for each in scatters]
        )
    if axes.lines:
        return chart | points_of(axes, "line", [(line.get_label(), line.get_xydata()) for line in axes.lines])
    return chart | {"type": "unknown", "elements": []}


def labels_of(axes: Any) -> Chart:
    labels = {}
    for name, text in (("x", axes.get_xlabel()), ("y", axes.get_ylabel())):
        unit = UNIT.search(text)
        labels[f"{name}_label"] = text or None
        labels[f"{name}_unit"] = unit and (unit[1] or unit[2])
    return labels


def name_of(label: str, position: int) -> str:
    """matplotlib begins the labels that it makes up with an underscore."""
    return f"Group {position}" if label.startswith("_") else label


def number(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def slice_of(wedge: Any) -> Chart:
    return {
        "label": wedge.get_label(),
        "angle": round(float(wedge.theta2 - wedge.theta1), 4),
        "radius": number(wedge.r),
    }


def ticks_of(axis: Any) -> dict[float, str]:
    return {
        float(at): label.get_text()
        for at, label in zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=False)
    }


def bars_of(axes: Any, groups: list[Any]) -> list[Chart]:
    elements = []
    for position, group in enumerate(groups):
        upright = group.orientation != "horizontal"
        ticks = ticks_of(axes.xaxis if upright else axes.yaxis)
        for bar, value in zip(group.patches, group.datavalues, strict=True):
            middle = float(bar.get_center()[0 if upright else 1])
            near = [at for at in ticks if abs(at - middle) < 0.5]
            label = ticks[near[0]] if len(near) == 1 else f"{middle:g}"
            elements.append(
                {"label": label, "group": name_of(group.get_label(), position), "value": number(value)}
            )
    return elements


def boxes_of(axes: Any) -> list[Chart]:
    """Each filled box has two whiskers, two caps, a median and its outliers, in that order."""
    first = axes.lines[0].get_xdata()
    upright = first[0] == first[1]
    labels = list(ticks_of(axes.xaxis if upright else axes.yaxis).values())
    values = [[number(v) for v in (line.get_ydata() if upright else line.get_xdata())] for line in axes.lines]
    elements = []
    for position in range(len(values) // 6):
        low, high, _, _, median, outliers = values[6 * position : 6 * position + 6]
        box = {"label": labels[position], "min": low[1], "first_quartile": low[0], "median": median[0]}
        elements.append(box | {"third_quartile": high[0], "max": high[1], "outliers": outliers})
    return elements


class Scale:
    def __init__(self, axis: Any) -> None:
        self.ticks = ticks_of(axis)
        self.name = axis.get_scale()
        if isinstance(axis.get_major_locator(), DateLocator):
            self.name = "datetime"
        elif type(axis.units).__module__ == "matplotlib.category":
            self.name = "categorical"

    def value(self, at: Any) -> str | float | None:
        if self.name == "datetime" and math.isfinite(at):
            return str(num2date(at).isoformat())
        if self.name == "categorical":
            return self.ticks.get(float(at))
        return number(at)

    def describe(self, prefix: str) -> Chart:
        ticks = [self.value(at) for at in self.ticks]
        return {
            f"{prefix}_scale": self.name,
            f"{prefix}_ticks": ticks,
            f"{prefix}_tick_labels": list(self.ticks.values()),
        }


def points_of(axes: Any, kind: str, series: list[tuple[str, Any]]) -> Chart:
    if sum(len(points) for _, points in series) > MAX_POINTS:
        raise ValueError("too many points")
    x, y = Scale(axes.xaxis), Scale(axes.yaxis)
    elements = [
        {"label": name_of(label, position), "points": [[x.value(px), y.value(py)] for px, py in points]}
        for position, (label, points) in enumerate(series)
    ]
    return labels_of(axes) | x.describe("x") | y.describe("y") | {"type": kind, "elements": elements}
