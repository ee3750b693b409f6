"""The color, marker and short label by which a report identifies each group."""

from collections.abc import Sequence
from dataclasses import dataclass

# The colorblind-safe Okabe-Ito palette. Series also differ in their markers.
COLORS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"
MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}
# If any label is longer, groups are numbered, and headings and file names use the numbers.
MAX_HEADING_LENGTH = 30


@dataclass(frozen=True)
class SeriesStyle:
    """A group's label, color, Matplotlib marker and, if labels are long, number."""

    label: str
    color: str
    marker: str
    number: int | None = None

    @property
    def symbol(self) -> str:
        """The marker as a Unicode character, for the HTML legend."""
        return MARKERS[self.marker]

    @property
    def short_label(self) -> str:
        """The number if there is one, or else the label."""
        return f"#{self.number}" if self.number else self.label

    @property
    def full_label(self) -> str:
        """The label, after the number if there is one."""
        return f"{self.short_label} {self.label}" if self.number else self.label


def assign_styles(labels: Sequence[str]) -> dict[str, SeriesStyle]:
    """Return a style for each distinct label in `labels`."""
    is_numbered, markers = max(map(len, labels)) > MAX_HEADING_LENGTH, list(MARKERS)
    return {
        label: SeriesStyle(
            label,
            COLORS[index % len(COLORS)],
            markers[index % len(markers)],
            index + 1 if is_numbered else None,
        )
        for index, label in enumerate(dict.fromkeys(labels))
    }
