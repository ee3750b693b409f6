import json
import subprocess
import sys

import pytest

from rlrobot.agents.registry import AGENTS
from rlrobot.cli import main


def test_train_evaluate_render_and_export(tiny, tmp_path, capsys):
    settings = [f"--set={key}={value}" for key, value in tiny.items()]
    assert main(["train", "Quadruped-v0", "--steps", "40", "--out", "[b]run", *settings]) == 0
    out, err = capsys.readouterr()
    assert out == "[b]run\n" and "into [b]run" in err
    assert main(["resume", "[b]run", "--steps", "80"]) == 0
    capsys.readouterr()

    terrains = ["--terrain", "flat", "--terrain", "stairs_down:0.1"]
    assert main(["evaluate", "[b]run", *terrains, "--episodes", "2", "--json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert (data["env"], data["agent"]) == ("rlrobot/Quadruped-v0", "sac")
    documented_keys = "terrain level seen episodes return_mean return_ci success success_ci".split()  # noqa: SIM905
    assert [[row[key] for key in documented_keys][:4] for row in data["results"]] == [
        ["flat", None, True, 2],
        ["stairs_down", 0.1, False, 2],
    ]
    assert main(["render", "[b]run", "--seconds", "0.1", "--out=-v:1/a b.mp4"]) == 0
    assert main(["export", "[b]run", "--out", "p.onnx"]) == 0
    assert (tmp_path / "-v:1/a b.mp4").stat().st_size > 1000 < (tmp_path / "p.onnx").stat().st_size


def test_list_names_everything(capsys):
    assert main(["list"]) == 0
    out = capsys.readouterr().out
    assert all(
        name in out for name in ("rlrobot/Door-v0", "q-learning", "blocks", "pretrained:biped")
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train Quadruped", "Did you mean Quadruped-v0"),
        ("train hopper-v5", "Did you mean Hopper-v5"),
        ("train GymV26Environment-v0", "shimmy"),
        ("train nowhere:Thing-v0", "Cannot import 'nowhere'"),
        ("train Quadruped-v0 --agent sca", "Did you mean sac"),
        (
            "train Quadruped-v0 --agent impala",
            "Choose from sarsa, q-learning, dqn, ddpg, td3, sac, ppo",
        ),
        ("train Quadruped-v0 --terrain rogh:0.1", "Did you mean rough"),
        ("train Quadruped-v0 --steps 5 --seconds 5", "not both"),
        ("train Quadruped-v0 --seconds 0", "seconds must be above 0"),
        ("train Quadruped-v0 --threads 0", "threads must be from 1 to 1,024"),
        ("train Quadruped-v0 --device gpu", "cpu"),
        ("train Quadruped-v0 --config absent.toml", "absent.toml: No such file"),
        ("train Quadruped-v0 --set physics_step_s=0.003", "physics_step_s"),
        ("train Quadruped-v0 --steps many", "many"),
        ("train Door-v0 --terrain rough", "has no terrain"),
        ("train Pendulum-v1 --set task.gravity=1", "gravity"),
        ("trian", "train"),
        ("train Door-v0 --set gamma=0.9", "rlrobot calls it discount"),
        ("settings Door-v0 --preset slow", "fast, paper"),
        ("evaluate absent", "not a run directory"),
        ("evaluate RUN --episodes 0", "episodes must be from 1 to 100,000"),
        ("evaluate RUN --terrain unsen", "Did you mean unseen"),
        ("render RUN --out a.avi", ".mp4 or .gif"),
        ("render RUN --out a.mp4 --size big", "WIDTHxHEIGHT"),
        ("render RUN --out a.mp4 --size 99999x10", "from 16 to 8,192"),
        ("render RUN", "--out"),
        ("render RUN --out a.mp4 --view above", "Choose from side, front, chase, fixed"),
        ("render RUN --out a.mp4 --command 1,0", "VX,VY,YAW"),
        ("render pretrained:hopper --out a.mp4 --command 1,0,1", "forward"),
        ("evaluate pretrained:quadruped", "Did you mean quadruped-flat"),
        ("evaluate pretrained:biped --terrain blocks", "blocks"),
        ("evaluate RUN --terrain curriculum", "curriculum"),
        ("evaluate RUN --terrain stairs_up:3", "stairs_up"),
        ("train Quadruped-v0 --terrain curriculum:stairs", "Did you mean stairs_up"),
        ("train dog.urdf", "rlrobot import-robot dog.urdf"),
        ("train dog.toml", "dog.toml: No such file"),
        ("import-robot absent.urdf --out a.toml", "absent.urdf: No such file"),
        ("report RUN --out a.pdf", "must end in .html"),
        ("sweep absent.toml", "absent.toml: No such file"),
    ],
)
def test_a_usage_error_exits_with_2_names_its_cause_and_writes_nothing(
    command, message, walker_run, tmp_path, capsys
):
    capsys.readouterr()
    assert main([str(walker_run.path) if word == "RUN" else word for word in command.split()]) == 2
    out, err = capsys.readouterr()
    assert message in err and len(err.splitlines()) == 1
    assert out == "" and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("rlrobot.cli.main(['--help'])", ["torch", "mujoco", "pydantic", "scipy"]),
        ("rlrobot.evaluate(sys.argv[1], episodes=1, out='e')", ["torch", "OpenGL"]),
        ("gymnasium.make('rlrobot/Quadruped-v0')", ["torch"]),
    ],
)
def test_commands_import_only_what_they_need_and_change_no_environment_variable(
    walker_run, code, absent
):
    program = (
        "import os, sys, gymnasium; before = dict(os.environ)\n"
        f"import rlrobot.cli; assert os.environ == before; {code}\n"
        f"assert not sys.modules.keys() & {absent}"
    )
    subprocess.run([sys.executable, "-c", program, walker_run], check=True, capture_output=True)


def test_an_agent_is_named_with_its_module(tiny, tmp_path, monkeypatch, capsys):
    source = "import rlrobot, rlrobot.agents.td3 as td3; rlrobot.register_agent('my_td3', td3.TD3)"
    (tmp_path / "my_agents.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)

    def run_without_registration(command):
        status = main(command.split())
        AGENTS.pop("my_td3", None), sys.modules.pop("my_agents", None)
        return status

    settings = " ".join(f"--set={key}={value}" for key, value in tiny.items())
    train = f"train Door-v0 --steps 4 --out run --agent my_agents:my_td3 {settings}"
    assert run_without_registration(train) == 0
    assert run_without_registration("evaluate run --episodes 1") == 0
    assert run_without_registration("resume run --steps 8") == 2
    assert "--agent MODULE:my_td3" in capsys.readouterr().err
    assert run_without_registration("resume run --steps 8 --agent my_agents:my_td3") == 0
    (tmp_path / "a.toml").write_text("agent = 'my_agents:my_td3'")
    assert main(["train", "Door-v0", "--config", "a.toml"]) == 2
    assert "my_agents" not in sys.modules
