"""The joints that let a base move: a free joint, or forward, up and pitch for a planar robot."""

import numpy as np
from numpy.typing import NDArray


class FreeRoot:
    """A free joint at the start of `qpos` and `qvel`."""

    planar = False
    joint_count, qpos_size, qvel_size = 1, 7, 6

    def make_qpos(self, position_m: np.ndarray, yaw_rad: float) -> np.ndarray:
        """Return the root's `qpos` for an upright base at `position_m`, (3,), and `yaw_rad`."""
        return np.array([*position_m, np.cos(yaw_rad / 2), 0, 0, np.sin(yaw_rad / 2)])

    def make_qvel(self, horizontal_m_s: np.ndarray, spin_rad_s: np.ndarray) -> np.ndarray:
        """Return the `qvel` for `horizontal_m_s`, (count, 2), and `spin_rad_s`, (count, 3)."""
        return np.column_stack([horizontal_m_s, np.zeros(len(horizontal_m_s)), spin_rad_s])

    def get_pose(self, qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the base's position in m, (num_envs, 3), and its quaternion, (num_envs, 4)."""
        return qpos[:, :3], qpos[:, 3:7]

    def get_twist(self, qvel: np.ndarray) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the world-frame velocity (m/s) and base-frame spin (rad/s), (num_envs, 3)."""
        return qvel[:, :3], qvel[:, 3:6].copy()


class PlanarRoot:
    """Slides along x and z and a hinge about y, at the start of `qpos` and `qvel`."""

    planar = True
    joint_count, qpos_size, qvel_size = 3, 3, 3

    def make_qpos(self, position_m: np.ndarray, yaw_rad: float) -> np.ndarray:
        """Return the root's `qpos` for an upright base at the x and z of `position_m`, (3,)."""
        return np.array([position_m[0], position_m[2], 0])

    def make_qvel(self, horizontal_m_s: np.ndarray, spin_rad_s: np.ndarray) -> np.ndarray:
        """Return the root's `qvel` for the planar parts of (count, 2) m/s and (count, 3) rad/s."""
        zeros = np.zeros(len(horizontal_m_s))
        return np.column_stack([horizontal_m_s[:, 0], zeros, spin_rad_s[:, 1]])

    def get_pose(self, qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the base's position in m, (num_envs, 3), and its quaternion, (num_envs, 4)."""
        quaternion = np.zeros((len(qpos), 4))
        quaternion[:, 0], quaternion[:, 2] = np.cos(qpos[:, 2] / 2), np.sin(qpos[:, 2] / 2)
        return qpos[:, [0, 0, 1]] * [1, 0, 1], quaternion

    def get_twist(self, qvel: np.ndarray) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the world-frame velocity (m/s) and base-frame spin (rad/s), (num_envs, 3)."""
        return qvel[:, [0, 0, 1]] * [1, 0, 1], qvel[:, 2:3] * [0, 1, 0]


Root = FreeRoot | PlanarRoot
