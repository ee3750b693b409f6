"""A robot's physical quantities, read from a simulation: its joints, its base and its feet."""

from collections.abc import Sequence
from typing import Protocol

import mujoco
import numpy as np
from numpy.typing import NDArray

from rlrobot.core.state import StateDict
from rlrobot.robots.floating_base import Root
from rlrobot.sim.simulation import Simulation

_SENSORS, _OBJECTS = mujoco.mjtSensor, mujoco.mjtObj
_FOUND = 1 << mujoco.mjtConDataField.mjCONDATA_FOUND.value
_RELATIVE_VELOCITY = 1 << mujoco.mjtConDataField.mjCONDATA_LINVEL.value
_DEEPEST_CONTACT = 1  # the contact sensor's reduce="mindist"
_TOUCH = _FOUND, 0, 1
_SLIP = _FOUND | _RELATIVE_VELOCITY, _DEEPEST_CONTACT, 1

# Distances along one horizontal axis of a height scan, in standing heights.
ScanAxis = tuple[float, ...]


class Terrain(Protocol):
    """The ground under each environment's robot."""

    @property
    def level_height_m(self) -> float | None:
        """The height of the ground if it is the same everywhere, or else None."""

    def get_origins(self) -> np.ndarray:
        """Return the world position in m, (num_envs, 3), of each robot's frame of reference."""

    def get_heights(self, points_m: np.ndarray) -> np.ndarray:
        """Return the height in m, (num_envs, count), under (num_envs, count, 2 or 3) points."""


class Floor:
    """Level ground at z = 0."""

    level_height_m = 0.0

    def get_origins(self) -> np.ndarray:
        """Return the world's origin, (1, 3), for every environment."""
        return np.zeros((1, 3))

    def get_heights(self, points_m: np.ndarray) -> np.ndarray:
        """Return zeros, (num_envs, count), for (num_envs, count, 2 or 3) points."""
        return np.zeros(points_m.shape[:-1])


def add_joint_sensors(spec: mujoco.MjSpec) -> None:
    """Add the sensors that `RobotState` reads to `spec`, whose actuators must have names."""
    names = [actuator.name for actuator in spec.actuators]
    _add_sensors(spec, "torque", _SENSORS.mjSENS_ACTUATORFRC, _OBJECTS.mjOBJ_ACTUATOR, names)


def add_base_sensors(spec: mujoco.MjSpec, base: str) -> None:
    """Add the sensors that `FloatingBaseState` reads, for the body named `base`."""
    _add_sensors(spec, "trunk", _SENSORS.mjSENS_CONTACT, _OBJECTS.mjOBJ_BODY, [base], _TOUCH)
    _add_sensors(spec, "travel", _SENSORS.mjSENS_SUBTREELINVEL, _OBJECTS.mjOBJ_BODY, [base])
    add_joint_sensors(spec)


def add_leg_sensors(spec: mujoco.MjSpec, base: str, feet: Sequence[str]) -> None:
    """Add the sensors that `LeggedState` reads, before any terrain is added to `spec`.

    `feet` are geoms. Any other colliding geom outside the body `base` counts as a shank.
    """
    shanks = [
        geom.name
        for geom in spec.geoms
        if (geom.contype or geom.conaffinity) and geom.name not in feet and geom.parent.name != base
    ]
    geom = _OBJECTS.mjOBJ_GEOM
    _add_sensors(spec, "foot_position", _SENSORS.mjSENS_FRAMEPOS, geom, feet)
    _add_sensors(spec, "foot_velocity", _SENSORS.mjSENS_FRAMELINVEL, geom, feet)
    _add_sensors(spec, "foot_contact", _SENSORS.mjSENS_CONTACT, geom, feet, _SLIP)
    _add_sensors(spec, "shank_contact", _SENSORS.mjSENS_CONTACT, geom, shanks, _TOUCH)
    add_base_sensors(spec, base)


class RobotState:
    """The joints of any robot, as (num_envs, joints) arrays that `update` replaces.

    There is one actuator for each joint. The joints follow `root`, if there is one, at the start of
    `qpos`. `pose_rad`, (joints,), is their default pose.
    """

    def __init__(
        self, simulation: Simulation, pose_rad: np.ndarray, root: Root | None = None
    ) -> None:
        self._simulation, self.pose_rad = simulation, pose_rad
        self.torque_limit_nm = simulation.model.actuator_forcerange[:, 1].copy()
        qpos_start, qvel_start = (root.qpos_size, root.qvel_size) if root else (0, 0)
        self._joint_qpos = simulation.qpos[:, qpos_start : qpos_start + len(pose_rad)]
        self._joint_qvel = simulation.qvel[:, qvel_start : qvel_start + len(pose_rad)]
        self._torque = simulation.sensors("torque/")[..., 0]
        self.update(np.ones(simulation.num_envs, bool))

    def update(self, is_reset: np.ndarray) -> None:
        """Read the simulation. `is_reset`, (num_envs,), marks those that have not stepped yet."""
        self.joint_offset_rad = self._joint_qpos - self.pose_rad
        self.joint_speed_rad_s = self._joint_qvel.copy()
        self.torque_nm = np.einsum("wsj->wj", self._torque) / self._simulation.substeps

    def add_joint_speed(self, env_ids: np.ndarray, speed_rad_s: np.ndarray) -> None:
        """Add `speed_rad_s`, (len(env_ids), joints), to the simulated joints."""
        self._joint_qvel[env_ids] += speed_rad_s

    def get_state_arrays(self) -> StateDict:
        """Return the live arrays that a checkpoint holds, by key."""
        return {
            "joint_offset_rad": self.joint_offset_rad,
            "joint_speed_rad_s": self.joint_speed_rad_s,
            "torque_nm": self.torque_nm,
        }


