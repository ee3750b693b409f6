import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import rlrobot

SCRIPTS = Path(__file__).parent.parent / "scripts"


def run_script(name, run_name="__main__"):
    return runpy.run_path(str(SCRIPTS / name), run_name=run_name)


@pytest.fixture
def small_budgets(monkeypatch, tiny):
    train, evaluate, render = rlrobot.train, rlrobot.evaluate, rlrobot.render

    def train_briefly(*arguments, seconds, set=None, **keywords):
        return train(*arguments, steps=100, set=tiny | (set or {}), **keywords)

    monkeypatch.setattr(rlrobot, "train", train_briefly)
    monkeypatch.setattr(
        rlrobot,
        "evaluate",
        lambda *args, **kwargs: evaluate(*args, **kwargs | {"episodes": 2, "threads": 1}),
    )
    monkeypatch.setattr(
        rlrobot, "render", lambda *args, **kwargs: render(*args, **kwargs | {"seconds": 0.2})
    )


@pytest.fixture(autouse=True)
def _restore_agent_registry():
    agents = dict(rlrobot.agents.registry.AGENTS)
    yield
    rlrobot.agents.registry.AGENTS.clear()
    rlrobot.agents.registry.AGENTS.update(agents)


def test_train_evaluate_and_render(small_budgets, capsys):
    for name in ("train_walker.py", "evaluate_on_terrain.py", "render_video.py"):
        run_script(name)
    assert "stairs_down" in capsys.readouterr().out
    assert Path("runs/dog/terrains.gif").exists()


@pytest.mark.slow
def test_a_custom_task_is_learned(no_compiler):
    run_script("custom_task.py", "custom_task")
    run = rlrobot.train("Puck-v0", steps=25_000, set={"hidden": (64, 64)}, threads=1)
    assert rlrobot.evaluate(run).results[0].success > 0.8


def test_a_custom_reward_term_is_logged(small_budgets):
    run_script("custom_reward.py")
    (log,) = Path("runs").glob("*/progress.csv")
    header, row = (line.split(",") for line in log.read_text().splitlines())
    assert float(row[header.index("reward/power")]) < 0


def test_a_custom_agent_trains_with_its_own_setting(small_budgets):
    run_script("custom_agent.py")
    run = rlrobot.Run("runs/Door-v0-dial-seed0")
    assert run.settings.learning["pessimism"] == 0.3
    assert "learning/value" in (run.path / "progress.csv").read_text()


def test_an_exported_policy_walks_without_rlrobot():
    policy = rlrobot.export("pretrained:quadruped-flat", "policy.onnx")
    script, model = SCRIPTS / "walk_with_onnx.py", SCRIPTS.parent / "assets" / "quadruped.xml"
    program = (
        "import runpy, sys; sys.modules.update(rlrobot=None, torch=None, gymnasium=None)\n"
        f"sys.argv[1:] = {[str(policy), str(model)]}; runpy.run_path({str(script)!r})"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    distance_m, height_m = map(float, re.findall(r"(\d\.\d\d) m", output))
    assert distance_m == pytest.approx(8, rel=0.1) and height_m > 0.25
