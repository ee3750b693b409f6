"""A vectorized environment whose copies are stepped in groups, one worker process for each."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rlrobot.core.state import StateDict
from rlrobot.mdp.env_process import EnvProcess

Info = dict[str, Any]
# Imports and the construction of many copies take longer than a step.
STARTUP_TIMEOUT_FACTOR = 5
MIN_STARTUP_TIMEOUT_S = 60.0


class ProcessVectorEnv(VectorEnv):
    """`num_envs` copies in `process_count` groups, each of which `make_group(size)` creates.

    `template` supplies the spaces. A call that takes over `timeout_s` raises `EnvProcessError`.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        make_group: Callable[[int], VectorEnv],
        template: VectorEnv,
        num_envs: int,
        process_count: int,
        timeout_s: float,
    ) -> None:
        self.num_envs, self._timeout_s = num_envs, timeout_s
        self.task = getattr(template, "task", None)
        self.single_observation_space = template.single_observation_space
        self.single_action_space = template.single_action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        bounds = np.linspace(0, num_envs, min(process_count, num_envs) + 1).astype(int).tolist()
        self._groups = [slice(*pair) for pair in pairwise(bounds)]
        self._processes: list[EnvProcess] = []
        # The latest observation and info of each group.
        self._latest: list[Any] = [None] * len(self._groups)
        try:
            for group in self._groups:
                name = f"The process of environments {group.start} to {group.stop - 1}"
                make_envs = partial(make_group, group.stop - group.start)
                self._processes.append(EnvProcess(make_envs, name))
            for process in self._processes:
                process.receive(max(STARTUP_TIMEOUT_FACTOR * timeout_s, MIN_STARTUP_TIMEOUT_S))
        except BaseException:
            self.close()
            raise

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset all, or `options["reset_mask"]`. A group's seed is `seed` plus its first index."""
        mask = (options or {}).get("reset_mask")
        indices = [i for i, group in enumerate(self._groups) if mask is None or mask[group].any()]
        for index in indices:
            group = self._groups[index]
            self._processes[index].send(
                "reset",
                seed=None if seed is None else seed + group.start,
                options=None if mask is None else {"reset_mask": mask[group]},
            )
        for index in indices:
            self._latest[index] = self._processes[index].receive(self._timeout_s)
        observations, infos = zip(*self._latest, strict=True)
        return _concatenate(observations), self._merge_infos(infos)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Step every group at once."""
        results = self._call("step", [_select(actions, group) for group in self._groups])
        self._latest = [(result[0], result[-1]) for result in results]
        *columns, infos = zip(*results, strict=True)
        observation, reward, terminated, truncated = map(_concatenate, columns)
        return observation, reward, terminated, truncated, self._merge_infos(infos)

    def get_log_metrics(self) -> dict[str, float]:
        """Return the mean over the groups of each log metric of a `Task`."""
        metrics = self._call("get_log_metrics")
        return {name: float(np.mean([item[name] for item in metrics])) for name in metrics[0]}

    def state_dict(self) -> StateDict:
        """Return the state of each group of a `Task`."""
        return {"groups": self._call("state_dict")}

    def load_state_dict(self, state: StateDict) -> None:
        """Restore the result of `state_dict`."""
        self._call("load_state_dict", state["groups"])

    def close_extras(self, **kwargs: Any) -> None:
        """End every process."""
        for process in self._processes:
            process.request_exit()
        for process in self._processes:
            process.close()

    def _call(self, method: str, *columns: Sequence[Any]) -> list[Any]:
        """Call `method` in every process. Each of `columns` has one argument for each process."""
        for process, *arguments in zip(self._processes, *columns, strict=True):
            process.send(method, *arguments)
        return [process.receive(self._timeout_s) for process in self._processes]

    def _merge_infos(self, infos: Sequence[Info]) -> Info:
        merged: Info = {}
        for group, info in zip(self._groups, infos, strict=True):
            for key, values in info.items():
                if key not in merged:
                    merged[key] = np.zeros((self.num_envs, *values.shape[1:]), values.dtype)
                merged[key][group] = values
        return merged


def _select(batch: Any, rows: slice) -> Any:
    if isinstance(batch, Mapping):
        return {key: _select(value, rows) for key, value in batch.items()}
    return tuple(_select(item, rows) for item in batch) if isinstance(batch, tuple) else batch[rows]


def _concatenate(batches: Sequence[Any]) -> Any:
    if isinstance(batches[0], Mapping):
        return {key: _concatenate([batch[key] for batch in batches]) for key in batches[0]}
    if isinstance(batches[0], tuple):
        return tuple(map(_concatenate, zip(*batches, strict=True)))
    return np.concatenate(batches)
