"""The charts of the HTML report, each as SVG text."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from htp_ros.core.arrays import Floats
from htp_ros.evaluation.bootstrap import Estimate
from htp_ros.evaluation.metrics import compute_nan_mean
from htp_ros.evaluation.results import Results
from htp_ros.evaluation.summary import CONFIDENCE_LEVELS, Stratum
from htp_ros.visualization.shapes import compute_ellipse_outlines, rasterize_walls

WORST_CASE_COUNT = 8

_FIRST_MODEL_COLOUR = "#0b62d6"
_OTHER_COLOURS = ("#8a8f98", "#e08a00", "#1a9c7a", "#c2368f", "#7a4fd0", "#8c5a2b", "#c8321e")
_LINE_STYLES = ("-", "--", ":", "-.")  # so that a curve stays visible under an identical one
_WALL_COLOUR = "#454b57"
_WALL_IMAGE_SIZE = 250  # pixels along each axis


def get_model_colour(model_index: int) -> str:
    """Return the colour of the model at `model_index` in the report, as #rrggbb."""
    if model_index == 0:
        return _FIRST_MODEL_COLOUR
    return _OTHER_COLOURS[(model_index - 1) % len(_OTHER_COLOURS)]


def plot_error_by_horizon(stratum: Stratum, times: Floats) -> str:
    """Plot each model's error on `stratum` against (T,) `times` ahead, in seconds."""
    curves = {name: scores.by_horizon["error"] for name, scores in stratum.models.items()}
    return _to_svg(_plot_curves(times, curves, "seconds ahead", "error (m)"))


def plot_best_of_k(stratum: Stratum) -> str:
    """Plot each model's lowest ADE on `stratum` among its K most probable modes, against K."""
    curves = {name: scores.best_of_k["ade"] for name, scores in stratum.models.items()}
    mode_counts = np.arange(max(len(curve.value) for curve in curves.values())) + 1.0
    axes = _plot_curves(mode_counts, curves, "K, most probable modes first", "best ADE (m)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _to_svg(axes)


def plot_reliability(stratum: Stratum) -> str:
    """Plot how often the truth is inside an ellipse on `stratum`, against its confidence level."""
    curves = {name: scores.reliability for name, scores in stratum.models.items()}
    axes = _plot_curves(
        CONFIDENCE_LEVELS, curves, "stated confidence", "outcomes inside the ellipse"
    )
    axes.plot([0, 1], [0, 1], "k:", linewidth=1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _to_svg(axes)


def plot_occlusion(stratum: Stratum, ade_by_mask_ratio: Mapping[float, Estimate]) -> str:
    """Plot the first model's `ade_by_mask_ratio`, and the other models' ADE on `stratum`."""
    first_name, *other_names = stratum.models
    points = [[ade.value, ade.low, ade.high] for ade in ade_by_mask_ratio.values()]
    curves = {first_name: Estimate(*np.array(points).T)}
    axes = _plot_curves(np.array(list(ade_by_mask_ratio)), curves, "joints masked", "ADE (m)")
    for model_index, name in enumerate(other_names, 1):
        ade = stratum.models[name].metrics["ade"].value
        axes.axhline(ade, label=name, **_get_line_style(model_index))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(0, 1.03 * axes.get_ylim()[1])
    axes.legend(frameon=False, loc="lower right", ncol=2)
    return _to_svg(axes)


def plot_worst_cases(results: Results) -> list[tuple[int, str]]:
    """Return the row in `results` and the plot of the first model's largest errors.

    Each person appears at most once. New tracks come last, since their velocity is unknown.
    """
    ade = compute_nan_mean(results.compute_error(next(iter(results.outcomes))))
    order = np.lexsort((-ade, results.is_new_track))
    _, first_of_person = np.unique(results.cases.person[order], return_index=True)
    rows = order[np.sort(first_of_person)[:WORST_CASE_COUNT]].tolist()
    return [(row, _plot_case(results, row)) for row in rows]


def _plot_case(results: Results, row: int) -> str:
    """Plot the window in `row`: its past, truth and forecasts, in metres from the person."""
    axes = _create_axes(2.7, 2.7)
    cases = results.cases
    position = cases.past[row, -1]

    def plot_points(points: Floats, *style: str, **options: Any) -> None:
        axes.plot(*(points - position).T, *style, **options)

    for model_index, outcomes in enumerate(results.outcomes.values()):
        plot_points(np.vstack([position, outcomes.path[row]]), **_get_line_style(model_index))
    first = next(iter(results.outcomes.values()))
    for outline in compute_ellipse_outlines(first.path[row, ::-4], first.covariance[row, ::-4]):
        axes.fill(*(outline - position).T, color=_FIRST_MODEL_COLOUR, alpha=0.1, linewidth=0)
    plot_points(cases.past[row], "k-", linewidth=1.5)
    plot_points(cases.truth[row], "k.", markersize=4)
    plot_points(cases.past[row, -1:], "ko", markerfacecolor="white")

    limits = np.array([axes.get_xlim(), axes.get_ylim()])
    side = np.ptp(limits, axis=1).max()
    low = limits.mean(axis=1) - side / 2
    high = low + side
    if occupancy_map := results.maps.get(cases.recording[row]):
        pixel_axes = np.eye(2) * side / _WALL_IMAGE_SIZE
        size = (_WALL_IMAGE_SIZE, _WALL_IMAGE_SIZE)
        wall_mask = rasterize_walls(occupancy_map, position + low, pixel_axes, size)
        image = wall_mask[..., None] * np.array(to_rgba(_WALL_COLOUR))
        extent = (low[0], high[0], low[1], high[1])
        axes.imshow(image, origin="lower", extent=extent, interpolation="none")
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    return _to_svg(axes)


def _plot_curves(x: Floats, curves: Mapping[str, Estimate], x_label: str, y_label: str) -> Axes:
    """Plot each model's curve against the leading values of `x`, and the first one's interval."""
    axes = _create_axes(5.2, 3.5)
    for model_index, (name, curve) in enumerate(curves.items()):
        axes.plot(x[: len(curve.value)], curve.value, label=name, **_get_line_style(model_index))
    first = next(iter(curves.values()))
    first_x = x[: len(first.value)]
    axes.fill_between(
        first_x, first.low, first.high, color=_FIRST_MODEL_COLOUR, alpha=0.12, linewidth=0
    )
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.legend(frameon=False)
    return axes


def _get_line_style(model_index: int) -> dict[str, Any]:
    """Return matplotlib's line options for a model. The first is the widest, and on top."""
    is_first = model_index == 0
    return {
        "color": get_model_colour(model_index),
        "linestyle": _LINE_STYLES[max(model_index - 1, 0) % len(_LINE_STYLES)],
        "linewidth": 2.5 if is_first else 1.6,
        "zorder": 1.9 if is_first else 1.8,
    }


def _create_axes(width: float, height: float) -> Axes:
    """Return the axes of a new figure of `width` by `height` inches, in the report's style."""
    axes = Figure(figsize=(width, height), tight_layout=True).add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8eaee")
    axes.set_axisbelow(True)
    return axes


def _to_svg(axes: Axes) -> str:
    """Return the figure of `axes` as SVG text, with no date in it."""
    buffer = io.StringIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
