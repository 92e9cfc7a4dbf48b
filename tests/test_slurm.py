"""Sweeps on a real one-node Slurm of the test's own, on loopback. It needs Slurm's daemons, and root."""

import os
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import interp_physics as ip
from interp_physics.studies import slurm

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=1
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=spare Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
GRID = 'batch = 4\ntrajectories = 64\ntest_trajectories = 200\nmeasures = ["accuracy"]\n'


def wait_for(condition, what):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, f"waited too long for {what}"
        time.sleep(0.05)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    host = socket.gethostname().partition(".")[0]
    if os.geteuid() or not all(map(shutil.which, ["slurmctld", "slurmd", "munged", "sbatch"])):
        pytest.skip("Slurm's daemons are not on PATH, or this is not root")
    # The daemons listen on the address of the host's name.
    if not any(line.startswith("127.") and host in line.split() for line in open("/etc/hosts")):  # noqa: PTH123, SIM115
        pytest.skip("the host's name is not on loopback")
    folder = tmp_path_factory.mktemp("slurm")
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [server.getsockname()[1] for server in (first, second)]
    (folder / "slurm.conf").write_text(CONFIG.format(host=host, ports=ports, folder=folder))
    (folder / "munge.key").write_bytes(os.urandom(128))
    munge = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    commands = [["munged", "-Ff", f"--socket={folder}/munge.socket", *munge], ["slurmctld", "-D"], ["slurmd", "-D"]]
    with pytest.MonkeyPatch.context() as patch, (folder / "daemons.log").open("w") as log:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        daemons = []
        try:
            for command in commands:
                daemons.append(subprocess.Popen(command, stdout=log, stderr=log, cwd=folder))
                wait_for((folder / "munge.socket").exists, "munge")
            wait_for(lambda: "idle" in subprocess.getoutput("sinfo -h -o %t"), "the node")
            yield
        finally:
            subprocess.run(["scancel", "--me"], timeout=30)
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def test_a_sweep_resumes_after_preemption_and_matches_local_workers(cluster, tmp_path):
    grids = "[[grid]]\nsteps = 4000\n[[grid]]\nsteps = 30\nlearning_rate = 1e30\n"
    (file := tmp_path / "grid.toml").write_text(GRID + grids)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(ip.sweep, file, tmp_path / "slurm", slurm={"partition": "spare"})
        wait_for(lambda: running.done() or list(tmp_path.glob("slurm/runs/*/resume.safetensors")), "training")
        subprocess.run(["sbatch", "-p", "urgent", "-c", "2", "-o", os.devnull, "--wrap", "true"], check=True)
        local, found = ip.sweep(file, tmp_path / "local", workers=1), running.result(timeout=200)
    logs = "".join(log.read_text() for log in (tmp_path / "slurm" / "slurm").glob("*.err"))
    assert "DUE TO PREEMPTION" in logs and "TrainingDiverged" in found.runs.error[1] and not found.runs.error[0]
    assert found.file.read_text() == local.file.read_text()
    torch.testing.assert_close(
        *(ip.load(sweep.runs.folder[0]).state_dict() for sweep in (found, local)), rtol=0, atol=0
    )
    assert ip.sweep(file, tmp_path / "slurm", workers=1).skipped == 1


def test_a_job_that_is_cancelled_is_reported(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(slurm, "_SECONDS_BETWEEN_QUERIES", 1)
    (file := tmp_path / "grid.toml").write_text(GRID)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(
            ip.sweep, file, tmp_path / "out", slurm={"additional_parameters": {"begin": "now+600"}}
        )
        wait_for(lambda: running.done() or "spare" in subprocess.getoutput("squeue -h -o %P"), "the job")
        subprocess.run(["scancel", "--me"], check=True)
        assert "Slurm ended job" in running.result(timeout=30).runs.error[0]
    with pytest.raises(ip.InputError, match="partitoin"):
        ip.sweep(file, tmp_path / "out", slurm={"partitoin": "spare"})


def test_without_slurm_the_cause_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (tmp_path / "grid.toml").write_text(GRID)
    with pytest.raises(ip.InputError, match="not on the PATH"):
        ip.sweep(tmp_path / "grid.toml", tmp_path / "out", slurm={})
