"""Results are cached, pooled and compared by content, never by name."""

import re
import shutil
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rlrobot
from rlrobot.agents.registry import AGENTS
from rlrobot.runs.identity import hash_sources
from rlrobot.terrain.registry import TERRAINS

ASSETS = Path(__file__).parents[2] / "assets"
TABULAR_SETTINGS = {"worlds": 2}

pytestmark = pytest.mark.usefixtures("no_plot_images")


def write_report(runs, terrain=None, **arguments):
    arguments = {"episodes": 2, "clips": False} | arguments
    return rlrobot.report(runs, terrain, out="report.html", **arguments).read_text()


def list_seed_cells(page):
    return re.findall(r"&nbsp;[^<]*</td>\s*<td>([\d, ]+)</td>", page)


def test_results_in_another_env_have_separate_label_and_cache(capsys):
    run = rlrobot.train("CartBalance-v0", "sarsa", steps=4, set=TABULAR_SETTINGS)
    training_env_results = rlrobot.evaluate(run, "all", episodes=2)
    other = rlrobot.evaluate(run, "all", episodes=2, env="CartSwingUp-v0")
    assert (other.env, other.results[0].seen) == ("rlrobot/CartSwingUp-v0", False)
    assert len(list(run.path.glob("evaluations/*"))) == 2
    capsys.readouterr()
    page = write_report(run)
    assert "Evaluating" not in capsys.readouterr().err
    assert training_env_results.results[0].format_cells()["Return"] in page
    assert other.results[0].format_cells()["Return"] not in page


def test_changed_policy_or_setting_invalidates_cache(capsys):
    run, other = (
        rlrobot.train("Door-v0", "sarsa", steps=8, seed=seed, set=TABULAR_SETTINGS)
        for seed in (0, 1)
    )
    write_report(run, "mass:2")
    settings = run.path / "settings.toml"
    for change in (
        lambda: shutil.copyfile(other.policy_path, run.policy_path),
        lambda: settings.write_text(
            settings.read_text().replace("step_s = 0.005", "step_s = 0.004")
        ),
    ):
        capsys.readouterr()
        change()
        write_report(run, "mass:2")
        assert "Evaluating" in capsys.readouterr().err


def test_identical_policies_score_equally_despite_different_seen_levels():
    run = rlrobot.train("CartBalance-v0", "q-learning", steps=80_000, set="exploration_steps=4e4")
    copy = shutil.copytree(run, Path("copy"))
    text = (copy / "settings.toml").read_text()
    (copy / "settings.toml").write_text(re.sub(r"mass = \[[^]]*]", "mass = [1.0, 4.0]", text))
    page = write_report([run, copy], "unseen")
    assert re.search(r" beats .*?</td><td>0\.50<", page)
    first, second = re.findall(r"&nbsp;q-learning, mass=[\d.,]*</td><td>([\d.]+)<", page)
    assert first == second
    assert "mass:4<" not in page and "mass:6<" in page
    # In the other difficulty sweeps, each run has its own range of masses.
    assert "under different conditions: friction_up, friction_down, length_up" in page


def test_robots_are_identified_by_content(tiny):
    runs = []
    for seed, (name, stiffness) in enumerate([("dog", "25"), ("dog", "30"), ("renamed", "25")]):
        directory = shutil.copytree(ASSETS, Path(str(seed)), ignore=lambda *_: ["pretrained"])
        text = (directory / "quadruped.toml").read_text()
        (path := directory / f"{name}.toml").write_text(
            text.replace("rad = 25", f"rad = {stiffness}")
        )
        runs.append(rlrobot.train(path, steps=4, seed=seed, set=tiny))
    page = write_report(runs, "flat", episodes=1)
    assert list_seed_cells(page) == ["0, 2", "1"]
    assert len(set(re.findall(r"<h2>(dog\.toml \(\w+\))</h2>", page))) == 2


def test_heightmaps_are_identified_by_content(tiny):
    runs = []
    for seed, (name, height_m) in enumerate([("a", 0.1), ("a", 0.2), ("b", 0.1)]):
        np.save(f"{name}.npy", np.outer([1, 1], [0, height_m, 0]))
        runs.append(
            rlrobot.train("Hopper-v0", steps=4, seed=seed, terrain=f"{name}.npy:3x2", set=tiny)
        )
    assert list_seed_cells(write_report(runs, "flat", episodes=1)) == ["0, 2", "1"]


