"""A Ray cluster of two nodes with one CPU each, which uses only the loopback interface."""

import os
import secrets
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

PROGRAM = """
from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
worker = cluster.add_node(**node)
print(cluster.address, worker.all_processes["raylet"][0].process.pid, flush=True)
input()
"""


def kill_process_tree(root):
    """Kill the `psutil.Process` `root` and its descendants."""
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def start_cluster(home):
    """Yield the address, a client's variables, the root process and the second node's process."""
    # Without this file, Ray queries the cloud metadata service, even with usage statistics
    # disabled. The last variable stops it from looking up an external address.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    variables = os.environ | {
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_health_check_period_ms": "500",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, "-c", PROGRAM], env=variables, **pipes) as process:
        try:
            address, second_node = process.stdout.readline().split()
            yield address, variables, process, psutil.Process(int(second_node))
        finally:
            kill_process_tree(process)