class FloatingBaseState(RobotState):
    """Adds the base, whose default height above `terrain` is `standing_height_m`.

    Velocities and gravity are in the base's frame. Heights are above the local ground.
    """

    def __init__(
        self,
        simulation: Simulation,
        pose_rad: np.ndarray,
        root: Root,
        standing_height_m: float,
        terrain: Terrain | None = None,
    ) -> None:
        self.root, self.standing_height_m = root, standing_height_m
        self._terrain = terrain or Floor()
        self._trunk_contact = simulation.sensors("trunk/")[..., 0, 0]
        self._com_velocity = simulation.sensors("travel/")[:, -1, 0]
        self._scan_points: dict[tuple[ScanAxis, ScanAxis], np.ndarray] = {}
        super().__init__(simulation, pose_rad, root)

    def update(self, is_reset: np.ndarray) -> None:
        """Read the simulation. `is_reset`, (num_envs,), marks those that have not stepped yet."""
        super().update(is_reset)
        position_m, quaternion = self.root.get_pose(self._simulation.qpos)
        velocity_m_s, self.spin_rad_s = self.root.get_twist(self._simulation.qvel)
        rotation = _to_rotation_matrices(quaternion)
        self.position_m = position_m - self._terrain.get_origins()
        self.yaw_rad = np.arctan2(rotation[:, 1, 0], rotation[:, 0, 0])
        self.gravity = -rotation[:, 2]
        self.velocity_m_s = np.einsum("wi,wij->wj", velocity_m_s, rotation)
        # The whole robot's center of mass, horizontally and in the heading's frame. A swinging limb
        # jerks the base, so the base's own velocity is a poor measure of progress.
        cos, sin, (x, y, _) = np.cos(self.yaw_rad), np.sin(self.yaw_rad), self._com_velocity.T
        self.travel_m_s = np.column_stack([cos * x + sin * y, cos * y - sin * x])
        self.trunk_touching = self._trunk_contact.any(axis=1)
        self._scans: dict[tuple[ScanAxis, ScanAxis], np.ndarray] = {}
        self._update_heights(position_m, is_reset)

    def get_scan_points(self, ahead: ScanAxis, aside: ScanAxis) -> np.ndarray:
        """Return a grid's points in m, (count,), as complex numbers: forward + 1j * left.

        `ahead` and `aside` are in standing heights. For a planar robot, `aside` is 0.
        """
        if (points_m := self._scan_points.get((ahead, aside))) is None:
            grid = np.add.outer(ahead, 1j * np.array((0.0,) if self.root.planar else aside))
            points_m = self._scan_points[ahead, aside] = self.standing_height_m * grid.ravel()
        return points_m

    def scan_ground(self, ahead: ScanAxis, aside: ScanAxis) -> np.ndarray:
        """Return the ground's height in m at `get_scan_points`, (num_envs, count).

        It is 0 at the standing height below the base. The grid turns with the heading.
        """
        if (heights_m := self._scans.get((ahead, aside))) is not None:
            return heights_m
        points_m = self.get_scan_points(ahead, aside)
        position_m, _ = self.root.get_pose(self._simulation.qpos)
        if (level_m := self._terrain.level_height_m) is not None:
            heights_m = np.full((1, len(points_m)), level_m)
        else:
            heading = np.cos(self.yaw_rad) + 1j * np.sin(self.yaw_rad)
            offsets_m = (heading[:, None] * points_m)[..., None].view(np.float64)
            heights_m = self._terrain.get_heights(position_m[:, None, :2] + offsets_m)
        self._scans[ahead, aside] = heights_m - (position_m[:, 2:] - self.standing_height_m)
        return self._scans[ahead, aside]

    def set_pose(
        self, env_id: int, position_m: np.ndarray, yaw_rad: float, joint_rad: np.ndarray
    ) -> None:
        """Put the base upright at the world's `position_m`, (3,), with `joint_rad`, (joints,)."""
        root_qpos = self.root.make_qpos(position_m, yaw_rad)
        self._simulation.qpos[env_id, : len(root_qpos)] = root_qpos
        self._joint_qpos[env_id] = joint_rad

    def add_base_velocity(
        self, env_ids: np.ndarray, horizontal_m_s: np.ndarray, spin_rad_s: np.ndarray
    ) -> None:
        """Add `horizontal_m_s`, (len(env_ids), 2), and `spin_rad_s`, (len(env_ids), 3)."""
        qvel = self.root.make_qvel(horizontal_m_s, spin_rad_s)
        self._simulation.qvel[env_ids, : self.root.qvel_size] += qvel

    def get_state_arrays(self) -> StateDict:
        """Return the live arrays that a checkpoint holds, by key."""
        self._scans.clear()  # the caller may overwrite what they were computed from
        return super().get_state_arrays() | {
            "position_m": self.position_m,
            "yaw_rad": self.yaw_rad,
            "gravity": self.gravity,
            "velocity_m_s": self.velocity_m_s,
            "spin_rad_s": self.spin_rad_s,
            "travel_m_s": self.travel_m_s,
            "height_m": self.height_m,
            "trunk_touching": self.trunk_touching,
        }

    def _update_heights(self, position_m: np.ndarray, is_reset: np.ndarray) -> None:
        self.height_m = self._get_clearances(position_m[:, None])[:, 0]

    def _get_clearances(self, points_m: np.ndarray) -> np.ndarray:
        level_m = self._terrain.level_height_m
        return points_m[..., 2] - (
            self._terrain.get_heights(points_m) if level_m is None else level_m
        )


