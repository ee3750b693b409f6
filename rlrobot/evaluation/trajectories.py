"""Records every step of a batch of episodes, for analysis."""

from pathlib import Path

import numpy as np

from rlrobot.core.storage import atomic_write, to_file_stem
from rlrobot.evaluation.episode_runner import EpisodeRunner
from rlrobot.terrain.conditions import Condition


class TrajectoryRecorder:
    """Collects the steps of `episodes` while `runner` runs them."""

    def __init__(self, runner: EpisodeRunner, episodes: range) -> None:
        self._runner, self._episodes = runner, episodes
        self._steps: list[dict[str, np.ndarray]] = []

    def add_step(self) -> None:
        """Append the runner's current step."""
        arrays = self._runner.get_trajectory_step()
        self._steps.append({name: np.array(array, np.float32) for name, array in arrays.items()})

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return each quantity with shape (episodes, steps + 1, ...), padded with NaN.

        Index 0 of the second axis is the state after the reset.
        """
        lengths = np.array(
            [self._runner.episode_metrics[index]["steps"] for index in self._episodes], int
        )
        is_past_end = np.arange(len(self._steps)) > lengths[:, None]
        arrays = {}
        for name in self._steps[0]:
            arrays[name] = np.stack([step[name] for step in self._steps], axis=1)
            arrays[name][is_past_end] = np.nan
        return arrays | {
            "episode": np.array(self._episodes),
            "steps": lengths,
            "time_s": np.arange(len(self._steps)) / self._runner.steps_per_s,
            **{key: np.array(names) for key, names in self._runner.get_column_names().items()},
        }

    def save(self, directory: Path, condition: Condition) -> None:
        """Write the arrays to an .npz file in `directory`, named after `condition`."""
        stem = to_file_stem(str(condition) or "trained")
        path = directory / f"trajectories_{stem}_from{self._episodes.start}.npz"
        with atomic_write(path) as temp_path:
            np.savez(temp_path, allow_pickle=False, **self.to_arrays())
