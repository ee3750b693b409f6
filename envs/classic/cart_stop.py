"""Drive a cart to a traffic light, stop before the line while it is red, and go on at green."""

import mujoco
import numpy as np

from rlrobot.core.state import StateDict
from rlrobot.mdp.commands import Bounds, sample_uniform
from rlrobot.mdp.rewards import compute_lorentzian
from rlrobot.mdp.state_slice import StateAxis, StateSlice
from rlrobot.mdp.terms import CommandTerm, EventTerm, Positive, TerminationTerm
from rlrobot.rendering.views import View

from ..common import effort, load_scene
from . import hyperparameters
from .mechanism import Mechanism, get_position, get_speed

RED_RANGE_S = 6.0, 9.0
# Success: be this near the line and this slow on red, then reach the finish in time on green.
STOP_ZONE_M, STOPPED_M_S = 1.5, 0.1
FINISH_M, GREEN_S = 3.0, 4.0
IDEAL_STOP_M = -STOP_ZONE_M / 2
ROAD_START_M = -15.0

LAMP_COLORS = {"red": (1, 0.1, 0.1, 1), "green": (0.1, 0.95, 0.45, 1)}
UNLIT_COLOR = (0.08, 0.08, 0.08, 1)


def is_green(task: "CartStop") -> np.ndarray:
    """Return where the light is green, (num_envs,)."""
    return task.time_s >= task.red_s


def approach(task: "CartStop") -> np.ndarray:
    """Return 1 at the ideal stop, less the distance from it over 15 m, on red, (num_envs,)."""
    return ~task.was_green * (1 - np.abs(task.position_m - IDEAL_STOP_M) / -ROAD_START_M)


def wait(task: "CartStop") -> np.ndarray:
    """Return up to 1 for standing near the ideal stop on red, (num_envs,)."""
    nearness = compute_lorentzian(task.position_m - IDEAL_STOP_M, IDEAL_STOP_M)
    return ~task.was_green * nearness / (1 + np.abs(task.speed_m_s))


def go(task: "CartStop", cruise_m_s: Positive = 3.0) -> np.ndarray:
    """Return the speed on green as a fraction of `cruise_m_s`, (num_envs,), at most 1."""
    return task.was_green * np.minimum(task.speed_m_s / cruise_m_s, 1)


def has_run_the_light(task: "CartStop") -> np.ndarray:
    """Return where the cart has crossed the line on red, (num_envs,)."""
    return (task.position_m > 0) & ~task.was_green


def is_off_road(task: "CartStop") -> np.ndarray:
    """Return where the cart has backed past the start of the road, (num_envs,)."""
    return task.position_m < ROAD_START_M


def has_finished(task: "CartStop") -> np.ndarray:
    """Return where the cart has reached the finish, (num_envs,)."""
    return task.position_m >= FINISH_M


def has_green_ended(task: "CartStop") -> np.ndarray:
    """Return where another step would exceed the time allowed on green, (num_envs,)."""
    return task.time_s + task.control_period_s > task.red_s + GREEN_S


def sample_state(
    task: "CartStop",
    env_ids: np.ndarray,
    position_m: Bounds = (-12.0, -6.0),
    speed_m_s: Bounds = (0.0, 3.0),
) -> None:
    """Start `env_ids` at a position past the line and a speed that are uniform in these ranges."""
    task.worlds.qpos[env_ids, 0] = sample_uniform(task, env_ids, position_m)
    task.worlds.qvel[env_ids, 0] = sample_uniform(task, env_ids, speed_m_s)


def _make_road_slice(color: str, start_m: float, end_m: float) -> StateSlice:
    def set_state(task: "CartStop", position_m: np.ndarray, speed_m_s: np.ndarray) -> None:
        task.red_s[:] = RED_RANGE_S[0] if color == "red" else 0
        task.worlds.qpos[:, 0], task.worlds.qvel[:, 0] = position_m, speed_m_s

    return StateSlice(
        StateAxis("Position past the line (m)", start_m, end_m),
        StateAxis("Speed (m/s)", -1, 5),
        set_state,
        held=f"{color} light",
        action_label="Force / limit",
    )


class CartStop(Mechanism):
    """Stop a cart at a red light, and drive on at green."""

    observations = {"position_m": get_position, "speed_m_s": get_speed, "green": is_green}
    rewards = {approach: 1.0, wait: 1.0, go: 2.0, effort: -0.02}
    terminations = {
        "ran_the_light": has_run_the_light,
        "off_road": is_off_road,
        "finished": TerminationTerm(has_finished, truncates=True),
        "green_ended": TerminationTerm(has_green_ended, truncates=True),
    }
    events = Mechanism.events | {"initial_state": EventTerm(sample_state, required=True)}
    commands = {"red_s": CommandTerm(sample_uniform, after="initial_state", bounds=RED_RANGE_S)}

    training = hyperparameters.CART_STOP
    control_period_s = 0.1
    view = View("cart", distance_m=5.0, azimuth_deg=35, elevation_deg=-10, path_m=16)
    state_slices = _make_road_slice("red", -12, 0), _make_road_slice("green", -3, FINISH_M)
    unsaved_attributes = "red_s", "has_stopped"

    def build(self) -> mujoco.MjSpec:
        return load_scene("cart_stop.xml")

    def prepare(self) -> None:
        super().prepare()
        self.red_s = self.command_values["red_s"]
        parameters = self.term_runner.config.commands["red_s"].get_parameters()
        self.episode_s = parameters.get("bounds", RED_RANGE_S)[1] + GREEN_S
        self.has_stopped = np.zeros(self.num_envs, bool)

    def start(self, env_ids: np.ndarray) -> None:
        self.has_stopped[env_ids] = False

    @property
    def position_m(self) -> np.ndarray:
        """The distance of the cart's nose past the line, (num_envs,)."""
        return get_position(self)

    @property
    def speed_m_s(self) -> np.ndarray:
        """The cart's speed, (num_envs,)."""
        return get_speed(self)

    @property
    def was_green(self) -> np.ndarray:
        """Whether the light was green when the policy chose its last action, (num_envs,)."""
        return self.time_s - self.control_period_s >= self.red_s

    def sense(self, env_ids: np.ndarray) -> None:
        in_zone = (self.position_m >= -STOP_ZONE_M) & (self.position_m <= 0)
        self.has_stopped |= in_zone & ~self.was_green & (np.abs(self.speed_m_s) < STOPPED_M_S)

    def outcome(self) -> dict[str, np.ndarray]:
        success = self.has_stopped & has_finished(self)
        return {"success": success, "ran_the_light": has_run_the_light(self)}

    def get_state_arrays(self) -> StateDict:
        return super().get_state_arrays() | {"has_stopped": self.has_stopped}

    def dress(self, model: mujoco.MjModel, data: mujoco.MjData, env_id: int) -> None:
        lit = "green" if is_green(self)[env_id] else "red"
        for name, color in LAMP_COLORS.items():
            model.geom(name).rgba = color if name == lit else UNLIT_COLOR

    def caption(self, env_id: int) -> str:
        return f"{self.speed_m_s[env_id]:.2f} m/s   {-self.position_m[env_id]:.2f} m to the line"
