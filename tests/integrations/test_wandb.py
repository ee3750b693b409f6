import json
import struct
import sys
from pathlib import Path

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

import rlrobot
from rlrobot.integrations.wandb import WandbCallback

BLOCK_SIZE, HEADER_SIZE = 32768, 7
FULL_CHUNK, LAST_CHUNK = 1, 4


@pytest.fixture(scope="module", autouse=True)
def _use_offline_mode(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in ("META", "STATS", "MACHINE_INFO"):  # these probe the host and its cloud
            patch.setenv(f"WANDB_X_DISABLE_{name}", "true")
        for name in ("CACHE", "CONFIG", "DATA"):
            patch.setenv(f"WANDB_{name}_DIR", str(tmp_path_factory.mktemp("wandb")))
        yield
        wandb.teardown()


@pytest.fixture
def train(tiny, monkeypatch):
    monkeypatch.setattr("rlrobot.training.logs.LOG_INTERVAL_VECTOR_STEPS", 5)
    return lambda *callbacks: rlrobot.train(
        "Door-v0", steps=40, set=tiny, threads=1, out="door", callbacks=callbacks
    )


def read_records(path):
    """Return the records of an offline run, which is in LevelDB's log format, by their type."""
    data, offset, payload, records = path.read_bytes(), HEADER_SIZE, b"", {}
    while offset + HEADER_SIZE <= len(data):
        if (remaining := -offset % BLOCK_SIZE) < HEADER_SIZE:
            offset += remaining
        _, length, chunk_type = struct.unpack_from("<IHB", data, offset)
        offset += HEADER_SIZE + length
        payload += data[offset - length : offset]
        if chunk_type in (FULL_CHUNK, LAST_CHUNK):
            record, payload = Record.FromString(payload), b""
            name = record.WhichOneof("record_type")
            records.setdefault(name, []).append(getattr(record, name))
    return records


def read_offline_runs():
    paths = Path("door/wandb").glob("offline-run-*/*.wandb")
    return [read_records(path) for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns)]


def to_dict(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def test_rows_and_settings_are_logged_and_resume_continues_the_run(train):
    rows = []
    run = train(rows.append, WandbCallback(project="doors", config={"note": "a"}))
    rlrobot.resume(run, steps=60, threads=1, callbacks=[rows.append, callback := WandbCallback()])
    first, second = read_offline_runs()
    logged = [to_dict(record.item) for record in first["history"] + second["history"]]
    assert [row["steps"] for row in logged] == [20, 40, 60]
    for actual, expected in zip(logged, rows, strict=True):
        assert {key: actual[key] for key in expected} == pytest.approx(expected, nan_ok=True)
    assert any((item.glob_name, item.step_metric) == ("*", "steps") for item in first["metric"])

    started, resumed = first["run"][0], second["run"][0]
    assert (started.run_id, "doors", "door") == (
        resumed.run_id,
        resumed.project,
        started.display_name,
    )
    config = to_dict(started.config.update)
    assert (config["steps"], config["note"], config["learning"]["worlds"]) == (40, "a", 4)
    assert to_dict(resumed.config.update)["steps"] == 60
    assert first["exit"][0].exit_code == second["exit"][0].exit_code == 0 and callback.run is None


def test_wandb_failure_does_not_stop_training(train, monkeypatch, capsys):
    def fail(*_):
        raise ConnectionResetError("Connection lost")

    monkeypatch.setattr(wandb.Run, "log", fail)
    monkeypatch.setattr(wandb.Run, "finish", fail)
    run = train(WandbCallback())
    assert run.record["finished"] and run.record["steps"] == 40
    assert capsys.readouterr().err.count("Logging to W&B failed") == 1


def test_training_error_marks_the_wandb_run_as_failed(train):
    with pytest.raises(ZeroDivisionError):
        train(WandbCallback(), lambda row: 1 / 0)
    (records,) = read_offline_runs()
    assert (records["run"][0].project, records["exit"][0].exit_code) == ("rlrobot", 1)


def test_start_failure_names_its_cause_and_leaves_a_resumable_run(train):
    with pytest.raises(rlrobot.UsageError, match=r"Cannot start the W&B run.*project name"):
        train(WandbCallback(project="a/b"))
    Path("door/wandb.json").write_text("[]")
    with pytest.raises(rlrobot.UsageError, match=r"Cannot read .*wandb\.json"):
        rlrobot.resume("door", callbacks=[WandbCallback()])
    assert rlrobot.resume("door", threads=1).record["steps"] == 40


def test_unknown_argument_and_missing_library_are_reported(monkeypatch):
    with pytest.raises(rlrobot.UsageError, match="Did you mean project"):
        WandbCallback(projet="doors")
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(rlrobot.UsageError, match=r"pip install wandb$"):
        WandbCallback()
