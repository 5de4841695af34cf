"""Reads the data out of a Matplotlib figure that has been drawn. The SDKs need each key, if only null."""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy
import pandas
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import Wedge

Chart = dict[str, Any]

POINTS_MAX = 200_000
UNIT = re.compile(r"\(([^()]+)\)$|\[([^\[\]]+)\]$")


def watch_box_plots() -> None:
    """Once drawn, a box plot is only lines. So its axes are given the numbers that it was drawn from."""
    draw = Axes.bxp

    @functools.wraps(draw)
    def draw_and_note(axes: Any, bxpstats: Any, *args: Any, **options: Any) -> Any:
        artists = draw(axes, bxpstats, *args, **options)
        vars(axes).setdefault("_berth_boxes", []).extend(zip(bxpstats, artists["medians"], strict=False))
        return artists

    Axes.bxp = draw_and_note


def name_of(artist: Any, otherwise: str) -> str:
    label = str(artist.get_label() or "")
    return label if label and not label.startswith("_") else otherwise


def scale_of(axis: Any) -> str:
    converter = type(axis.get_converter() if hasattr(axis, "get_converter") else axis.converter).__name__
    if "Date" in converter or "Period" in converter:
        return "datetime"
    return "categorical" if "Category" in converter else str(axis.get_scale())


def reader_of(axis: Any) -> Callable[[float], object]:
    """Turns a position on the axis into the value that it stands for."""
    scale = scale_of(axis)
    if scale == "categorical":
        return functools.cache(axis.get_major_formatter())
    if scale != "datetime":
        return float
    if frequency := getattr(axis, "freq", None):
        return lambda position: pandas.Period(ordinal=int(position), freq=frequency).to_timestamp()
    return lambda position: dates.num2date(position)


def labeller_of(axis: Any) -> Callable[[float], str]:
    """Names the bar or box at a position: after the nearest tick, if the ticks are names."""
    ticks = numpy.asarray(axis.get_majorticklocs())
    labels = [str(label.get_text()) for label in axis.get_majorticklabels()]
    are_names = scale_of(axis) == "categorical" or isinstance(axis.get_major_locator(), ticker.FixedLocator)
    if are_names and labels:
        return lambda position: labels[int(numpy.abs(ticks - position).argmin())]
    if scale_of(axis) == "datetime":
        return lambda position: str(reader_of(axis)(position))
    return lambda position: f"{position:.10g}"


def axis_titles(x_axis: Any, y_axis: Any) -> Chart:
    chart: Chart = {}
    for name, axis in (("x", x_axis), ("y", y_axis)):
        label = axis.get_label_text()
        unit = UNIT.search(label)
        chart |= {f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])}
    return chart


def pie(axes: Any) -> Chart | None:
    elements = [
        {
            "label": wedge.get_label(),
            "angle": round(float(abs(wedge.theta2 - wedge.theta1)), 4),
            "radius": wedge.r,
        }
        for wedge in axes.patches
        if isinstance(wedge, Wedge)
    ]
    return {"type": "pie", "elements": elements} if elements else None


def boxes(axes: Any) -> Chart | None:
    drawn = [(stats, median) for stats, median in getattr(axes, "_berth_boxes", ()) if median in axes.lines]
    if not drawn:
        return None
    ends = drawn[0][1].get_xdata()
    across = int(ends[0] == ends[-1])
    names, values = (axes.yaxis, axes.xaxis) if across else (axes.xaxis, axes.yaxis)
    label_at = labeller_of(names)
    elements = [
        {
            "label": label_at(median.get_xydata()[:, across].mean()),
            "min": stats["whislo"],
            "first_quartile": stats["q1"],
            "median": stats["med"],
            "third_quartile": stats["q3"],
            "max": stats["whishi"],
            "outliers": stats.get("fliers", []),
        }
        for stats, median in drawn
    ]
    return {"type": "box_and_whisker", "elements": elements} | axis_titles(names, values)


def bars(axes: Any) -> Chart | None:
    groups = [group for group in axes.containers if isinstance(group, BarContainer) and len(group)]
    if not groups:
        return None
    across = int(groups[0].orientation == "horizontal")
    names, values = (axes.yaxis, axes.xaxis) if across else (axes.xaxis, axes.yaxis)
    label_at = labeller_of(names)
    elements = [
        {
            "label": label_at(bar.get_bbox().get_points()[:, across].mean()),
            "value": bar.get_width() if across else bar.get_height(),
            "group": name_of(group, name_of(group[0], f"Group {number}")),
        }
        for number, group in enumerate(groups)
        for bar in group
    ]
    return {"type": "bar", "elements": elements} | axis_titles(names, values)


def points(axes: Any) -> Chart | None:
    # Rules such as axhline() are in other coordinates.
    lines = [line for line in axes.lines if line.get_transform() == axes.transData and len(line.get_xydata())]
    clouds = [cloud for cloud in axes.collections if isinstance(cloud, PathCollection)]
    series = [(name_of(line, f"Line {n}"), line.get_xydata()) for n, line in enumerate(lines)]
    series += [(name_of(cloud, f"Dataset {n}"), cloud.get_offsets()) for n, cloud in enumerate(clouds)]
    if not series or sum(len(pairs) for _, pairs in series) > POINTS_MAX:
        return None

    are_joined = not clouds and any(line.get_linestyle() != "None" for line in lines)
    chart: Chart = {"type": "line" if are_joined else "scatter", "elements": []}
    chart |= axis_titles(axes.xaxis, axes.yaxis)
    read_x, read_y = reader_of(axes.xaxis), reader_of(axes.yaxis)
    for name, axis, read in (("x", axes.xaxis, read_x), ("y", axes.yaxis, read_y)):
        chart[f"{name}_scale"] = scale_of(axis)
        chart[f"{name}_ticks"] = [read(tick) for tick in axis.get_majorticklocs()]
        chart[f"{name}_tick_labels"] = [label.get_text() for label in axis.get_majorticklabels()]
    for label, pairs in series:
        finite = numpy.ma.compress_rows(numpy.ma.masked_invalid(pairs)).tolist()
        chart["elements"].append({"label": label, "points": [(read_x(x), read_y(y)) for x, y in finite]})
    return chart


def describe_axes(axes: Any) -> Chart:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right") or None
    try:
        chart = None if axes.name == "3d" else pie(axes) or boxes(axes) or bars(axes) or points(axes)
    except Exception:
        # Any library can draw on axes in any way, and the picture must arrive all the same.
        chart = None
    return (chart or {"type": "unknown", "elements": []}) | {"title": title}


def describe(figure: Any) -> Chart:
    title = figure._suptitle.get_text() if figure._suptitle else None
    charts = [describe_axes(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    if len(charts) == 1:
        return charts[0] | {"title": charts[0]["title"] or title}
    return {"type": "superchart" if charts else "unknown", "title": title, "elements": charts}
