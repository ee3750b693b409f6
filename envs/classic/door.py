"""Bring a door to a commanded angle with a torque at its hinge, and hold it there."""

import mujoco
import numpy as np

from rlrobot.mdp.commands import Bounds, sample_uniform
from rlrobot.mdp.state_slice import StateAxis, StateSlice
from rlrobot.mdp.terms import CommandTerm, EventTerm, Positive
from rlrobot.rendering.views import View

from ..common import effort, load_scene
from . import hyperparameters
from .mechanism import Factor, Mechanism, MechanismSettings, randomize_physics

ANGLE_RANGE_DEG = 0.0, 110.0
SUCCESS_DEG = 2.0
PRECISE_DEG = 0.5
SLICE_TARGET_DEG = 55.0


class DoorSettings(MechanismSettings):
    """The door's physics, as factors on the nominal values."""

    mass: Factor = (0.6, 1.4)
    """A factor on the door's mass, sampled for each episode. The policy does not observe it."""
    spring: Factor = (1.0, 1.0)
    """A factor on the closer's stiffness."""
    length: Factor = (1.0, 1.0)
    """A factor on the width from hinge to edge, at the same mass."""


def get_angle(task: "Door") -> np.ndarray:
    """Return the door's angle, (num_envs,), in degrees."""
    return np.degrees(task.worlds.qpos[:, 0])


def get_error(task: "Door") -> np.ndarray:
    """Return the angle minus the target, (num_envs,), in degrees."""
    return get_angle(task) - task.target_deg


def get_speed(task: "Door") -> np.ndarray:
    """Return the angular velocity, (num_envs,), in degrees/s."""
    return np.degrees(task.worlds.qvel[:, 0])


def get_fine_error(task: "Door", scale_deg: Positive = 3.0) -> np.ndarray:
    """Return tanh(error / `scale_deg`), (num_envs,), which resolves small errors."""
    return np.tanh(get_error(task) / scale_deg)


def get_fine_speed(task: "Door", scale_deg_s: Positive = 10.0) -> np.ndarray:
    """Return tanh(speed / `scale_deg_s`), (num_envs,), which resolves low speeds."""
    return np.tanh(get_speed(task) / scale_deg_s)


def approach(task: "Door", scale_deg: Positive = 20.0) -> np.ndarray:
    """Return 1 / (1 + |error| / `scale_deg`), (num_envs,)."""
    return 1 / (1 + np.abs(get_error(task)) / scale_deg)


def precision(task: "Door", scale_deg: Positive = 1.0) -> np.ndarray:
    """Return `approach`, (num_envs,), with a smaller `scale_deg`."""
    return approach(task, scale_deg)


def sample_angle(task: "Door", env_ids: np.ndarray, bounds: Bounds = ANGLE_RANGE_DEG) -> None:
    """Start the doors of `env_ids` at an angle that is uniform within `bounds`, in degrees."""
    task.worlds.qpos[env_ids, 0] = np.radians(sample_uniform(task, env_ids, bounds))


def set_door_state(task: "Door", error_deg: np.ndarray, speed_deg_s: np.ndarray) -> None:
    """Give the doors these (num_envs,) errors and speeds, at a target of `SLICE_TARGET_DEG`."""
    task.target_deg[:] = SLICE_TARGET_DEG
    task.worlds.qpos[:, 0] = np.radians(SLICE_TARGET_DEG + error_deg)
    task.worlds.qvel[:, 0] = np.radians(speed_deg_s)


class Door(Mechanism):
    """Hold a sprung door of unknown mass at a commanded angle."""

    observations = {
        "error_deg": get_error,
        "speed_deg_s": get_speed,
        "angle_deg": get_angle,
        "fine_error": get_fine_error,
        "fine_speed": get_fine_speed,
    }
    rewards = {approach: 1.0, precision: 1.0, effort: -0.02}
    commands = {"target_deg": CommandTerm(sample_uniform, bounds=ANGLE_RANGE_DEG)}
    events = {
        "initial_state": EventTerm(sample_angle, required=True),
        "physics": EventTerm(randomize_physics, required=True),
    }

    Settings = DoorSettings
    settings: DoorSettings
    training = hyperparameters.DOOR
    stretched_geom = "leaf", 0, 0
    control_period_s = 0.04
    episode_s = 5.0
    view = View(center_m=(0.4, -0.3, 1.0), distance_m=4.2, azimuth_deg=125, elevation_deg=-20)
    state_slices = (
        StateSlice(
            StateAxis("Angle minus target (deg)", -50, 50),
            StateAxis("Angular velocity (deg/s)", -120, 120),
            set_door_state,
            held=f"target angle {SLICE_TARGET_DEG:g} deg",
            action_label="Torque / limit",
        ),
    )
    unsaved_attributes = ("target_deg",)

    def build(self) -> mujoco.MjSpec:
        return load_scene("door.xml")

    def prepare(self) -> None:
        super().prepare()
        self.target_deg = self.command_values["target_deg"]

    @property
    def angle_deg(self) -> np.ndarray:
        """The door's angle, (num_envs,)."""
        return get_angle(self)

    @property
    def error_deg(self) -> np.ndarray:
        """The angle minus the target, (num_envs,)."""
        return get_error(self)

    def outcome(self) -> dict[str, np.ndarray]:
        error_deg = np.abs(self.error_deg)
        return {
            "success": error_deg <= SUCCESS_DEG,
            "within_half_degree": error_deg <= PRECISE_DEG,
            "error_deg": error_deg,
        }

    def dress(self, model: mujoco.MjModel, data: mujoco.MjData, env_id: int) -> None:
        super().dress(model, data, env_id)
        half_angle = -np.radians(self.target_deg[env_id]) / 2
        data.mocap_quat[0] = np.cos(half_angle), 0, 0, np.sin(half_angle)

    def caption(self, env_id: int) -> str:
        return f"target {self.target_deg[env_id]:.1f} deg   actual {self.angle_deg[env_id]:.1f} deg"
