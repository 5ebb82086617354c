"""Draws panels with matplotlib: in one figure, or each as an SVG image for the report."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from loopwright.errors import DesignError, suggest_name
from loopwright.files import validate_path, write_file_atomically
from loopwright.results.formatting import choose_time_unit, format_title
from loopwright.results.plots.panels import LIMIT, SIGNAL_HEADINGS, Panel, Pen, build_sections, create_run_pens
from loopwright.results.record import RunRecord

_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a9099",
    "axes.grid": True,
    "axes.formatter.limits": (-3, 5),
    "grid.color": "#e8eaed",
    "xtick.color": "#555b63",
    "ytick.color": "#555b63",
    # A dollar sign in a name must not start a formula. SVG text stays text, so the viewer supplies the fonts.
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "loopwright",
}
# matplotlib takes each glyph from the first family that has it. These cover common scripts on Linux, macOS and Windows.
_FALLBACK_FONT_FAMILIES = (
    "Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Droid Sans Fallback", "Noto Sans Devanagari",
    "Noto Sans Thai", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI", "STIXGeneral",
)  # fmt: skip
_IMAGE_FORMATS = ("png", "svg", "pdf")
_PANEL_HEIGHT_INCHES = 2.1
# A bound further away than this many times the signal's range would flatten the signal, so it is not drawn.
_MAX_BOUND_DISTANCE = 10


def list_legend_pens(panels: Iterable[Panel]) -> list[Pen]:
    pens = dict.fromkeys(pen for panel in panels for pen in panel.pens)
    return sorted(pens, key=lambda pen: bool(pen.dashes))


def plot_run(run: RunRecord, path: str | Path | None) -> Figure | None:
    (pen,) = create_run_pens(["plant"])
    panels_by_heading = build_sections({pen: run})
    panels = [panel for heading in SIGNAL_HEADINGS for panel in panels_by_heading.get(heading, [])]
    return plot_panels(panels, f"{run.setup.design} ({format_title(run)})", path)


def plot_panels(panels: list[Panel], title: str, path: str | Path | None) -> Figure | None:
    """Show the panels on one time axis, or save them to `path` and return the figure."""
    column_count = min(3, math.ceil(len(panels) / 4))
    row_count = math.ceil(len(panels) / column_count)
    with open_figure((5.5 + 2.5 * column_count, 0.8 + 1.6 * row_count), path) as figure:
        for index, panel in enumerate(panels):
            axes = figure.add_subplot(row_count, column_count, index + 1, sharex=figure.axes[0] if index else None)
            _draw_panel(axes, panel, label_width=22)
            if index < len(panels) - column_count:
                axes.set_xlabel("")
                axes.tick_params(labelbottom=False)
        pens = list_legend_pens(panels)
        handles = [Line2D([], [], **get_line_style(pen)) for pen in pens]
        figure.legend(handles, [pen.label for pen in pens], loc="outside lower center", ncols=len(pens), frameon=False)
        figure.suptitle(title)
        figure.align_ylabels()
    return get_saved_figure(figure, path)


@contextmanager
def open_figure(size_inches: tuple[float, float], path: str | Path | None) -> Iterator[Figure]:
    """Yield an empty figure. On exit, save it to `path`, or show it if that is None."""
    options: Any = {"figsize": size_inches, "layout": "constrained"}
    # matplotlib logs a warning for each listed family that is not installed.
    installed_families = font_manager.get_font_names()
    fallback_families = [family for family in _FALLBACK_FONT_FAMILIES if family in installed_families]
    with matplotlib.rc_context(_STYLE | {"font.family": matplotlib.rcParams["font.family"] + fallback_families}):
        if path is None:
            from matplotlib import pyplot

            yield pyplot.figure(**options)
            pyplot.show()
        else:
            figure = Figure(**options)
            yield figure
            _save_figure(figure, validate_path(path))


def get_saved_figure(figure: Figure, path: str | Path | None) -> Figure | None:
    """Return None for a figure that was shown, since a notebook would show it again as the cell's value."""
    return None if path is None else figure


