"""Flight paths in 3D, and their distance from the reference."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from loopwright.control.flight.airframe import POSITION
from loopwright.errors import DesignError
from loopwright.results.formatting import label_runs
from loopwright.results.plots.drawing import get_line_style, get_saved_figure, open_figure
from loopwright.results.plots.panels import REFERENCE, Pen, create_run_pens
from loopwright.results.record import RunRecord

# The shortest side of the box over the longest, so that a level flight still shows its height.
_MIN_ASPECT_RATIO = 0.3
_MAX_POINT_COUNT = 20_000


def plot_flight(
    runs: RunRecord | Sequence[RunRecord] | Mapping[str, RunRecord], path: str | Path | None = None
) -> Figure | None:
    """Plot flight paths in 3D to scale, and their distance from the reference against time.

    Parameters
    ----------
    runs : Run, sequence of Run, or mapping of str to Run
        Up to eight runs that track x, y and z, in metres. A mapping's keys are their labels.
    path : str or Path, optional
        A PNG, SVG or PDF file. By default the figure is shown.

    Returns
    -------
    matplotlib.figure.Figure or None
        The figure, if it was saved.

    Examples
    --------
    >>> from loopwright.examples.quadrotor import design, scenario
    >>> figure = lw.plot_flight(lw.simulate(design, scenario), "flight.png")  # doctest: +SKIP
    """
    labelled_runs = label_runs([runs] if isinstance(runs, RunRecord) else runs)
    for label, run in labelled_runs.items():
        if not set(POSITION) <= set(run.tracked):
            raise DesignError(f"The run {label!r} must have references for x, y and z.")
    with open_figure((11, 4.8), path) as figure:
        path_axes: Any = figure.add_subplot(1, 2, 1, projection="3d")
        distance_axes = figure.add_subplot(1, 2, 2)
        first_run = next(iter(labelled_runs.values()))
        positions = {REFERENCE: np.array([first_run.references[name] for name in POSITION])}
        for pen, run in zip(create_run_pens(list(labelled_runs)), labelled_runs.values(), strict=True):
            positions[pen] = np.array([run[name] for name in POSITION])
            distance = np.linalg.norm([run.error(name) for name in POSITION], axis=0)
            distance_axes.plot(run.time, distance, **_get_thin_line_style(pen))
        lines = []
        for pen, points in positions.items():
            stride = 1 + points.shape[1] // _MAX_POINT_COUNT
            lines += path_axes.plot(*points[:, ::stride], **_get_thin_line_style(pen))
        _set_equal_scales(path_axes, np.hstack(list(positions.values())))
        distance_axes.set(xlabel="time [s]", ylabel="distance from the reference [m]", ylim=(0, None), xmargin=0)
        figure.legend(lines, [pen.label for pen in positions], loc="outside lower center", ncols=5, frameon=False)
    return get_saved_figure(figure, path)


def _get_thin_line_style(pen: Pen) -> dict[str, Any]:
    return get_line_style(pen) | {"linewidth": 1.1}


def _set_equal_scales(axes: Any, points: np.ndarray) -> None:
    points = points[:, np.isfinite(points).all(axis=0)]
    low = points.min(axis=1)
    high = points.max(axis=1)
    sides = np.maximum(high - low, _MIN_ASPECT_RATIO * (high - low).max() or 1)
    for name, middle, side in zip(POSITION, (low + high) / 2, sides, strict=True):
        axes.set(**{f"{name}lim": (middle - side / 2, middle + side / 2), f"{name}label": f"{name} [m]"})
        axes.locator_params(axis=name, nbins=4)
        getattr(axes, f"{name}axis").labelpad = 12 * side / sides.max()
    axes.set_box_aspect(sides, zoom=0.9)
