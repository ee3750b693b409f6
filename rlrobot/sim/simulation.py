"""Many copies of one MuJoCo model, stepped together."""

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS, Batch, SimulationError
from numpy.typing import NDArray

from rlrobot.core.state import StateDict


class Simulation:
    """A `Batch` that advances one control period at a time and reports divergence.

    `qpos` (num_envs, nq) and `qvel` (num_envs, nv) are live views of the state. `batch` gives
    every other field.
    """

    def __init__(self, model: mujoco.MjModel, num_envs: int, substeps: int, threads: int) -> None:
        self.model = model
        self.num_envs = num_envs
        self.substeps = substeps
        self.period_s = substeps * model.opt.timestep
        can_sleep = bool(model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP.value)
        self.batch = Batch(model, num_envs, min(threads, num_envs), persistent=can_sleep)
        self.qpos: np.ndarray = self.batch.bind("qpos")
        self.qvel: np.ndarray = self.batch.bind("qvel")
        # Every physics step is recorded, so that a contact between two control steps counts.
        self.readings = np.zeros((num_envs, substeps, model.nsensordata))
        self._is_model_edited = False

    def sensors(self, prefix: str) -> NDArray[np.float64]:
        """Return the readings of the adjacent sensors whose names start with `prefix`.

        The result is a live view of shape (num_envs, substeps, sensor count, sensor size).
        """
        sensors = [self.model.sensor(index) for index in range(self.model.nsensor)]
        matches = [sensor for sensor in sensors if sensor.name.startswith(prefix)]
        start, size = (matches[0].adr[0], matches[0].dim[0]) if matches else (0, 1)
        readings = self.readings[:, :, start : start + size * len(matches)]
        return readings.reshape(self.num_envs, self.substeps, len(matches), size)

    def edit_model(self, field: str) -> np.ndarray:
        """Return each environment's writable copy of an `MjModel` field, (num_envs, ...).

        The next `update_constants` recomputes what MuJoCo derives from it.
        """
        self._is_model_edited = True
        return self.batch.expand(field)

    def update_constants(self, env_ids: np.ndarray) -> None:
        """Run `mj_setConst` in `env_ids`, if `edit_model` was called since the last time."""
        if self._is_model_edited:
            self.batch.set_const(env_ids)
            self._is_model_edited = False

    def reset(self, env_ids: np.ndarray) -> None:
        """Put the environments `env_ids` in the model's default state."""
        self.batch.reset(env_ids, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        self.readings[env_ids] = 0

    def step(self, control: np.ndarray, env_ids: np.ndarray) -> np.ndarray:
        """Advance `env_ids` by one control period, and return a (num_envs,) mask of divergence.

        `control` is (num_envs, nu), or (num_envs, substeps, nu) to vary it within the period.
        """
        control = control if control.ndim == 3 else control[:, None]
        is_all = len(env_ids) == self.num_envs
        readings = self.readings if is_all else np.zeros((len(env_ids), *self.readings.shape[1:]))
        failed_ids = None
        try:
            self.batch.rollout(
                self.substeps,
                control if is_all else control[env_ids],
                record=["sensordata"],
                ids=None if is_all else env_ids,
                out={"sensordata": readings},
            )
        except SimulationError as error:
            failed_ids = error.ids
        if not is_all:
            self.readings[env_ids] = readings
        # MuJoCo checks a state only when it steps from it, so the last one is checked here.
        diverged = ~(np.einsum("wi,wi->w", self.qvel, self.qvel) < mujoco.mjMAXVAL**2)
        # Any warning stops a rollout early, and most also reset the environment silently.
        if np.count_nonzero(warning_counts := self.batch.warning[..., 1]):
            diverged |= warning_counts.any(axis=1)
        if failed_ids is not None:
            diverged[failed_ids] = True
        if np.count_nonzero(diverged):
            self.reset(np.flatnonzero(diverged))
        return diverged

    def state_dict(self) -> StateDict:
        """Return a copy of the integration state, sensor readings and edited model fields."""
        fields = {field: self.batch.expanded(field) for field in MODEL_FIELDS}
        return {
            "physics": self.batch.state.copy(),  # the solver's warm start included
            "sensor_readings": self.readings.copy(),
            "model": {name: values.copy() for name, values in fields.items() if values is not None},
        }

    def load_state_dict(self, state: StateDict) -> None:
        """Restore the result of `state_dict`."""
        self.batch.state[:] = state["physics"]
        self.readings[:] = state["sensor_readings"]
        for field, values in state["model"].items():
            self.batch.expand(field)[...] = values
