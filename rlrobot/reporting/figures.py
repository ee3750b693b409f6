"""A plot's Matplotlib figure, and its image in the page."""

import base64
import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlrobot.reporting.styles import SeriesStyle

# Figures have equal widths, so that they wrap on any screen.
FIGURE_SIZE_IN = 3.6, 2.5
RASTER_DPI = 200
GRAY = "#8a94a0"
RC_PARAMS = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GRAY,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.hashsalt": "rlrobot",
    "text.parse_math": False,  # a $ in a name is literal
}


@dataclass
class Plot:
    """A figure, with what the page writes around it and a saved file must therefore add.

    Attributes:
        group: The group that the plot is about, if it is about only one.
        legend: The groups that the plot compares.
        note: What a reader needs to know about this plot in particular.
    """

    title: str
    group: SeriesStyle | None = None
    legend: list[SeriesStyle] = field(default_factory=list)
    note: str = ""
    figure: Figure = field(init=False)

    def to_data_url(self) -> str:
        """Return the figure as a base64 SVG image, whose text is outlines."""
        with use_plot_style():
            image = io.BytesIO()
            self.figure.savefig(image, format="svg", dpi=RASTER_DPI, metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def use_plot_style(**overrides: Any) -> AbstractContextManager[None]:
    """Return a context in which Matplotlib has the report's settings, and none of the user's."""
    return matplotlib.style.context(["default", RC_PARAMS | overrides])


@contextmanager
def create_figure(
    plot: Plot, height_in: float, width_in: float = FIGURE_SIZE_IN[0]
) -> Iterator[Figure]:
    """Give `plot` an empty figure, and yield it to be drawn in the report's style."""
    with use_plot_style():
        plot.figure = Figure(figsize=(width_in, height_in), layout="constrained")
        yield plot.figure


@contextmanager
def create_axes(plot: Plot, height_in: float = FIGURE_SIZE_IN[1]) -> Iterator[Axes]:
    """Like `create_figure`, but yield the figure's only axes."""
    with create_figure(plot, height_in) as figure:
        axes = figure.subplots()
        axes.grid(axis="y")
        yield axes
