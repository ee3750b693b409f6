"""Observation terms side by side in one array, with their noise and history."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from rlrobot.mdp.term_config import format_input, parse_input
from rlrobot.mdp.terms import ObservationTerm, require_rows, require_shape

Columns = slice | np.ndarray


class ObservationGroup:
    """The inputs of the actor or of the critic.

    `inputs` are NAME or NAME[-k]. `noise_scale` is a factor on each term's noise, and None turns
    noise and bias off. A group with noise or history, or `is_buffered`, is computed by `update`
    and kept in `buffer`. Any other is computed when it is read.
    """

    def __init__(
        self,
        task: Any,
        terms: Mapping[str, ObservationTerm],
        inputs: Sequence[str],
        noise_scale: float | None = None,
        is_buffered: bool = False,
    ) -> None:
        self._task, self._noise_scale = task, noise_scale
        # The name and the age in control steps of each input.
        self.inputs = [parse_input(text) for text in inputs]
        self.terms = {name: terms[name] for name, _ in self.inputs}
        self._noisy_terms = {
            name: term
            for name, term in self.terms.items()
            if noise_scale is not None and (term.options["noise"] or term.bias)
        }
        self._has_history = any(age for _, age in self.inputs)
        self.is_buffered = is_buffered or self._has_history or bool(self._noisy_terms)
        # The name and size of each input. Sizes are known once every term has been called.
        self.layout: list[tuple[str, int]] = []

    def update(self, env_ids: np.ndarray, is_reset: bool) -> None:
        """Record a step in `env_ids`. At a reset, the first value fills the whole history."""
        if not self.layout:
            self._allocate()
        if not self.is_buffered:
            return
        is_all = len(env_ids) == len(self.buffer)
        selection = slice(None) if is_all else env_ids
        values, rows = self._compute_terms()[selection], self.buffer[selection]
        if len(self._noise):
            uniform = self._task.random.random((len(env_ids), len(self._noise)), np.float32)
            values[:, self._noise_columns] += self._noise * (2 * uniform - 1)
        for source, bias, shape, column in self._biases:
            if getattr(offset := bias(self._task), "shape", None) != shape:
                offset = require_shape(offset, shape, source)
            values[:, column] += offset[selection]
        if self._has_history and not is_reset:
            rows[:, self._past_columns] = rows[:, self._newer_columns]
        rows[:, self._current_columns] = values
        if self._has_history and is_reset:
            rows[:, self._past_columns] = rows[:, self._newest_columns]
        if not is_all:
            self.buffer[env_ids] = rows

    def get_values(self) -> np.ndarray:
        """Return the inputs as a new (num_envs, size) array."""
        if not self.layout:
            self._allocate()
        return self.buffer[:, : self._size].copy() if self.is_buffered else self._compute_terms()

    def _compute_terms(self) -> np.ndarray:
        task = self._task
        values = np.empty(self._values_shape)
        for source, function, shape, column in self._functions:
            if getattr(value := function(task), "shape", None) != shape:
                value = require_shape(value, shape, source)
            values[:, column] = value
        return values

    def _allocate(self) -> None:
        num_envs = self._task.num_envs
        self._functions, self._biases = [], []
        sizes: dict[str, int] = {}
        noise: list[float] = []
        for name, term in self.terms.items():
            source, function = f"The observation term {name!r}", term.bind()
            shape = require_rows(function(self._task), num_envs, source, allow_vector=True).shape
            start, sizes[name] = len(noise), shape[1] if shape[1:] else 1
            column = slice(start, start + shape[1]) if shape[1:] else start
            self._functions.append((source, function, shape, column))
            is_noisy = name in self._noisy_terms
            noise += [term.options["noise"] * is_noisy] * sizes[name]
            if is_noisy and term.bias:
                self._biases.append((f"The bias of the term {name!r}", term.bias, shape, column))
        self._values_shape = num_envs, len(noise)
        self._noise_columns = _to_columns(np.flatnonzero(noise).tolist())
        self._noise = np.array(noise)[self._noise_columns] * (self._noise_scale or 0)
        self._size = sum(sizes[name] for name, _ in self.inputs)
        self._allocate_buffer(sizes)
        self.layout = [(format_input(name, age), sizes[name]) for name, age in self.inputs]

    def _allocate_buffer(self, sizes: Mapping[str, int]) -> None:
        """The inputs come first, then the more recent values that only feed their history."""
        feeding = [(name, newer) for name, age in self.inputs for newer in range(age)]
        slots = list(dict.fromkeys([*self.inputs, *feeding]))
        offsets = list(accumulate((sizes[name] for name, _ in slots), initial=0))
        ranges = {slot: range(*offsets[index : index + 2]) for index, slot in enumerate(slots)}

        def get_columns(selected: Sequence[tuple[str, int]]) -> Columns:
            return _to_columns([column for slot in selected for column in ranges[slot]])

        past = [(name, age) for name, age in slots if age]
        self._current_columns = get_columns([(name, 0) for name in self.terms])
        self._past_columns = get_columns(past)
        self._newer_columns = get_columns([(name, age - 1) for name, age in past])
        self._newest_columns = get_columns([(name, 0) for name, _ in past])
        self.buffer = np.zeros((self._task.num_envs, offsets[-1] * self.is_buffered), np.float32)


def _to_columns(indices: list[int]) -> Columns:
    """Consecutive indices become a slice, which is faster."""
    start = indices[0] if indices else 0
    is_consecutive = indices == list(range(start, start + len(indices)))
    return slice(start, start + len(indices)) if is_consecutive else np.array(indices)
