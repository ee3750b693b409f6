"""A terrain curriculum, in which each environment has its own level on every terrain."""

from collections.abc import Sequence

import numpy as np

from rlrobot.core.state import StateDict
from rlrobot.terrain.conditions import DifficultySweep

CURRICULUM = "curriculum"
# An environment settles where half of its episodes succeed, in spite of exploration and pushes.
LEVELS_UP, LEVELS_DOWN = 2, 2
# One environment in this many stays on flat ground. With only a fraction of the episodes, a robot
# that falls early there would get too few steps ever to learn it.
FLAT_ENV_INTERVAL = 5


class Curriculum:
    """Conditions are numbered through all of `sweeps`, in order. The first sweep is flat ground."""

    def __init__(self, sweeps: Sequence[DifficultySweep], num_envs: int) -> None:
        self._sweeps = sweeps
        self._lengths = np.array([len(sweep.conditions) for sweep in sweeps])
        self._offsets = np.cumsum(self._lengths) - self._lengths
        # Each environment's level on every sweep, and the sweep of its current episode.
        self.level_index = np.zeros((num_envs, len(sweeps)), np.int64)
        self.sweep_index = np.zeros(num_envs, np.int64)

    def sample_conditions(self, env_ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the index of the condition of each next episode, (len(env_ids),)."""
        has_flat_envs = len(self.sweep_index) >= FLAT_ENV_INTERVAL and len(self._lengths) > 1
        sweep = rng.integers(int(has_flat_envs), len(self._lengths), len(env_ids))
        sweep[(env_ids + 1) % FLAT_ENV_INTERVAL == 0] = 0
        self.sweep_index[env_ids] = sweep
        # After the top level comes a random one, so that no level is forgotten.
        is_past = self.level_index[env_ids, sweep] >= self._lengths[sweep]
        restarts = rng.integers(self._lengths[sweep[is_past]])
        self.level_index[env_ids[is_past], sweep[is_past]] = restarts
        return self._offsets[sweep] + self.level_index[env_ids, sweep]

    def update_levels(self, env_ids: np.ndarray, success: np.ndarray) -> None:
        """Promote or demote `env_ids`, whose episodes have ended, by `success`, (len(env_ids),)."""
        index = env_ids, self.sweep_index[env_ids]
        change = np.where(success, LEVELS_UP, -LEVELS_DOWN)
        self.level_index[index] = np.maximum(self.level_index[index] + change, 0)

    def get_mean_levels(self) -> dict[str, float]:
        """Return the mean level of the environments on each named sweep, in the sweep's unit."""
        columns = np.minimum(self.level_index, self._lengths - 1).T
        return {
            sweep.name: float(np.mean([sweep.conditions[index].level or 0 for index in indices]))
            for sweep, indices in zip(self._sweeps, columns, strict=True)
            if sweep.name
        }

    def get_state_arrays(self) -> StateDict:
        """Return the live arrays that a checkpoint holds, by key."""
        return {"level_index": self.level_index, "sweep_index": self.sweep_index}
