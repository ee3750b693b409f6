"""A pole on a cart: keep it up, or first swing it up."""

import mujoco
import numpy as np

from rlrobot.core.state import StateDict
from rlrobot.mdp.rewards import alive, compute_lorentzian
from rlrobot.mdp.state_slice import StateAxis, StateSlice
from rlrobot.mdp.terms import EventTerm, NonNegative, Positive
from rlrobot.rendering.views import View

from ..common import effort, load_scene
from . import hyperparameters
from .mechanism import Factor, Mechanism, MechanismSettings, get_position, get_speed

RAIL_END_M = 2.4
UPRIGHT_RAD = np.radians(12)
HOLD_S = 2.0


class CartPoleSettings(MechanismSettings):
    """The cart's and the pole's physics, as factors on the nominal values."""

    length: Factor = (1.0, 1.0)
    """A factor on the pole's length, at the same mass."""


def get_angle(task: "CartBalance") -> np.ndarray:
    """Return the pole's angle from upright, (num_envs,), from -pi to pi rad."""
    return (task.worlds.qpos[:, 1] + np.pi) % (2 * np.pi) - np.pi


def get_spin(task: "CartBalance") -> np.ndarray:
    """Return the pole's angular velocity, (num_envs,), in rad/s."""
    return task.worlds.qvel[:, 1]


def get_direction(task: "CartBalance") -> np.ndarray:
    """Return the cosine and the sine of the pole's angle, (num_envs, 2)."""
    angle_rad = get_angle(task)
    return np.array([np.cos(angle_rad), np.sin(angle_rad)]).T


def upright(task: "CartBalance", spin_scale_rad_s: Positive = 8.0) -> np.ndarray:
    """Return 1 for a pole at rest on top, (num_envs,), and 0.5 far beyond `spin_scale_rad_s`."""
    stillness = compute_lorentzian(get_spin(task), spin_scale_rad_s)
    return (1 + np.cos(get_angle(task))) / 2 * (1 + stillness) / 2


def balanced(task: "CartBalance") -> np.ndarray:
    """Return 1 for an upright pole and 0.5 at 12 degrees, (num_envs,)."""
    return compute_lorentzian(get_angle(task), UPRIGHT_RAD)


def off_centre(task: "CartBalance") -> np.ndarray:
    """Return the squared position as a fraction of the rail's half-length, (num_envs,)."""
    return (get_position(task) / RAIL_END_M) ** 2


def is_off_rail(task: "CartBalance") -> np.ndarray:
    """Return where the cart is beyond an end of its rail, (num_envs,)."""
    return np.abs(get_position(task)) > RAIL_END_M


def is_unbalanced(task: "CartBalance") -> np.ndarray:
    """Return where the cart is off its rail or the pole leans by over 12 degrees, (num_envs,)."""
    return is_off_rail(task) | (np.abs(get_angle(task)) > UPRIGHT_RAD)


def sample_state(task: "CartBalance", env_ids: np.ndarray, noise: NonNegative = 0.1) -> None:
    """Start `env_ids` at `start_angle_rad`, with uniform `noise` in m, rad and their rates."""
    offset, speed = task.random.uniform(-noise, noise, (2, len(env_ids), 2))
    task.worlds.qpos[env_ids] = offset + np.array([0, task.start_angle_rad])
    task.worlds.qvel[env_ids] = speed


def set_pole_state(task: "CartBalance", angle_deg: np.ndarray, spin_deg_s: np.ndarray) -> None:
    """Give the poles these (num_envs,) angles and spins, on carts at rest at the rail's center."""
    task.worlds.qpos[:, 0] = task.worlds.qvel[:, 0] = 0
    task.worlds.qpos[:, 1], task.worlds.qvel[:, 1] = np.radians([angle_deg, spin_deg_s])


def _make_pole_slice(max_angle_deg: float, max_spin_deg_s: float) -> StateSlice:
    return StateSlice(
        StateAxis("Angle from upright (deg)", -max_angle_deg, max_angle_deg),
        StateAxis("Angular velocity (deg/s)", -max_spin_deg_s, max_spin_deg_s),
        set_pole_state,
        held="cart position 0 m, cart speed 0 m/s",
        action_label="Force / limit",
    )


class CartBalance(Mechanism):
    """Keep a pole upright on a cart for 10 s."""

    observations = {
        "position_m": get_position,
        "speed_m_s": get_speed,
        "angle_rad": get_angle,
        "spin_rad_s": get_spin,
        "direction": get_direction,
    }
    rewards = {alive: 0.5, upright: 1.0, balanced: 0.5, off_centre: -0.5, effort: -0.02}
    terminations = {"out_of_bounds": is_unbalanced}
    events = Mechanism.events | {"initial_state": EventTerm(sample_state, required=True)}

    Settings = CartPoleSettings
    training = hyperparameters.CART_BALANCE
    stretched_geom = "pole", 2, 1
    control_period_s = 0.04
    view = View(center_m=(0, 0, 0.8), distance_m=5.2, azimuth_deg=90, elevation_deg=-10)
    state_slices = (_make_pole_slice(np.degrees(UPRIGHT_RAD), 100),)
    start_angle_rad = 0.0

    def build(self) -> mujoco.MjSpec:
        return load_scene("cart_pole.xml")

    @property
    def position_m(self) -> np.ndarray:
        """The cart's distance from the rail's center, (num_envs,)."""
        return get_position(self)

    @property
    def angle_rad(self) -> np.ndarray:
        """The pole's angle from upright, (num_envs,), from -pi to pi."""
        return get_angle(self)

    def outcome(self) -> dict[str, np.ndarray]:
        return {"success": ~self.terminated()}

    def caption(self, env_id: int) -> str:
        return f"pole {np.degrees(self.angle_rad[env_id]):z.0f} deg from upright"


class CartSwingUp(CartBalance):
    """Swing a hanging pole up by moving its cart, and balance it."""

    terminations = {"out_of_bounds": is_off_rail}

    training = hyperparameters.CART_SWING_UP
    state_slices = (_make_pole_slice(180, 600),)
    start_angle_rad = np.pi
    unsaved_attributes = ("steps_upright",)

    def prepare(self) -> None:
        super().prepare()
        self.steps_upright = np.zeros(self.num_envs, np.int64)

    def start(self, env_ids: np.ndarray) -> None:
        self.steps_upright[env_ids] = 0

    def sense(self, env_ids: np.ndarray) -> None:
        is_upright = np.abs(self.angle_rad[env_ids]) <= UPRIGHT_RAD
        self.steps_upright[env_ids] = is_upright * (self.steps_upright[env_ids] + 1)

    def outcome(self) -> dict[str, np.ndarray]:
        is_held = self.steps_upright >= round(HOLD_S / self.control_period_s)
        return {"success": is_held & ~is_off_rail(self)}

    def get_state_arrays(self) -> StateDict:
        return super().get_state_arrays() | {"steps_upright": self.steps_upright}