class LeggedState(FloatingBaseState):
    """Adds the feet, as (num_envs, feet) arrays, and the contacts of the shanks.

    `foot_rest_m`, (feet,), is the height of each foot's center when it is on the ground.
    """

    def __init__(
        self,
        simulation: Simulation,
        pose_rad: np.ndarray,
        root: Root,
        standing_height_m: float,
        foot_rest_m: np.ndarray,
        terrain: Terrain | None = None,
    ) -> None:
        self._foot_rest_m = foot_rest_m
        self.foot_position_m = simulation.sensors("foot_position/")[:, -1]
        self.foot_velocity_m_s = simulation.sensors("foot_velocity/")[:, -1]
        self._foot_contact = simulation.sensors("foot_contact/")
        self._shank_contact = simulation.sensors("shank_contact/")[..., 0]
        super().__init__(simulation, pose_rad, root, standing_height_m, terrain)

    def update(self, is_reset: np.ndarray) -> None:
        """Read the simulation. `is_reset`, (num_envs,), marks those that have not stepped yet."""
        super().update(is_reset)
        velocity_m_s, contact = self.foot_velocity_m_s, self._foot_contact
        self.foot_speed_m_s = np.hypot(velocity_m_s[..., 0], velocity_m_s[..., 1])
        # Contacts cover the whole control period: the fraction of it in stance, and the mean slip.
        fraction = 1 / self._simulation.substeps
        self.stance = np.einsum("wsf->wf", (contact[..., 0] > 0) * fraction)
        slip_m_s = np.sqrt(contact[..., 2] ** 2 + contact[..., 3] ** 2)
        self.slip_m_s = np.einsum("wsf->wf", slip_m_s) * fraction
        self.shanks_touching = np.count_nonzero(np.einsum("wsl->wl", self._shank_contact), axis=1)

    def get_state_arrays(self) -> StateDict:
        """Return the live arrays that a checkpoint holds, by key."""
        return super().get_state_arrays() | {
            "foot_lift_m": self.foot_lift_m,
            "foot_speed_m_s": self.foot_speed_m_s,
            "stance": self.stance,
            "slip_m_s": self.slip_m_s,
            "shanks_touching": self.shanks_touching,
        }

    def _update_heights(self, position_m: np.ndarray, is_reset: np.ndarray) -> None:
        points_m = np.concatenate([position_m[:, None], self.foot_position_m], axis=1)
        heights_m = self._get_clearances(points_m)
        self.height_m = heights_m[:, 0]
        # Until the first physics step the sensors read zero, and the feet count as on the ground.
        self.foot_lift_m = np.where(is_reset[:, None], 0, heights_m[:, 1:] - self._foot_rest_m)


def _add_sensors(
    spec: mujoco.MjSpec,
    group: str,
    sensor_type: int,
    object_type: int,
    names: Sequence[str],
    intprm: tuple[int, int, int] = (0, 0, 0),
) -> None:
    for name in names:
        spec.add_sensor(
            name=f"{group}/{name}",
            type=sensor_type,
            objtype=object_type,
            objname=name,
            intprm=intprm,
        )


def _to_rotation_matrices(quaternions: NDArray[np.float64]) -> NDArray[np.float64]:
    w, x, y, z = quaternions.T
    rows = [
        [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
    ]
    return 2 * np.array(rows).transpose(2, 0, 1)
