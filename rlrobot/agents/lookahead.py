"""Samples batches and computes their TD targets one step early, so that either thread can."""

import copy
from collections.abc import Callable, Iterator, Mapping
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn

from rlrobot.agents.adam import Adam
from rlrobot.agents.execution import Executor, Outputs
from rlrobot.agents.module_state import collect_tensors, list_tensors, load_arrays, to_arrays
from rlrobot.agents.replay_buffer import Batch
from rlrobot.core.state import StateDict


class Lookahead(nn.Module):
    """Prefetches the next step's batches while an actor-critic `agent` makes this step's updates.

    The targets come from a snapshot of the agent before this step's updates, and the random
    numbers from `seed` and the step count. So they do not depend on the thread or its timing.
    """

    def __init__(self, agent: Any, sample: Callable[[int], Batch], seed: int) -> None:
        super().__init__()
        self.agent, self.snapshot = agent, copy.deepcopy(agent)
        self._sample, self._seed, self._lock = sample, seed, Lock()
        self.executor = Executor("lookahead", self._sample_with_targets, torch.Generator())
        self.batch = nn.ParameterList(map(torch.zeros_like, self.executor().values()))
        self.batch.requires_grad_(False)
        self._batch_tensors: list[Tensor] = list(self.batch)
        self._sources, self._targets = _list_copied(agent), _list_copied(self.snapshot)
        self._current_batches: list[list[Tensor]] = []
        self._next_batches: list[list[Tensor]] | None = None

    def prefetch(self, step_count: int, batch_count: int) -> None:
        """Prepare `batch_count` batches for the step after `step_count`, unless that is done."""
        with self._lock:
            if self._next_batches is None:
                self.executor.generator.manual_seed(self._seed + step_count)
                self._next_batches = [
                    [column.clone() for column in self.executor().values()]
                    for _ in range(batch_count)
                ]

    def discard_prefetched(self) -> None:
        """Let the next `prefetch` prepare its batches again."""
        self._next_batches = None

    def begin_step(self) -> None:
        """Make the prefetched batches current, and take a snapshot. No update may be running."""
        assert self._next_batches is not None
        self._current_batches, self._next_batches = self._next_batches, None
        self._copy_tensors(self._targets, self._sources)

    def load_batches(self) -> Iterator[None]:
        """Copy each of this step's batches to the input of `update_agent`, and yield after each."""
        for columns in self._current_batches:
            self._copy_tensors(self._batch_tensors, columns)
            yield

    def update_agent(self) -> Outputs:
        """Update the agent on the loaded batch, and return its metrics."""
        return self.agent.update_from_batch(*self.batch)

    def export_snapshot(self) -> StateDict:
        """Return the snapshot's networks, for a checkpoint."""
        copied = {tensor.data_ptr() for tensor in self._targets}
        tree = collect_tensors({"model": self.snapshot})["model"]
        return to_arrays(
            {
                key: value
                for key, value in tree.items()
                if all(tensor.data_ptr() in copied for tensor in list_tensors({key: value}))
            }
        )

    def load_snapshot(self, state: Mapping[str, Any]) -> None:
        """Restore the snapshot. What `state` lacks, as after training on a GPU, is the agent's."""
        self._copy_tensors(self._targets, self._sources)
        tree = collect_tensors({"model": self.snapshot})["model"]
        load_arrays(_select_common(tree, state), state)

    def _sample_with_targets(self) -> Outputs:
        return self.snapshot.sample_with_targets(self._sample)._asdict()

    def _copy_tensors(self, targets: list[Tensor], sources: list[Tensor]) -> None:
        if graph := self.executor.graph:
            graph.copy_tensors(targets, sources)
        else:
            for target, source in zip(targets, sources, strict=True):
                target.copy_(source)


def _list_copied(agent: nn.Module) -> list[Tensor]:
    """Return the agent's parameters and buffers, without those of its optimizers."""
    return [
        tensor.detach()
        for module in agent.modules()
        if not isinstance(module, Adam)
        for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False))
    ]


def _select_common(tree: Mapping[str, Any], state: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _select_common(value, state[key]) if isinstance(value, dict) else value
        for key, value in tree.items()
        if key in state
    }
