"""Saves a report's plots as self-contained SVG or PDF files."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from matplotlib.lines import Line2D

from rlrobot.core.errors import UsageError, resolve_choice
from rlrobot.core.storage import atomic_write, to_file_stem
from rlrobot.reporting.figures import Plot, use_plot_style

# By format, the metadata that omits the date, so that equal plots give equal files.
FORMATS = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
# Text stays text in an SVG file. A PDF file embeds TrueType fonts, as publishers require.
FONT_PARAMS = {"svg.fonttype": "none", "pdf.fonttype": 42}
CHARACTERS_PER_IN = 14
LEGEND_HANDLE_LENGTH = 6  # characters


@dataclass(frozen=True)
class PlotWriter:
    """Writes plots to `directory`, in `plot_format`."""

    directory: Path
    plot_format: str

    @classmethod
    def create(cls, directory: str | Path | None, plot_format: str) -> "PlotWriter | None":
        """Validate the arguments, and return a writer if there is a `directory`."""
        plot_format = resolve_choice("plot format", plot_format, FORMATS)
        if directory is None:
            return None
        path = Path(directory).expanduser()
        if file := next((item for item in (path, *path.parents) if item.is_file()), None):
            raise UsageError(f"plots must be a directory, and {file} is a file.")
        return cls(path, plot_format)

    def write_plots(self, plots: Iterable[tuple[str, Plot]]) -> None:
        """Write each of the (environment, plot) pairs to its own file. This changes the figures."""
        used_stems: set[str] = set()
        for env, plot in plots:
            stem = _make_stem(env, plot)
            candidates = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
            used_stems.add(stem := next(name for name in candidates if name not in used_stems))
            with (
                use_plot_style(**FONT_PARAMS),
                atomic_write(self.directory / f"{stem}.{self.plot_format}") as temp_path,
            ):
                _add_captions(plot, env)
                plot.figure.savefig(
                    temp_path, bbox_inches="tight", metadata=FORMATS[self.plot_format]
                )


def _make_stem(env: str, plot: Plot) -> str:
    group = plot.group.short_label.replace("#", "group ") if plot.group else ""
    parts = filter(None, [env.rpartition("/")[2], plot.title, group])
    words = "_".join(re.sub(r"\W+", "-", part).strip("-") for part in parts)
    return to_file_stem(words.lower())  # a file system may ignore case


def _add_captions(plot: Plot, env: str) -> None:
    """Add the title above the figure, and the legend and the note below it."""
    figure = plot.figure
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # the captions extend the page, instead of shrinking the axes
    for key in figure.legends:
        key.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)  # or it follows the page's edge
    for artist in figure.findobj(lambda item: item.get_rasterized()):
        artist.set_rasterized(False)

    line_length = int(CHARACTERS_PER_IN * figure.get_figwidth())
    wrap = partial(textwrap.fill, width=line_length)
    subject = ": ".join(filter(None, [env, plot.group.label if plot.group else ""]))
    title = filter(None, [subject, plot.title])
    figure.text(0.5, 1, "\n".join(map(wrap, title)), ha="center", va="bottom")
    bottom = 0.0
    if plot.legend:
        labels = [style.full_label for style in plot.legend]
        legend = figure.legend(
            [Line2D([], [], color=style.color, marker=style.marker, ms=5) for style in plot.legend],
            list(map(wrap, labels)),
            ncols=max(line_length // (max(map(len, labels)) + LEGEND_HANDLE_LENGTH), 1),
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
        )
        bottom = legend.get_window_extent().y0 / figure.bbox.height
    if plot.note:
        figure.text(0.5, bottom, wrap(plot.note), ha="center", va="top", fontsize=8)
