"""Finds a font that has a glyph for every character of an overlay."""

import unicodedata
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont


def select_font(text: str, size_px: int) -> tuple[ImageFont.FreeTypeFont, str]:
    """Return a font of `size_px` for `text`, and `text` with missing glyphs as \\uXXXX."""
    path = _get_default_font_path()
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
        path, missing = _find_best_font(frozenset(text))
        text = "".join(
            ascii(character)[1:-1] if character in missing else character for character in text
        )
    return _load_font(path, size_px), text


@cache
def _get_default_font_path() -> str:
    """Return the path of Matplotlib's DejaVu Sans, without the slow import of Matplotlib."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return str(Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf")


@lru_cache(maxsize=256)
def _find_best_font(characters: frozenset[str]) -> tuple[str, frozenset[str]]:
    """Return the path of the font that covers the most `characters`, and the missing ones."""
    from matplotlib import font_manager

    best_path = _get_default_font_path()
    missing = characters - _list_characters(best_path)
    for path in sorted(font_manager.findSystemFonts()) if missing else ():
        if len(candidate_missing := characters - _list_characters(path)) < len(missing):
            best_path, missing = path, candidate_missing
    return best_path, missing


@cache
def _list_characters(path: str) -> frozenset[str]:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return frozenset()
    return frozenset(map(chr, font.get_charmap())) if font.scalable else frozenset()


@lru_cache(maxsize=16)
def _load_font(path: str, size_px: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size_px)