def test_env_factories_are_identified_by_content():
    def bind_gravity(gravity):
        return lambda: gym.make("Pendulum-v1", g=gravity)

    runs = [
        rlrobot.train(bind_gravity(gravity), "sarsa", steps=4, seed=seed, set=TABULAR_SETTINGS)
        for seed, gravity in enumerate([2, 10, 2])
    ]
    assert list_seed_cells(write_report(runs, env=bind_gravity(2), episodes=1)) == ["0, 2", "1"]


SCRIPT = """
import gymnasium as gym
SEED, GRAVITY = 0, 9.8
class Base(gym.Env):
    length = 1
class Pole(Base):
    def step(self, action):
        return GRAVITY * 2
make_env = lambda: Pole()
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("0, 9.8", "1, 9.8", True),
        ("class Base", "# A comment\n\nclass Base", True),
        ("9.8", "1.6", False),
        ("length = 1", "length = 2", False),
        ("* 2", "+ 2", False),
    ],
)
def test_script_hash_covers_only_what_its_env_uses(old, new, is_same):
    def hash_script(source):
        exec(source, namespace := {"__name__": "__main__"})
        return hash_sources(namespace["make_env"], {})

    assert (hash_script(SCRIPT) == hash_script(SCRIPT.replace(old, new))) == is_same


@pytest.mark.parametrize(
    ("name", "appended", "is_same"),
    [
        ("pole_env.py", "# A comment\nif __name__ == '__main__':\n    print(1)", True),
        ("pole_env.py", "GRAVITY = 1.6", False),
        ("pole_package/constants.py", "MASS = 2", False),
        ("pole.xml", "<!-- -->", False),
    ],
)
def test_module_hash_covers_imports_and_data_files(name, appended, is_same, monkeypatch):
    Path("pole_package").mkdir()
    Path("pole_package/__init__.py").write_text("from . import constants")
    Path("pole_package/constants.py").write_text("MASS = 1\n")
    Path("pole.xml").write_text("<mujoco/>")
    Path("pole_env.py").write_text(
        f"{SCRIPT}\ndef load():\n    import pole_package\n    'pole.xml'\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    env = import_module("pole_env").Pole
    before = hash_sources(env, {})
    with Path(name).open("a") as file:
        file.write(appended)
    assert (hash_sources(env, {}) == before) == is_same
    del sys.modules["pole_env"]


def test_hash_covers_env_arguments_and_registration(monkeypatch):
    hashes = {hash_sources(partial(gym.make, "Pendulum-v1", g=g), {}) for g in (1, 2)}
    for steps in (5, 6):
        spec = gym.envs.registration.EnvSpec("A-v0", "toys:Guessing", max_episode_steps=steps)
        monkeypatch.setitem(gym.registry, "A-v0", spec)
        hashes |= {hash_sources("A-v0", {}), hash_sources(lambda: gym.make("A-v0"), {})}
        Path("robot.xml").write_text(str(steps))
        hashes.add(hash_sources("Ant-v5", {"xml_file": "./robot.xml"}))
    assert len(hashes) == 8


@pytest.mark.parametrize(
    ("script", "env", "agent"),
    [
        ("custom_task", "Puck-v0", "sac"),
        ("custom_reward", "FrugalQuadruped-v0", "sac"),
        ("custom_agent", "Door-v0", "dial"),
    ],
)
def test_training_does_not_change_script_hash(script, env, agent, tiny, monkeypatch):
    monkeypatch.setattr(gym.envs.registration, "registry", registry := dict(gym.registry))
    monkeypatch.setattr(gym, "registry", registry)
    monkeypatch.setitem(AGENTS, "dial", None)
    source = (ASSETS.parent / "scripts" / f"{script}.py").read_text().partition("if __name__")[0]
    hashes = set()
    for seeds in ([0, 1], [2]):
        registry.pop(env, None)
        exec(source, {"__name__": "__main__"})
        for seed in seeds:
            run = rlrobot.train(env, agent, steps=48, seed=seed, set=tiny | {"lookahead": True})
            hashes.add(run.record["content_hash"])
    assert len(hashes) == 1


def test_a_registered_terrain_is_identified_by_its_generator(walker_run, monkeypatch):
    monkeypatch.setitem(TERRAINS, "bumps", None)  # so that it is removed afterwards
    content_hashes = []
    for height_m in (0.0, 0.0, 0.1):
        rlrobot.register_terrain("bumps", lambda *_, h=height_m: h * np.eye(4), [1, 2])
        results = rlrobot.evaluate(walker_run, "bumps:1", episodes=1, out="results")
        content_hashes.append(results.content_hash)
    assert content_hashes[0] == content_hashes[1] != content_hashes[2]
