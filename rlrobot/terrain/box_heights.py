"""Exact height queries on tiles of level slabs, whose edges need not lie on any grid."""

from collections.abc import Sequence

import numpy as np

from rlrobot.terrain.tiles import Tile, clamp

# A tile and a strip are each searched in an interval of this length, which exceeds any tile's size.
KEY_SPAN_M = 4096.0


class BoxHeights:
    """Cuts each of `tiles` across the lane into strips, and each strip into cells of one height.

    A query is two binary searches, whatever the number of tiles and slabs.
    """

    def __init__(self, tiles: Sequence[Tile]) -> None:
        strip_keys, cell_keys, heights_m = list[float](), [], []
        for tile_index, tile in enumerate(tiles):
            boxes = np.array(
                [(s.back_m, s.front_m, s.right_m, s.left_m, s.back_height_m) for s in tile.slabs]
            )
            starts_m, centers_m = _split_axis(boxes[:, :2])
            for start_m, x in zip(starts_m, centers_m, strict=True):
                strip = boxes[(boxes[:, 0] < x) & (x < boxes[:, 1])]
                rights_m, y = _split_axis(strip[:, 2:4])
                is_covered = (strip[:, 2:3] < y) & (y < strip[:, 3:4])
                heights_m.append(np.where(is_covered, strip[:, 4:], tile.lowest_m).max(axis=0))
                cell_keys.append(len(strip_keys) * KEY_SPAN_M + rights_m)
                strip_keys.append(tile_index * KEY_SPAN_M + start_m)
        self._strip_keys = np.array(strip_keys)
        self._cell_keys, self._heights_m = np.concatenate(cell_keys), np.concatenate(heights_m)

    def get_heights(self, tile: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the heights in m at (`x`, `y`) m, each (rows, count), on `tile`, (rows,)."""
        x, y = (clamp(value, -KEY_SPAN_M / 4, KEY_SPAN_M / 4) for value in (x, y))
        strip = self._strip_keys.searchsorted(tile[:, None] * KEY_SPAN_M + x, "right") - 1
        return self._heights_m[self._cell_keys.searchsorted(strip * KEY_SPAN_M + y, "right") - 1]


def _split_axis(edges_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and the center of each interval. The outer ones extend beyond the tile."""
    edges_m = np.unique(edges_m)
    return np.array([-KEY_SPAN_M / 2, *edges_m[1:-1]]), (edges_m[:-1] + edges_m[1:]) / 2
