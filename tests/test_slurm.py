"""Sweeps on a real one-node Slurm of the test's own, on loopback. It needs Slurm's daemons, and root."""

import os
import pickle
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import submitit
import torch

import interp_physics as ip
from interp_physics.studies import slurm
from interp_physics.studies.slurm_options import for_submitit, from_words
from interp_physics.studies.workers import Workers, run_jobs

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
MaxArraySize=3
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
    shutil.copy(Path(__file__).parents[1] / "examples" / "lorenz.py", tmp_path)
    grids = '[[grid]]\nworld = "lorenz.py:Lorenz"\nsteps = 4000\n'
    grids += "[[grid]]\nsteps = 30\nlearning_rate = 1e30\n"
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
    monkeypatch.setattr(slurm, "_SECONDS_FOR_FILES", 0)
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


def test_more_jobs_than_an_array_holds_run_as_the_options_ask(cluster, tmp_path):
    """The jobs end in their `setup`, with a result written by hand, so that none waits for torch to be imported."""
    (tmp_path / "result").write_bytes(pickle.dumps(("success", None)))
    name = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
    words = [
        *("time=02:00:00", "use-srun=false", "array_parallelism=1", "exclusive=false", "comment=007"),
        f"setup=cd {tmp_path}; squeue -h -j {name} -o '%l %k' > seen-{name}",
        "setup=mkdir busy || touch overlap; sleep 0.3; rmdir busy",
        f"setup=cp result draft; mv draft logs/{name}_0_result.pkl; exit",
    ]
    workers = Workers.of(None, "cpu", slurm.cluster(tmp_path / "logs", "cpu", from_words(words)))
    assert dict(run_jobs(print, range(5), workers, lambda: None)) == dict.fromkeys(range(5))
    assert not (tmp_path / "overlap").exists(), "the node has room for two, but one at a time was asked for"
    assert [file.read_text() for file in tmp_path.glob("seen-*")] == ["2:00:00 007\n"] * 5
    scripts = [file.read_text() for file in (tmp_path / "logs").glob("*.sh")]
    assert any("--array=0-2%1" in script for script in scripts) and not any("srun" in script for script in scripts)


@pytest.mark.parametrize(("largest", "at_once"), [(1001, 256), (1001, 4), (100, 256), (1, 3)])
def test_1500_jobs_keep_to_the_array_size_and_the_cap(largest, at_once, monkeypatch):
    """A stand-in for Slurm, in which a few running jobs end whenever the sweep looks."""
    arrays, done, busy = [], set(), []

    class Task:
        def __init__(self, job):
            self.job_id = job
            self.paths = SimpleNamespace(result_pickle=SimpleNamespace(exists=lambda: job in done))

        def exception(self):
            return None

    def map_array(function, jobs):
        assert len(jobs) <= largest
        arrays.append(list(jobs))
        return [Task(job) for job in jobs]

    def advance(seconds):
        running = [job for array in arrays for job in array[:at_once]]
        busy.append(len(running))
        done.update(running[::3])
        arrays[:] = filter(None, ([job for job in array if job not in done] for array in arrays))

    monkeypatch.setattr(slurm, "_ask", lambda *command: f"MaxArraySize            = {largest}\n")
    monkeypatch.setattr(slurm, "time", SimpleNamespace(sleep=advance, monotonic=lambda: 0))
    executor = SimpleNamespace(map_array=map_array, update_parameters=dict)
    ended = slurm.Cluster(executor, None).run(print, range(1500), at_once, lambda: None)
    assert sorted(job for job, _ in ended) == list(range(1500)) and max(busy) == at_once


def test_files_are_awaited_for_a_limited_time(monkeypatch):
    monkeypatch.setattr(slurm, "_SECONDS_BETWEEN_LOOKS", 0.01)
    answers = [True, False, False]
    slurm.await_files(answers.pop)
    assert not answers
    monkeypatch.setattr(slurm, "_SECONDS_FOR_FILES", 0.05)
    slurm.await_files(lambda: False)


def test_a_result_that_shows_late_is_not_lost(tmp_path, monkeypatch):
    """As on NFS: the job has left the queue, and its files cannot be seen yet."""
    task = submitit.SlurmJob(tmp_path, "7")
    monkeypatch.setattr(slurm, "_ask", lambda *command: "")
    monkeypatch.setattr(slurm, "_SECONDS_BETWEEN_QUERIES", 0)
    monkeypatch.setattr(slurm, "_SECONDS_BETWEEN_LOOKS", 0.01)
    (tmp_path / "draft").write_bytes(pickle.dumps(("success", None)))
    threading.Timer(0.3, (tmp_path / "draft").rename, [task.paths.result_pickle]).start()
    executor = SimpleNamespace(map_array=lambda *_: [task], update_parameters=dict)
    assert list(slurm.Cluster(executor, None).run(print, ["job"], 1, lambda: None)) == [("job", None)]


@pytest.mark.parametrize(
    ("word", "value"),
    [
        *zip(["time=90", "time=90:30", "time=02:00:00", "time=unlimited"], [90, 91, 120, 0], strict=True),
        *zip(["time=1-12", "time=1-0:30", "time=2-00:00:01"], [2160, 1470, 2881], strict=True),
        ("use_srun=false", False),
        ("stderr-to-stdout=True", True),
        ("exclusive=no", None),
        ("exclusive=user", "user"),
        ("account=007", "007"),
        ("gpus_per_node=a100:1", "a100:1"),
        ("setup=export A=1,2", ["export A=1,2"]),
        ("srun_args=--cpu-bind none", ["--cpu-bind", "none"]),
        ('additional_parameters={"begin": "now+60"}', {"begin": "now+60"}),
    ],
)
def test_an_option_means_the_same_as_text_and_as_a_value(word, value):
    typed = for_submitit(from_words([word]))
    assert list(typed.values()) == [value] and for_submitit(typed) == typed


@pytest.mark.parametrize(
    "words", ["time=2h", "time=-5", "use_srun=maybe", "array_parallelism=0", "nodes=2", "time=1 time=2", "time="]
)
def test_a_bad_option_is_named(words):
    with pytest.raises(ip.InputError, match=words.partition("=")[0]):
        for_submitit(from_words(words.split()))


def test_two_caps_that_differ_are_refused():
    assert Workers.of(None, "cpu", slurm.Cluster(None, 4)).count == 4
    with pytest.raises(ip.InputError, match="Give one"):
        Workers.of(8, "cpu", slurm.Cluster(None, 4))


def test_without_slurm_the_cause_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (tmp_path / "grid.toml").write_text(GRID)
    with pytest.raises(ip.InputError, match="not on the PATH"):
        ip.sweep(tmp_path / "grid.toml", tmp_path / "out", slurm={})
