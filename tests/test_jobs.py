"""The containers' own commands, as local processes: a head, a worker and a real `ray job submit`.

JOB_OVERRIDES adds settings to the job.
"""

import json
import os
import shlex
import shutil
import subprocess
import threading

import pytest
import yaml
from support.chaos import title
from support.clusters import HEAD, ROOT, local_cluster
from support.program import read, rows

SERVICES = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
REQUEST = "Then say, in <sure> & </sure>, how sure you are; $HOME is (not) `expanded`."


def watch_actors(cluster, seen, stop):
    while not stop.wait(2):
        for node, names in enumerate(seen):
            names |= {title(each).split(".")[0] for each in cluster.processes(node)}


def test_the_smoke_run_as_a_job_on_two_nodes(tmp_path):
    overrides = [f"protocol.confidence_request={REQUEST}", "run=runs/first job"]
    overrides += ["protocol.tags=[think, search, information, answer]", "grpo.max_staleness=1"]
    overrides += shlex.split(os.environ.get("JOB_OVERRIDES", ""))
    seen, stop = (set(), set()), threading.Event()
    with local_cluster() as cluster:
        cluster.env["CAS_OUTPUTS"] = str(tmp_path)  # as the image does, for its volume
        local = {
            "head:": f"{HEAD}:",
            "0.0.0.0": HEAD,
            "6379": cluster.port,
            "8265": cluster.job_port,
        }
        for name in ("head", "worker"):
            command = shlex.join(SERVICES[name]["command"])
            for inside, here in local.items():
                command = command.replace(inside, str(here))
            cluster.start(*shlex.split(command))

        health = SERVICES["head"]["healthcheck"]["test"][1:]
        assert cluster.run(*health).returncode == 0
        stranger = cluster.run(*health, env=cluster.env | {"RAY_AUTH_TOKEN": "0" * 64})
        assert (stranger.returncode, "token" in stranger.stderr) == (1, True)

        threading.Thread(target=watch_actors, args=(cluster, seen, stop), daemon=True).start()
        job = cluster.run(*SERVICES["job"]["entrypoint"], *SERVICES["job"]["command"], *overrides)
        stop.set()
        assert job.returncode == 0, job.stdout + job.stderr

    run = tmp_path / "runs/first job"
    assert f"Run folder: {run}\n" in job.stdout
    assert read(run / "summary.json")["finished"]
    assert (run / "model/model.safetensors").is_file()
    saved = yaml.safe_load((run / "config.yaml").read_text())["protocol"]
    assert saved["confidence_request"] == REQUEST
    assert {(row["step"], row["policy_version"]) for row in rows(run / "episodes")} == {
        (1, 0),
        (2, 0),
    }
    roles = [names & {"ray::RolloutWorker", "ray::LearnerRank"} for names in seen]
    assert all(roles) and len(set.union(*roles)) == 2


def test_relative_outputs_leave_rays_copy_of_the_working_directory(tmp_path, monkeypatch):
    from cas_dist.config.loading import load_config

    (copy := tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1").mkdir(parents=True)
    (copy / "q.jsonl").touch()
    monkeypatch.chdir(copy)
    monkeypatch.setenv("HOME", str(tmp_path))
    config = load_config(["run=a", "index=b", "out=c", "questions=q.jsonl"])
    outputs = [config.run, config.index, config.out, config.cache]
    assert outputs == [f"{tmp_path}/cas_outputs/{name}" for name in ("a", "b", "c", "runs/cache")]
    assert config.questions == f"{copy}/q.jsonl"


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_compose_is_valid_private_and_roomy():
    files = "-f", "compose.yaml", "-f", "compose.sandbox.yaml"
    command = ["docker-compose", *files, "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, cwd=ROOT / "docker"))["services"]
    assert [port["host_ip"] for each in services.values() for port in each.get("ports", [])] == [
        "127.0.0.1"
    ]
    for service in services.values():
        assert (service["init"], service["environment"]["RAY_AUTH_MODE"]) == (True, "token")
        assert int(service["shm_size"]) > 2e9
    assert "seccomp=unconfined" in services["worker"]["security_opt"]
    assert "security_opt" not in SERVICES["worker"]
