"""The rules of the course's pits, timed lane, delay and command test."""

import gymnasium as gym
import numpy as np
import pytest

import rlrobot

QUADRUPED = "rlrobot/Quadruped-v0"
STILL = np.zeros((1, 12))


def make_envs(**settings):
    envs = gym.make_vec(QUADRUPED, 1, course=True, autoreset_mode="Disabled", **settings)
    envs.reset(seed=0)
    return envs, envs.task


def list_failures(info):
    return [key.removeprefix("failure/") for key in info if key[:8] == "failure/" and info[key][0]]


@pytest.mark.parametrize(("depth_m", "has_fallen"), [(0.27, False), (0.33, True)])
def test_a_foot_more_than_30_cm_down_a_pit_is_a_fall(depth_m, has_fallen):
    envs, task = make_envs(terrain="gap:2", start_noise=0)
    task.worlds.qpos[0, :3] += 1.5, 0, -depth_m
    *_, terminated, _, info = envs.step(STILL)
    assert terminated[0] == has_fallen == ("foot_in_pit" in list_failures(info))


@pytest.mark.parametrize(
    ("speed_m_s", "failures"), [(1.75, ["too_slow"]), (1.85, []), (2.15, []), (2.25, ["too_fast"])]
)
def test_speed_counts_over_the_last_10_of_20_m(speed_m_s, failures):
    envs, task = make_envs(terrain="speed:2", start_noise=0)
    assert task.velocity_command.value[0].tolist() == [2, 0, 0]
    assert task.episode_s == pytest.approx(2 * 20.5 / 2)
    for _ in range(75):  # the robot settles, and is then moved at a constant speed
        envs.step(STILL)
    task.worlds.qpos[0, 0] = 10.9
    for _ in range(400):
        task.worlds.qpos[0, 0] += 0.02 * speed_m_s
        *_, truncated, info = envs.step(STILL)
        if truncated[0]:
            break
    assert info["distance_m"][0] == pytest.approx(20.5, abs=0.05)
    assert info["timed_speed_m_s"][0] == pytest.approx(speed_m_s, abs=0.01)
    assert (list_failures(info), info["success"][0]) == (failures, not failures)


def test_delay_makes_every_action_that_late():
    def record_joints(terrain, idle_steps):
        envs, task = make_envs(terrain=terrain)
        actions = np.random.default_rng(0).uniform(-1, 1, (12, 1, 12))
        for action in [*[STILL] * idle_steps, *actions][:12]:
            envs.step(action)
        return task.body.joint_offset_rad

    np.testing.assert_array_equal(record_joints("delay:0.06", 0), record_joints("flat", 3))
    assert (record_joints("delay:0.06", 0) != record_joints("flat", 2)).any()


@pytest.mark.parametrize(
    ("command", "turn_deg", "hop_count", "failures"),
    [
        ((0, 0, 0), 14, 1, []),
        ((0, 0, 0), 16, 0, ["heading_drift"]),
        ((0, 0, 0), 365, 0, ["heading_drift"]),
        ((0, 0, 0), 0, 2, ["stepping"]),
        ((0.13, 0, 0), 0, 2, []),
        ((0, -0.17, 0), 0, 0, ["speed_error"]),
        ((0, 0, 0.13), 0, 0, []),
        ((0, 0, 0.17), 0, 0, ["turn_error"]),
    ],
)
def test_the_rules_of_the_command_test(command, turn_deg, hop_count, failures):
    envs, task = make_envs(command=command, command_test=True, start_noise=0)
    for step in range(1, 501):
        half_yaw_rad = np.radians(turn_deg) * step / 500 / 2
        if turn_deg:
            task.worlds.qpos[0, 3:7] = np.cos(half_yaw_rad), 0, 0, np.sin(half_yaw_rad)
        task.worlds.qpos[0, 2] += 0.04 * (step in (100, 300)[:hop_count])
        *_, truncated, info = envs.step(STILL)
        assert truncated[0] == (step == 500)
    assert (list_failures(info), info["success"][0]) == (failures, not failures)


def test_a_policy_that_stands_still_scores_zero_on_every_new_terrain():
    def stand_still(observations):
        return np.zeros((len(observations), 12))

    names = "step_up step_down hurdles gap stepping_stones speed:4 delay"
    slow_control = {"control_period_s": 0.25}  # fewer steps, for the same physics
    results = rlrobot.evaluate(
        stand_still, names.split(), env=QUADRUPED, episodes=1, set=slow_control
    )
    assert [result.failure_reasons for result in results] == [{"time_limit": 1}] * 7
    assert set(results.limits.values()) == {None}


@pytest.mark.parametrize(
    "terrain", ["gap:0.1", "speed:1", "delay:0.05", "curriculum:hurdles,speed"]
)
def test_the_new_terrains_train_and_resume_exactly(terrain, tiny):
    arguments = {"terrain": terrain, "device": "cpu", "threads": 1, "set": tiny | {"updates": 0.1}}
    expected = rlrobot.train(QUADRUPED, steps=120, **arguments)
    actual = rlrobot.resume(rlrobot.train(QUADRUPED, steps=60, **arguments), steps=120)
    assert actual.policy_path.read_bytes() == expected.policy_path.read_bytes()
