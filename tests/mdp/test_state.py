"""The state of an environment: exact after a round trip through a file, and after migration."""

import json
import random
import runpy
import tarfile
import threading
import tomllib
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tomli_w
import torch
from rlrobot.envs.walkers import Quadruped
from toys import Counting

import rlrobot
from rlrobot.core.state import read_state, write_state
from rlrobot.core.storage import read_arrays
from rlrobot.mdp.registry import get_task_class
from rlrobot.mdp.vector_env import TaskVectorEnv
from rlrobot.runs.files import replace_paths
from rlrobot.runs.migration.tasks import migrate_env_state, migrate_task_settings

ROOT = Path(__file__).parents[2]
# For each run of the fixture, the sums of `record_steps` from its checkpoint in release 0.1.0.
RELEASE_SUMS = json.loads((Path(__file__).parent / "format1_steps.json").read_text())


def record_steps(envs, count=40):
    rng, rows = np.random.default_rng(0), []
    for _ in range(count):
        *results, info = envs.step(rng.uniform(-1, 1, envs.action_space.shape))
        rows.append(np.column_stack([*results, info.get("privileged", results[1])]))
    return np.array(rows)


def assert_resumes_exactly(task, **settings):
    original, resumed = (TaskVectorEnv(task, 6, threads=1, **settings) for _ in range(2))
    original.reset(seed=0)
    resumed.reset(seed=1)
    record_steps(original, 23)
    write_state(Path("state"), state := original.state_dict())
    resumed.load_state_dict(read_state(Path("state")))
    np.testing.assert_array_equal(record_steps(resumed), record_steps(original))
    return state


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Quadruped", {"terrain": "curriculum:rough:0.02,payload:0.1", "ramp_steps": 200}),
        ("Hopper", {"observations": "gravity[-3]", "control_period_s": 0.005, "latency_s": 0.02}),
        *[(name, {"mass": (1, 2)}) for name in ("Door", "CartSwingUp", "CartStop")],
    ],
)
def test_built_in_tasks_resume_exactly_without_attribute_names(name, settings):
    state = assert_resumes_exactly(get_task_class(f"rlrobot/{name}-v0"), **settings)
    assert state["task"]["attributes"] == {}


@dataclass(slots=True)
class Filter:
    value: np.ndarray
    task: object = None


@pytest.mark.parametrize("base", [Counting, Quadruped])
def test_a_users_attributes_resume_exactly(base):
    class Stateful(base):
        __module__ = "numpy_tasks"

        def prepare(self):
            super().prepare()
            self.total, self.table, self.recent = 0, {1: 0.0, "inf": np.inf}, deque([0], 3)
            self.tensor, self.filter = torch.zeros(2), Filter(np.zeros(2), self)
            self.rngs = [np.random.default_rng(), random.Random(), np.random.RandomState()]
            self.column, self.alias = self.filter.value[:1], self.action
            self.qvel, self.last_qpos = self.worlds.qvel, self.worlds.qpos

        def sense(self, env_ids):
            super().sense(env_ids)
            self.total += 1
            self.table[1] += sum(rng.random() for rng in self.rngs)
            self.recent.append(np.float32(self.table[1]))
            self.tensor += 1
            self.filter.value += self.alias.sum() + self.qvel.sum() + self.last_qpos.sum()
            self.last_qpos = self.worlds.qpos.copy()
            self.alias, self.late = self.action.copy(), getattr(self, "late", 0) + 2

        def observe(self):
            values = [self.total, self.table[1], *self.tensor.tolist(), *self.column]
            values += [sum(self.recent), getattr(self, "late", 0), self.filter.task is self]
            return np.tile(values, (self.num_envs, 1))

    assert_resumes_exactly(Stateful)


class Locked(Counting):
    def prepare(self):
        self.helpers = {"lock": threading.Lock()}
        self.total = 0

    def observe(self):
        self.total += 1
        return super().observe() + self.total


def test_a_format1_checkpoint_restores_a_users_arrays(format1_runs):
    arrays, header = read_arrays(format1_runs / "custom_task/checkpoint.safetensors")
    arrays = {key[7:]: array for key, array in arrays.items() if key.startswith("worlds:")}
    arrays |= {"env/task/length": np.ones(4), "env/task/filter/value": np.full(2, 7.0)}
    envs = gym.make_vec("Puck-v0", 4)
    envs.task.filter = Filter(value := np.zeros(2))
    envs.load_state_dict(migrate_env_state(arrays, header["random"]))
    assert (envs.task.length.tolist(), value.tolist()) == ([1] * 4, [7, 7])


def test_an_attribute_that_cannot_be_saved_is_named():
    with pytest.raises(rlrobot.UsageError, match=r"Locked\.helpers\['lock'\] is a lock"):
        TaskVectorEnv(Locked).state_dict()
    assert_resumes_exactly(type("Listed", (Locked,), {"unsaved_attributes": ("helpers",)}))


def test_a_task_can_save_its_state_explicitly():
    members = {"state_dict": lambda task: {"total": task.total}}
    with pytest.raises(rlrobot.UsageError, match="needs a matching load_state_dict"):
        TaskVectorEnv(type("Half", (Locked,), members)).state_dict()
    members["load_state_dict"] = lambda task, state: vars(task).update(state)
    assert_resumes_exactly(type("Explicit", (Locked,), members))
    members["state_dict"] = lambda task: {"total": {1}}
    with pytest.raises(rlrobot.UsageError, match=r"state_dict\(\)\['total'\] is \{1\}"):
        TaskVectorEnv(type("Invalid", (Locked,), members)).state_dict()


@pytest.fixture(scope="module")
def format1_runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format1")
    with tarfile.open(ROOT / "tests/fixtures/format1.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    for name in ("custom_task.py", "custom_reward.py"):
        runpy.run_path(str(ROOT / "scripts" / name))
    return directory / "runs"


@pytest.mark.parametrize("name", RELEASE_SUMS)
def test_a_format1_task_migrates_and_steps_on_as_in_its_release(name, format1_runs):
    directory = format1_runs / name
    config = tomllib.loads((directory / "settings.toml").read_text())
    old = replace_paths(config["task"], lambda path: directory / path)
    migrated = migrate_task_settings(old)
    changed = {"geom_pool": False} if "terrain" in old else {}
    new = get_task_class(config["env"]).configure(old | changed).model_dump(exclude_none=True)
    assert tomllib.loads(tomli_w.dumps(migrated)) == tomllib.loads(tomli_w.dumps(new))
    assert migrate_task_settings(migrated) == migrated

    arrays, header = read_arrays(directory / "checkpoint.safetensors")
    arrays = {key[7:]: array for key, array in arrays.items() if key.startswith("worlds:")}
    envs = gym.make_vec(config["env"], 4, threads=1, **migrated)
    envs.reset(seed=0)
    envs.load_state_dict(migrate_env_state(arrays, header["random"]))
    np.testing.assert_array_equal(
        envs.task.observe().astype(np.float32), arrays["env/_observation"]
    )
    actual = np.abs(record_steps(envs, 20)).sum(axis=(0, 2))
    np.testing.assert_allclose(actual, RELEASE_SUMS[name], rtol=1e-5)
