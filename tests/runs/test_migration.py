"""The runs that each release saved, which fixtures/make_archive.py archives, keep working."""

import json
import shutil
import tarfile
import tomllib
from importlib import import_module
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tomli_w

import rlrobot
from rlrobot.agents.registry import AGENTS, get_agent_class
from rlrobot.core.storage import read_arrays, write_arrays
from rlrobot.runs.log_file import read_log
from rlrobot.runs.migration import FORMAT

TESTS = Path(__file__).parent.parent
ARCHIVES = sorted((TESTS / "fixtures").glob("format*.tar.xz"))
# Another processor rounds differently.
TOLERANCE = {"rtol": 1e-3, "atol": 2e-4}
TIMING_COLUMNS = {"seconds", "steps_per_s"}


def get_archive_name(path):
    return path.name.removesuffix(".tar.xz")


def list_runs(archive_path):
    with tarfile.open(archive_path) as archive:
        paths = [Path(name) for name in archive.getnames() if name.endswith("/expected.json")]
    return [f"{get_archive_name(archive_path)}/{path.parent}" for path in paths]


RUN_NAMES = [name for path in ARCHIVES for name in list_runs(path)]


@pytest.fixture(scope="module")
def extracted_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archives")
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            archive.extractall(directory / get_archive_name(path), filter="data")
    return directory


@pytest.fixture
def copy_run(extracted_directory, monkeypatch):
    """A function that returns a copy of an archived run, and its expected.json."""
    monkeypatch.syspath_prepend(TESTS.parent / "scripts")
    monkeypatch.setitem(AGENTS, "dial", None)  # so that it is unregistered afterwards
    AGENTS["dial"] = import_module("custom_agent").Dial
    for module in ("custom_task", "custom_reward"):
        import_module(module)

    def copy(name, destination="run"):
        path = Path(shutil.copytree(extracted_directory / name, destination))
        return path, json.loads((path / "expected.json").read_text())

    return copy


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path: path.read_bytes() for path in paths}


def assert_actions(run, expected, key):
    actions = rlrobot.load(run, best=key == "best")(np.array(expected["observation"]))
    np.testing.assert_allclose(actions, expected[key], **TOLERANCE)


def resume_run(path, steps):
    return rlrobot.resume(path, steps=steps, device="cpu", threads=1)


def test_every_format_has_an_archive():
    expected = {f"format{number}" for number in range(1, FORMAT + 1)}
    assert expected <= {name.partition("/")[0] for name in RUN_NAMES}


@pytest.mark.parametrize("name", RUN_NAMES)
def test_an_archived_run_acts_evaluates_and_exports_without_being_changed(name, copy_run):
    path, expected = copy_run(name)
    files = read_files(path)
    for key in ("latest", "best"):
        assert_actions(path, expected, key)
    terrain = "flat" if name.endswith("curriculum") else None
    results = rlrobot.evaluate(path, terrain, episodes=1, out="results").results
    assert results and all(np.isfinite(result.return_mean) for result in results)
    if get_agent_class(rlrobot.Run(path).settings.agent).family != "tabular":
        session = onnxruntime.InferenceSession(str(rlrobot.export(path, "policy.onnx")))
        (actions,) = session.run(None, {"observation": np.float32(expected["observation"])})
        np.testing.assert_allclose(actions, expected["latest"], **TOLERANCE)
    assert read_files(path) == files


@pytest.mark.parametrize("name", RUN_NAMES)
def test_an_archived_run_resumes_as_its_release_did(name, copy_run):
    path, expected = copy_run(name)
    run = resume_run(path, expected["steps"])
    assert (run.record["format"], run.record["finished"]) == (FORMAT, True)
    assert_actions(run, expected, "resumed")
    row = read_log(path / "progress.csv")[-1]
    for column, text in expected["resumed_log_row"].items():
        if text and column not in TIMING_COLUMNS:
            np.testing.assert_allclose(row[column], float(text), err_msg=column, **TOLERANCE)


