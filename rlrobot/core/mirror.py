"""Signed permutations, which exchange left and right in observations and actions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class AsymmetryError(Exception):
    """A robot or a task has no left-right symmetry. The message is the cause."""


class Mirror(NamedTuple):
    """Column i of the result is `signs[i]` times column `indices[i]`. Both are (size,)."""

    indices: np.ndarray
    signs: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return the mirror image of `values`, (..., size)."""
        return values[..., self.indices] * self.signs

    @property
    def is_identity(self) -> bool:
        """Whether it changes nothing."""
        return bool((self.indices == np.arange(len(self.indices))).all() and (self.signs > 0).all())

    @property
    def is_involution(self) -> bool:
        """Whether applying it twice changes nothing, as a reflection must."""
        return Mirror(self.indices[self.indices], self.apply(self.signs)).is_identity


class Symmetry(NamedTuple):
    """The mirrors of a critic observation and of an action, under which a task is invariant."""

    observation: Mirror
    action: Mirror


def concatenate_mirrors(mirrors: Sequence[Mirror]) -> Mirror:
    """Return the mirror of the columns of `mirrors`, side by side."""
    offsets = np.cumsum([0, *(len(mirror.indices) for mirror in mirrors[:-1])])
    indices = [mirror.indices + offset for mirror, offset in zip(mirrors, offsets, strict=True)]
    return Mirror(np.concatenate(indices), np.concatenate([mirror.signs for mirror in mirrors]))


def fit_mirror(values: np.ndarray, mirrored: np.ndarray) -> Mirror:
    """Return the mirror that best maps `values` to `mirrored`, each (rows, size).

    A column stays at its own index, and keeps its sign, unless another choice fits better.
    """
    size = values.shape[1]
    indices, signs = np.arange(size), np.ones(size)
    candidates = np.hstack([values, -values])
    for index, column in enumerate(mirrored.T):
        errors = np.abs(candidates - column[:, None]).sum(axis=0)
        best = min((index, index + size, int(errors.argmin())), key=errors.__getitem__)
        indices[index], signs[index] = best % size, -1 if best >= size else 1
    return Mirror(indices, signs)
