"""`rlrobot settings`."""

import tarfile
import tomllib
from pathlib import Path

import pytest

import rlrobot
from rlrobot.agents.registry import AGENTS
from rlrobot.cli import main
from rlrobot.mdp.registry import find_environment
from rlrobot.runs.config import resolve_config


def assert_round_trip(env, text, arguments, overrides=()):
    """As a config in another directory, `text` alone gives the same settings, on any device."""
    (path := Path("elsewhere/settings.toml")).parent.mkdir()
    path.write_text(text)
    env = find_environment(env)
    expected = resolve_config(env, arguments, None, overrides, "cpu")
    for device_type in ("cpu", "cuda"):
        assert resolve_config(env, {}, path, (), device_type) == expected


@pytest.mark.parametrize("env", ["Door-v0", "Pendulum-v1"])
@pytest.mark.parametrize("preset", ["fast", "paper"])
@pytest.mark.parametrize("agent", AGENTS)
def test_the_output_resolves_to_the_same_settings_and_is_commented(agent, preset, env, capsys):
    assert main(["settings", env, "--agent", agent, "--preset", preset, "--device", "cpu"]) == 0
    text = capsys.readouterr().out
    assert_round_trip(env, text, {"agent": agent, "preset": preset})
    lines = text.partition("[learning]\n")[2].partition("\n[task]")[0].strip().splitlines()
    names = [line.partition(" = ")[0] for line in lines[1::2]]
    assert names == list(tomllib.loads(text)["learning"]) and len(names) > 10
    assert all(comment.startswith("# ") and len(comment) > 10 for comment in lines[::2])


@pytest.mark.parametrize(
    ("env", "overrides"),
    [
        ("Quadruped-v0", ["terrain=curriculum", "reward.tilt=-9", "discount=0.5", "steps=7"]),
        ("Humanoid-v0", []),
        ("CartSwingUp-v0", ["length=0.8,1.2"]),
        ("FrozenLake-v1", ["agent=dqn", 'task.desc=["SF", "FG"]', "task.is_slippery=false"]),
    ],
)
def test_task_settings_and_overrides_round_trip(env, overrides):
    assert_round_trip(env, rlrobot.settings(env, device="cpu", set=overrides), {}, overrides)


def test_the_output_for_a_robot_file_trains_from_another_directory(tiny, monkeypatch):
    with tarfile.open(Path(__file__).parent.parent / "fixtures/format1.tar.xz") as archive:
        for name in ("robot.toml", "robot.model.mjz"):
            archive.extract(name, filter="data")
    robot_path = Path("robot.toml").absolute()
    text = rlrobot.settings("robot.toml", device="cpu", set=tiny)
    settings = tomllib.loads(text)
    assert settings["task"]["robot"] == str(robot_path)
    assert_round_trip(str(robot_path), text, {}, tiny)
    monkeypatch.chdir("elsewhere")
    assert rlrobot.train(settings["env"], config="settings.toml", steps=4).env_name == "robot.toml"