@pytest.mark.parametrize("name", RUN_NAMES)
def test_the_settings_of_an_archived_run_work_as_config(name, copy_run):
    path, expected = copy_run(name)
    env = expected["env"]
    env = str(path / "files" / env) if env.endswith(".toml") else env
    run = rlrobot.train(env, config=path / "settings.toml", steps=4, device="cpu")
    saved = tomllib.loads((path / "settings.toml").read_text())
    actual = tomllib.loads((run.path / "settings.toml").read_text())
    assert actual["agent"] == saved["agent"]
    assert actual["learning"].items() >= saved["learning"].items()
    assert actual["task"].get("reward", {}).items() >= saved["task"].get("reward", {}).items()
    assert run.policy().observation_space == rlrobot.load(path).observation_space


@pytest.mark.parametrize("archive", [get_archive_name(path) for path in ARCHIVES])
def test_an_archived_run_renders(archive, copy_run):
    path, _ = copy_run(f"{archive}/runs/imported_robot")
    files = read_files(path)
    video = rlrobot.render(path, out="clip.mp4", seconds=0.1, size="64x48")
    assert video.stat().st_size > 500 and read_files(path) == files


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-9])


def remove_entry(key):
    """Return a function that rewrites a safetensors file without an array or header entry."""

    def remove(path):
        arrays, header = read_arrays(path)
        del (arrays if key in arrays else header)[key]
        write_arrays(path, arrays, header)

    return remove


def edit_settings(edit):
    def write(path):
        table = tomllib.loads(path.read_text())
        edit(table)
        path.write_text(tomli_w.dumps(table))

    return write


@pytest.mark.parametrize(
    ("agent", "file_name", "damage", "cause"),
    [
        ("td3", "checkpoint.safetensors", truncate_file, "truncated"),
        ("td3", "checkpoint.safetensors", Path.unlink, "has no"),
        ("td3", "checkpoint.safetensors", remove_entry("tally"), "tally"),
        ("td3", "checkpoint.safetensors", remove_entry("learner:ring"), "ring"),
        ("td3", "checkpoint.safetensors", remove_entry("learner:agent.noise"), "noise"),
        ("td3", "checkpoint.safetensors", remove_entry("collector:last"), "last"),
        ("td3", "checkpoint.safetensors", remove_entry("collector:outcome"), "outcome"),
        ("sarsa", "checkpoint.safetensors", remove_entry("learner:values"), "values"),
        ("td3", "policy.safetensors", truncate_file, "truncated"),
        ("td3", "policy.safetensors", remove_entry("weight.1"), "weight.1"),
        ("td3", "policy.safetensors", remove_entry("action_space"), "action_space"),
        ("sarsa", "policy.safetensors", remove_entry("shifts"), "shifts"),
        ("td3", "settings.toml", lambda path: path.write_text("env = ["), "TOML"),
        ("td3", "settings.toml", Path.unlink, "No such file"),
        ("td3", "settings.toml", edit_settings(lambda table: table.pop("env")), "env"),
        ("td3", "settings.toml", edit_settings(lambda table: table.update(learning=3)), "int"),
        (
            "td3",
            "settings.toml",
            edit_settings(lambda table: table["learning"].update(discount=2)),
            "discount",
        ),
    ],
)
def test_a_damaged_format_1_file_is_named_and_the_run_is_unchanged(
    agent, file_name, damage, cause, copy_run
):
    path, expected = copy_run(f"format1/runs/{agent}")
    damage(path / file_name)
    files = read_files(path)
    with pytest.raises(rlrobot.UsageError) as error:
        rlrobot.load(path) if "policy" in file_name else resume_run(path, expected["steps"])
    message = str(error.value)
    assert file_name in message and cause in message and "\n" not in message
    assert read_files(path) == files


@pytest.mark.parametrize("replaced_count", [1, 2, 4])
def test_a_run_that_was_killed_while_its_files_were_replaced_resumes(replaced_count, copy_run):
    path, expected = copy_run("format1/runs/td3")
    migrated = resume_run(copy_run("format1/runs/td3", "migrated")[0], expected["steps"] - 20)
    names = "checkpoint.safetensors", "policy.safetensors", "best.safetensors", "settings.toml"
    for name in names[:replaced_count]:
        shutil.copy(migrated.path / name, path)
    assert rlrobot.Run(path).record["format"] == 1
    assert_actions(resume_run(path, expected["steps"]), expected, "resumed")
