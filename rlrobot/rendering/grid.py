"""Composes several images into one labeled video frame."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from rlrobot.core.errors import UsageError, require_range
from rlrobot.rendering.camera import MAX_SIDE_PX, MIN_SIDE_PX
from rlrobot.rendering.fonts import select_font

MAX_PANELS = 36
FONT_SIZE_FRACTION = 0.031  # of the square root of a panel's area
TEXT_BACKGROUND_RGBA = 21, 32, 43, 170


def parse_size(size: str | tuple[int, int]) -> tuple[int, int]:
    """Return "WIDTHxHEIGHT" or a pair as (width, height), rounded up to even for H.264."""
    if isinstance(size, str):
        match = re.fullmatch(r"\s*(\d{1,9})\s*[x*,]\s*(\d{1,9})\s*", size.lower())
        if not match:
            raise UsageError(f"size must be WIDTHxHEIGHT, such as 640x480, not {size!r}.")
        size = int(match[1]), int(match[2])
    width, height = size
    require_range("width", width, MIN_SIDE_PX, MAX_SIDE_PX)
    require_range("height", height, MIN_SIDE_PX, MAX_SIDE_PX)
    return width + width % 2, height + height % 2


class PanelImage(NamedTuple):
    """One panel's RGB `pixels`, of shape (height, width, 3), and its overlay text."""

    pixels: np.ndarray
    label: str = ""  # at the top
    caption: str = ""  # at the bottom


class PanelGrid:
    """Lays out `panel_count` equal panels in a frame of `size` (width, height) pixels."""

    def __init__(
        self, panel_count: int, size: tuple[int, int], column_count: int | None = None
    ) -> None:
        require_range("The number of panels in one video", panel_count, 1, MAX_PANELS)
        self.has_multiple_panels, self._size = panel_count > 1, size
        self._column_count = column_count or math.ceil(math.sqrt(panel_count))
        self.panel_size = (
            size[0] // self._column_count,
            size[1] // math.ceil(panel_count / self._column_count),
        )
        if min(self.panel_size) < MIN_SIDE_PX:
            raise UsageError(
                f"{panel_count} panels do not fit in {size[0]}x{size[1]}. Increase --size."
            )
        self._font_px = max(round(FONT_SIZE_FRACTION * math.sqrt(math.prod(self.panel_size))), 10)

    def compose_frame(self, images: Sequence[PanelImage]) -> np.ndarray:
        """Return `images`, each scaled to its panel, as one frame of shape (height, width, 3)."""
        frame = Image.new("RGB", self._size)
        for index, image in enumerate(images):
            panel = ImageOps.pad(Image.fromarray(image.pixels), self.panel_size)
            margin = self._font_px * 3 // 4
            self._draw_text(panel, (margin, margin), image.label, "la")
            self._draw_text(panel, (margin, panel.height - margin), image.caption, "ld")
            row, column = divmod(index, self._column_count)
            frame.paste(panel, (column * panel.width, row * panel.height))
        return np.asarray(frame)

    def _draw_text(
        self, panel: Image.Image, position: tuple[int, int], text: str, anchor: str
    ) -> None:
        """Draw white `text` on a dark background, so that it is legible over any scene."""
        if not (text := text.replace("\n", " ")):
            return
        font, text = select_font(text, self._font_px)
        drawer, padding = ImageDraw.Draw(panel, "RGBA"), self._font_px // 3
        (x, y), height = position, sum(font.getmetrics())
        top = y if anchor == "la" else y - height
        background_box = (
            x - padding,
            top - padding // 2,
            x + font.getlength(text) + padding,
            top + height + padding // 2,
        )
        drawer.rounded_rectangle(background_box, padding, TEXT_BACKGROUND_RGBA)
        drawer.text(position, text, "white", font, anchor)
