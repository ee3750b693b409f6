"""Container limits, unusable GPUs, and the temporary directories of killed processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rlrobot
from rlrobot.agents import devices
from rlrobot.core import cgroups, machine
from rlrobot.core.temporary import create_temp_directory
from rlrobot.experiments.local import count_local_slots

GB = 10**9
# In each, 3 cores and 2 GB, of which 1.5 GB are used and 0.5 GB of those are reclaimable cache.
CGROUP_LAYOUTS = {
    "version 2, limited by a parent": {
        "membership": "0::/pod/container",
        "pod/container/cpu.max": "max 100000",
        "pod/container/memory.max": "max",
        "pod/cpu.max": "250000 100000",
        "pod/memory.max": 2 * GB,
        "pod/memory.current": 3 * GB // 2,
        "pod/memory.stat": f"anon {GB}\ninactive_file {GB // 2}",
    },
    "version 1, mounted as the root": {
        "membership": "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/",
        "cpu/cpu.cfs_quota_us": 300000,
        "cpu/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 2 * GB,
        "memory/memory.usage_in_bytes": 3 * GB // 2,
        "memory/memory.stat": f"total_inactive_file {GB // 2}",
    },
}


@pytest.mark.parametrize("layout", CGROUP_LAYOUTS)
def test_a_containers_limits_apply_and_are_shared_among_jobs(layout, tmp_path, monkeypatch):
    for name, content in CGROUP_LAYOUTS[layout].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(cgroups, "MOUNT_DIRECTORY", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    assert (machine.get_thread_count(None), machine.get_available_memory()) == (3, GB)
    with pytest.raises(rlrobot.UsageError, match=r"needs 1\.6 GB, and only 1\.0 GB is free"):
        rlrobot.train("Quadruped-v0", device="cpu", set={"replay_size": 2_000_000})
    assert count_local_slots(None, 1, GB // 10) == 3
    assert count_local_slots(None, 1, GB // 2) == count_local_slots(8, 1, GB // 2) == 2


def test_a_gpu_without_kernels_gives_the_cpu_or_an_error(tiny, monkeypatch, capsys):
    def create_ones(*size, device=None, create=torch.ones, **options):
        if device and torch.device(device).type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution\nDetails")
        return create(*size, device=device, **options)

    monkeypatch.setattr(torch, "ones", create_ones)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    devices._find_usable_gpu.cache_clear()
    try:
        run = rlrobot.train("Door-v0", steps=4, set=tiny)
    finally:
        devices._find_usable_gpu.cache_clear()
    assert (run.record["hardware"]["device"], run.settings.learning["batch_size"]) == ("cpu", 16)
    assert capsys.readouterr().err.count("no kernel image") == 1
    with pytest.raises(rlrobot.UsageError, match=r"no kernel image.*--device cpu"):
        rlrobot.train("Door-v0", steps=4, device="cuda")


def test_a_killed_owners_directory_is_removed_and_a_running_owners_is_kept(tmp_path):
    program = (
        "from pathlib import Path; from rlrobot.core.temporary import create_temp_directory\n"
        "with create_temp_directory(Path.cwd()) as directory:\n"
        "    print(directory, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as owner:
        directory = Path(owner.stdout.readline().strip())
        with create_temp_directory(tmp_path) as own, create_temp_directory(tmp_path):
            assert directory.is_dir() and own.is_dir()
        owner.kill()
    assert directory.is_dir()
    with create_temp_directory(tmp_path):
        pass
    assert not list(tmp_path.iterdir())
