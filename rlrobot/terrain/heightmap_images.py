"""Reads heightmaps from PNG and TIFF files, at their full bit depth."""

import logging
import warnings
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import PngImagePlugin

from rlrobot.core.errors import UsageError
from rlrobot.terrain import heightmap_checks as checks

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601
METER_NAMES = "m", "meter", "meters", "metre", "metres"
MAX_UNITLESS_BITS = 16
TOP_LEFT_ORIENTATION = 1


def read_png(path: Path) -> np.ndarray:
    """Return the brightness of each pixel, with shape (rows, columns)."""
    import imagecodecs

    with PngImagePlugin.PngImageFile(path) as header:  # Pillow would truncate 16-bit color
        checks.require_size(path, *header.size)
    pixels = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    return _get_brightness(path, pixels, has_alpha=pixels.shape[2] in (2, 4))


def read_tiff(path: Path) -> tuple[np.ndarray, bool]:
    """Return the grid, of shape (rows, columns), and whether it is unitless and not in meters."""
    import tifffile

    logger = logging.getLogger("tifffile")  # its warnings are about tags that are not used here
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"), tifffile.TiffFile(path) as file:
            pages = [page.aspage() for page in file.pages]
            masks = [page for page in pages if page.is_mask and not page.is_reduced]
            images = [page for page in pages if not (page.is_mask or page.is_reduced)]
            if len(images) != 1:
                raise UsageError(f"{path} holds {len(images)} images. Save the one with heights.")
            checks.require_size(path, images[0].imagelength, images[0].imagewidth)
            for mask in masks:
                checks.require_no_cells(path, mask.asarray() == 0, "a masked no-data pixel")
            return _decode_page(path, images[0])
    finally:
        logger.disabled = was_disabled


def _decode_page(path: Path, page: Any) -> tuple[np.ndarray, bool]:
    tags, photometric = page.tags, page.photometric.name
    pixels = page.asarray()
    pixels = np.moveaxis(pixels, 0, -1) if page.axes == "SYX" else np.atleast_3d(pixels)
    has_alpha = any(int(sample) > 0 for sample in page.extrasamples)
    band_count = pixels.shape[2] - has_alpha
    is_gray = photometric in ("MINISBLACK", "MINISWHITE", "PALETTE") and band_count == 1
    if not (is_gray or (photometric in ("RGB", "YCBCR") and band_count == 3)):
        raise UsageError(
            f"{path} has {band_count} bands, of the type {photometric}. Save the band with heights."
        )
    if (orientation := int(tags.valueof("Orientation", 1))) != TOP_LEFT_ORIENTATION:
        raise UsageError(f"{path} has the Orientation tag {orientation}. Save it unrotated.")
    if (no_data := tags.valueof("GDAL_NODATA")) is not None:
        marker = float(no_data)
        # A float32 marker is often written with too few digits to be exact.
        is_missing = np.isclose(pixels[..., :band_count], marker, 1e-5 * (abs(marker) > 1e30), 0)
        checks.require_no_cells(path, is_missing.all(axis=2), f"the no-data value {marker:g}")

    if photometric == "PALETTE":
        pixels = page.colormap.T[pixels[..., 0].astype(int)]
    grid = _get_brightness(path, pixels, has_alpha and photometric != "PALETTE")
    grid = -grid if photometric == "MINISWHITE" else grid
    if _is_south_up(tags):
        grid = grid[::-1]

    metadata = ElementTree.fromstring(tags.valueof("GDAL_METADATA") or "<none/>")
    roles = {item.get("role"): item.text or "" for item in metadata}
    is_metric = roles.get("unittype", "m").strip().lower() in METER_NAMES
    is_low_bit_depth = page.dtype.kind != "f" and page.bitspersample <= MAX_UNITLESS_BITS
    return grid * float(roles.get("scale", 1)), is_low_bit_depth or not (is_gray and is_metric)


def _is_south_up(tags: Any) -> bool:
    """Return whether a GeoTIFF's y coordinate rises from its first row to its last."""
    if (matrix := tags.valueof("ModelTransformationTag")) is not None:
        return bool(np.ravel(matrix)[5] > 0)
    return bool(tags.valueof("ModelPixelScaleTag", (1, 1))[1] < 0)


def _get_brightness(path: Path, pixels: np.ndarray, has_alpha: bool) -> np.ndarray:
    """Return the luma of `pixels`, of shape (rows, columns, bands): gray or RGB, then any alpha."""
    if has_alpha:
        opaque = 1 if pixels.dtype.kind in "fb" else np.iinfo(pixels.dtype).max
        checks.require_no_cells(path, pixels[..., -1] < opaque, "a transparent pixel")
        pixels = pixels[..., :-1]
    return pixels[..., 0].astype(np.float64) if pixels.shape[2] == 1 else pixels @ LUMA_WEIGHTS
