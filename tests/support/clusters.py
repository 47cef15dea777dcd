"""Ray clusters of several nodes on this machine's loopback, started by the real launch/node.sh."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from huggingface_hub.constants import HF_HUB_CACHE

ROOT = Path(__file__).parents[2]
HEAD = "127.0.0.2"  # Ray would replace 127.0.0.1 by the machine's outer address


def free_port():
    with socket.create_server((HEAD, 0)) as probe:
        return probe.getsockname()[1]


class Cluster:
    def __init__(self, folder):
        self.folder, self.nodes = folder, []
        self.port, self.job_port = free_port(), free_port()
        self.address = f"{HEAD}:{self.port}"
        # As in the image: without this file, a head asks cloud metadata services where it is.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.env = os.environ | {
            "HOME": str(folder),
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(folder / "token"),
            "RAY_API_SERVER_ADDRESS": f"http://{HEAD}:{self.job_port}",
        }

    def start(self, *command):
        """With what nodes on one host must not share. Returns once the node has joined."""
        own = [f"--node-ip-address=127.0.0.{2 + len(self.nodes)}", "--num-cpus=2"]
        own += [f"--dashboard-agent-listen-port={free_port()}"]
        own += ["--min-worker-port=0", "--max-worker-port=0"]
        own += [f"--temp-dir={self.folder}/ray"] * (not self.nodes)
        log = self.folder / f"node-{len(self.nodes)}.log"
        with log.open("w") as file:
            options = {"env": self.env | {"PYTHONUNBUFFERED": "1"}, "stdout": file, "stderr": file}
            self.nodes.append(node := psutil.Popen([*command, *own], cwd=ROOT, **options))
        deadline = time.monotonic() + 120
        while "Ray runtime started" not in log.read_text():
            assert node.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)

    def add(self, gpus, hiding=None):
        role = ["--head", f"--port={self.port}", "--include-dashboard=false"]
        role = [f"--address={self.address}"] if self.nodes else role
        view = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", str(hiding)] if hiding else []
        sizes = f"--num-gpus={gpus}", "--object-store-memory=100000000"
        self.start(*view, "launch/node.sh", *role, *sizes)

    def run(self, *command, **options):
        options = {"env": self.env, "cwd": ROOT, "timeout": 1200} | options
        return subprocess.run(command, capture_output=True, text=True, **options)

    def processes(self, node):
        return [self.nodes[node], *self.nodes[node].children(recursive=True)]


@contextmanager
def local_cluster():
    with tempfile.TemporaryDirectory(prefix="cas") as folder:  # short, for Ray's socket names
        cluster = Cluster(Path(folder))
        try:
            yield cluster
        finally:
            started = [each for n in range(len(cluster.nodes)) for each in cluster.processes(n)]
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(started, timeout=3)
