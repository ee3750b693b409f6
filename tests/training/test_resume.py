import csv
import errno
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import rlrobot
from rlrobot.agents.ppo import PPO
from rlrobot.agents.registry import AGENTS
from rlrobot.agents.replay_packing import unpack_rows
from rlrobot.core.state import read_state
from rlrobot.evaluation.episode_runner import VectorEpisodeRunner
from rlrobot.inference.actions import DiscreteActions


def read_checkpoint(directory):
    return read_state(directory / "checkpoint.safetensors")


def read_logged_steps(directory):
    with (directory / "progress.csv").open() as file:
        return [int(row["steps"]) for row in csv.DictReader(file)]


def assert_same_run(expected, actual):
    states = [read_checkpoint(directory) for directory in (expected, actual)]
    for key in ("steps", "algorithm", "collector", "env"):
        np.testing.assert_equal(states[1][key], states[0][key])
    for best in (False, True):
        paths = [rlrobot.Run(directory, best).policy_path for directory in (expected, actual)]
        assert paths[0].read_bytes() == paths[1].read_bytes()


@pytest.mark.parametrize(
    ("env", "agent"),
    [("Door-v0", agent) for agent in AGENTS]
    + [("Quadruped-v0", "sac"), ("Biped-v0", "dqn"), ("CartStop-v0", "td3"), ("Hopper-v0", "ppo")],
)
def test_resume_is_bit_exact(env, agent, tiny_for, monkeypatch):
    monkeypatch.setattr(VectorEpisodeRunner, "batch_size", 5)  # shortens the periodic evaluations
    settings = tiny_for(agent) | {"judge_steps": 100}
    settings |= {"updates": 0.7} if "updates" in settings else {}
    arguments = {"device": "cpu", "threads": 1, "set": settings}
    uninterrupted = rlrobot.train(env, agent, steps=720, **arguments)
    resumed = rlrobot.train(env, agent, steps=20, **arguments)
    for total in (348, 720):  # for ppo, all three are in the middle of a rollout
        rlrobot.resume(resumed, steps=total, device="cpu", threads=1)
    assert_same_run(uninterrupted.path, resumed.path)
    assert read_logged_steps(resumed.path) == [20, 348, 720]


def test_discrete_ppo_resumes_exactly_in_the_middle_of_a_rollout(tiny_for, monkeypatch):
    class DiscretePPO(PPO):  # no built-in task has discrete actions
        @classmethod
        def make_action_codec(cls, space, settings, agent_name):
            return DiscreteActions(space, [3])

    monkeypatch.setitem(AGENTS, "discrete_ppo", DiscretePPO)
    arguments = {"agent": "discrete_ppo", "device": "cpu", "threads": 1, "set": tiny_for("ppo")}
    uninterrupted = rlrobot.train("CartBalance-v0", steps=200, **arguments)
    resumed = rlrobot.train("CartBalance-v0", steps=108, **arguments)
    assert_same_run(uninterrupted.path, rlrobot.resume(resumed, steps=200, device="cpu").path)


@pytest.mark.parametrize("terrain", ["curriculum:stairs_up,stairs_down", "blocks:0.5"])
def test_terrain_and_a_curriculum_resume_exactly(terrain, tiny):
    arguments = {"terrain": terrain, "device": "cpu", "threads": 1}
    arguments["set"] = tiny | {"ramp_steps": 500, "updates": 0.5}
    uninterrupted = rlrobot.train("Quadruped-v0", steps=600, **arguments)
    resumed = rlrobot.train("Quadruped-v0", steps=300, **arguments)
    assert_same_run(uninterrupted.path, rlrobot.resume(resumed, steps=600, device="cpu").path)


def test_scheduled_settings_resume_exactly(tiny):
    schedules = {"discount": 0.8, "late_discount": 0.99, "cooling_steps": 50, "entropy_rise": 1}
    schedules |= {"entropy_rise_steps": 300, "early_episode_steps": 20}
    schedules |= {"noise_correlation": 0.7, "calming_steps": 100}
    arguments = {"device": "cpu", "set": tiny | schedules}
    uninterrupted = rlrobot.train("Door-v0", steps=400, **arguments)
    resumed = rlrobot.train("Door-v0", steps=200, **arguments)
    assert_same_run(uninterrupted.path, rlrobot.resume(resumed, steps=400, device="cpu").path)


def test_a_third_party_environment_restarts_its_episodes_and_keeps_the_replay_buffer(tiny):
    run = rlrobot.train("Pendulum-v1", steps=100, set=tiny)
    before = unpack_rows(read_checkpoint(run.path)["algorithm"]["replay_buffer"])
    rlrobot.resume(run, steps=200)
    after = unpack_rows(read_checkpoint(run.path)["algorithm"]["replay_buffer"])
    np.testing.assert_array_equal(after[: len(before)], before)
    # No transition bridges the restart: in three steps the speed changes by at most 3 x 1.05.
    assert len(after) > len(before) + 80
    assert np.abs(after[:, 2] - after[:, 8]).max() <= 3.15


def launch_command(*arguments):
    command = [sys.executable, "-m", "rlrobot", *map(str, arguments)]
    # A shell's background job ignores SIGINT, and its children would too.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    finally:
        signal.signal(signal.SIGINT, before)


def wait_for_progress(process, directory, min_steps):
    deadline = time.monotonic() + 60
    while not (directory / "run.json").exists() or read_checkpoint(directory)["steps"] <= min_steps:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.slow
def test_a_run_survives_kills_and_interrupts(tmp_path):
    directory, steps = tmp_path / "killed", 0
    options = ["--agent", "sarsa", "--set", "checkpoint_s=0.01", "--set", "worlds=8"]
    command = ["train", "Door-v0", "--steps", 10**9, "--out", directory, *options]
    for number, delay_s in zip(
        [signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL],
        np.random.default_rng(0).uniform(0, 0.2, 5),
        strict=True,
    ):
        process = launch_command(*command)
        try:
            wait_for_progress(process, directory, steps)
            with pytest.raises(rlrobot.UsageError, match="Another process"):
                rlrobot.resume(directory)
            time.sleep(delay_s)
        finally:
            process.send_signal(number)
            errors = process.communicate(timeout=60)[1]
        assert process.returncode == (130 if number == signal.SIGINT else -number)
        assert ("Stopped and saved" in errors) == (number != signal.SIGKILL)
        steps, command = read_checkpoint(directory)["steps"], ["resume", directory]

    rlrobot.resume(directory, steps=steps + 4000)
    uninterrupted = rlrobot.train("Door-v0", "sarsa", steps=steps + 4000, set={"worlds": 8})
    assert_same_run(directory, uninterrupted.path)
    rows = read_logged_steps(directory)
    assert rows == sorted(set(rows)) and set(rows) >= set(read_logged_steps(uninterrupted.path))
    assert not list(directory.glob(".rlrobot-*"))


def test_a_full_disk_stops_training_and_keeps_the_last_checkpoint(tiny, monkeypatch):
    def raise_disk_full(arrays, path, metadata):
        path.write_bytes(b"partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    run = rlrobot.train("Door-v0", steps=100, set=tiny)
    with monkeypatch.context() as patch:
        patch.setattr("rlrobot.core.storage.save_file", raise_disk_full)
        with pytest.raises(rlrobot.UsageError, match=r"checkpoint\.safetensors: No space left"):
            rlrobot.resume(run, steps=200)
    assert read_checkpoint(run.path)["steps"] == 100
    rlrobot.resume(run, steps=200)
    assert read_logged_steps(run.path) == [100, 200]