def _save_figure(figure: Figure, path: Path) -> None:
    image_format = path.suffix[1:].lower()
    if image_format not in _IMAGE_FORMATS:
        raise DesignError(f"The suffix of {path} must be an image format. {suggest_name(image_format, _IMAGE_FORMATS)}")
    write_file_atomically(path, _encode_figure(figure, image_format, dpi=130))


def _encode_figure(figure: Figure, image_format: str, **options: Any) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings():
        if image_format == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(content, format=image_format, **options)
    return content.getvalue()


def render_panel(panel: Panel, width_inches: float) -> str:
    return draw_svg(lambda axes: _draw_panel(axes, panel, label_width=30), width_inches)


def draw_svg(draw_axes: Callable[[Axes], None], width_inches: float) -> str:
    """Return an <svg> element. Its margins are fixed, so that the time axes of panels are aligned."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(width_inches, _PANEL_HEIGHT_INCHES))
        draw_axes(figure.add_axes((0.85 / width_inches, 0.2, 1 - 1.0 / width_inches, 0.71)))
        document = _encode_figure(figure, "svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + document.decode().partition("<svg")[2]


def get_line_style(pen: Pen) -> dict[str, Any]:
    """Return the pen as keywords of matplotlib's Line2D."""
    style = (0, pen.dashes) if pen.dashes else "-"
    return {"color": pen.colour, "linewidth": pen.width, "linestyle": style, "zorder": 2 + pen.layer}


def _draw_panel(axes: Axes, panel: Panel, label_width: int) -> None:
    for trace in panel.traces:
        marker = "o" if len(trace.time) == 1 else ""
        style = "steps-post" if trace.is_held else "default"
        axes.plot(trace.time, trace.values, drawstyle=style, marker=marker, **get_line_style(trace.pen))
    axes.margins(x=0, y=0.08)
    if panel.end_time:
        axes.set_xlim(0, panel.end_time)
    axes.locator_params(axis="y", nbins=5)
    _draw_bounds(axes, panel.bounds)
    if panel.starts_at_zero:
        axes.set_ylim(0, 1.08 * axes.dataLim.y1 if 0 < axes.dataLim.y1 < math.inf else 1)
        if any(trace.values.dtype.kind == "i" for trace in panel.traces):
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    if panel.categories:
        axes.set_ylim(-0.5, len(panel.categories) - 0.5)
        tick_labels = [textwrap.fill(category, 14) for category in panel.categories]
        axes.set_yticks(range(len(tick_labels)), tick_labels, fontsize=7)
    else:
        axes.set_ylabel(textwrap.fill(panel.label, label_width))
    scale, unit = choose_time_unit(panel.end_time)
    if scale != 1:
        axes.xaxis.set_major_formatter(lambda seconds, _: f"{scale * seconds:g}")
    axes.set_xlabel(f"time [{unit}]")


def _draw_bounds(axes: Axes, intervals: set[tuple[float, float]]) -> None:
    """Draw the bounds that are near the data, and shade the regions beyond them."""
    bottom, top = axes.get_ylim()
    max_distance = _MAX_BOUND_DISTANCE * (top - bottom)
    bounds = [bound for interval in intervals for bound in interval]
    visible_bounds = [bound for bound in bounds if bottom - max_distance <= bound <= top + max_distance]
    if not visible_bounds:
        return
    for bound in visible_bounds:
        axes.axhline(bound, **get_line_style(LIMIT))
    bottom = min(axes.dataLim.y0, *visible_bounds)
    top = max(axes.dataLim.y1, *visible_bounds)
    margin = 0.1 * (top - bottom) or 0.1 * abs(top) or 1
    axes.set_ylim(bottom - margin, top + margin)
    for low, high in intervals:
        for start, end in ((bottom - margin, low), (high, top + margin)):
            if start < end:
                axes.axhspan(start, end, color=LIMIT.colour, alpha=0.07, linewidth=0)
