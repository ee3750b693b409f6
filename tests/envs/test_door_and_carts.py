"""Each task can be won, or lost in the expected way, by a scripted controller."""

import gymnasium as gym
import numpy as np
import pytest


def compute_mean_outcomes(name, controller, num_envs=50):
    envs = gym.make_vec(f"rlrobot/{name}-v0", num_envs, autoreset_mode="Disabled")
    observation, _ = envs.reset(seed=0)
    totals = {}
    for _ in range(envs.task.episode_steps):
        observation, *_, info = envs.step(controller(*observation.T)[:, None])
        for key in envs.task.outcome().keys() & info.keys():
            totals[key] = totals.get(key, 0) + info[key].sum() / num_envs
    return totals


def test_a_servo_holds_the_door_and_its_error_is_in_degrees():
    def servo(offset_deg):
        def controller(error, speed, angle, *_):
            spring_nm = 5 * (np.radians(angle) + 0.4)
            return (spring_nm - 8 * (error - offset_deg) - 2 * speed) / 30

        return controller

    assert compute_mean_outcomes("Door", servo(0))["within_half_degree"] == pytest.approx(1)
    off = compute_mean_outcomes("Door", servo(3))
    assert (off["success"], off["error_deg"]) == (0, pytest.approx(3, abs=0.15))


def test_linear_feedback_balances_the_pole():
    result = compute_mean_outcomes(
        "CartBalance", lambda x, v, angle, spin, *_: 0.1 * x + 0.2 * v + 3 * angle + 0.5 * spin
    )
    assert result["success"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("stop_m", "goes", "success", "ran_the_light"),
    [(-0.7, True, 1, 0), (-0.7, False, 0, 0), (-2.0, True, 0, 0), (0.5, True, 0, 1)],
)
def test_the_cart_must_stop_near_the_line_and_then_go(stop_m, goes, success, ran_the_light):
    def driver(position, speed, green):
        return np.where(green * goes, 1, 0.9 * (stop_m - position) - 0.9 * speed)

    expected = {"success": success, "ran_the_light": ran_the_light}
    assert compute_mean_outcomes("CartStop", driver) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "ratio"),
    [
        ({"mass": 2}, 1 / 2),
        ({"length": 2}, 1 / 4),
        ({"spring": 3}, 3),
        ({"mass": 2, "length": 2}, 1 / 8),
    ],
)
def test_factors_change_the_doors_acceleration_by_newtons_second_law(settings, ratio):
    def speed(**factors):
        envs = gym.make_vec("rlrobot/Door-v0", 1, **({"mass": 1, "friction": 0.01} | factors))
        envs.reset(seed=0)
        envs.reset(seed=0)  # a factor must not compound
        envs.task.worlds.qpos[:] = 1
        envs.step(np.zeros((1, 1)))
        return envs.task.worlds.qvel[0, 0]

    assert speed() == pytest.approx(-5 * 1.4 / (25 * 0.9**2 / 3) * 0.04, rel=0.01)
    assert speed(**settings) / speed() == pytest.approx(ratio, rel=0.01)
