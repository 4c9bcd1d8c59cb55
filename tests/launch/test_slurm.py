import os
import shutil
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import contents, only_run, own_method, read_json, start, tiny_bench, wait_until
from slurm_node import PROGRAMS, running, slurm

from seqsym.launch.slurm import Cluster

BENCH = tiny_bench()
SLURM = "--slurm test --slurm-gpus 0 --slurm-cpus 1"


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory):
    if not all(map(shutil.which, PROGRAMS)) or os.geteuid():
        pytest.skip("needs root, and Debian's slurm-wlm and munge")
    folder = tmp_path_factory.mktemp("slurm")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        with running(folder):
            yield


def on_a_cluster(test):
    return pytest.mark.slow(pytest.mark.usefixtures("_cluster")(test))


def weights(folder):
    return {run.parent.name: run.read_bytes() for run in Path(folder).glob("*/weights.safetensors")}


def test_slurm_needs_a_tier_and_a_cluster(cli, monkeypatch):
    assert "needs --tier" in cli.refuses("bench --method msp --slurm test")
    monkeypatch.setenv("PATH", "")
    assert "no sbatch" in cli.refuses(BENCH, SLURM)


@on_a_cluster
def test_an_array_gives_the_weights_of_one_machine(cli):
    command = f"{BENCH} --steps 3 --seeds 1,2"
    assert "Slurm refused" in cli.refuses(command, SLURM, "--slurm nowhere")
    printed = cli(command, SLURM)
    assert "Sent 2 job(s)" in printed.stderr
    assert "equivariance" in printed.stdout
    cli(command, "--out here")
    assert weights("runs") == weights("here") != {}
    assert "Sent" not in cli(command, SLURM).stderr


@on_a_cluster
def test_a_job_that_is_preempted_or_out_of_time_saves_itself_and_is_requeued(cli):
    pause = "__import__('time').sleep(0.05 * __import__('os').path.exists('slow'))"
    command = tiny_bench(own_method(f"def after_step(s, step): {pause}"), steps=4000)
    Path("slow").touch()
    launcher = start(f"{command} {SLURM}")

    def logs():
        return "".join(path.read_text() for path in Path("runs/.slurm").glob("*.err"))

    def go_again(times):
        wait_until(lambda: slurm("squeue", "-h", "-j", job, "-o", "%t") == "PD")
        assert logs().count("Stopped at step") >= times
        time.sleep(2)  # Slurm refuses a job whose credential is as old as its revocation.
        slurm("scontrol", "update", f"jobid={job}", "starttime=now")
        wait_until(lambda: logs().count("Resuming at step") == times)

    wait_until(lambda: any(Path().glob("runs/*/log.jsonl")))
    job = slurm("squeue", "-h", "-o", "%i")
    slurm("sbatch", "--partition=urgent", "--cpus-per-task=2", "--wrap=true")
    go_again(1)
    assert "so training goes on" in logs()
    before = (only_run() / "log.jsonl").read_text()
    wait_until(lambda: (only_run() / "log.jsonl").read_text() != before)
    slurm("scancel", "--signal=USR2", job)  # This is the warning before the time limit.
    go_again(2)
    Path("slow").unlink()
    assert "copy-last" in launcher.communicate(timeout=120)[0]
    cli(command, "--out here")
    assert weights("runs") == weights("here")


@on_a_cluster
def test_an_array_writes_the_bytes_of_one_machine(cli):
    command = "generate mnist-bg --source sample --count 10 --shard-size 4"
    assert "Cannot download mnist" in cli.refuses("generate mnist", SLURM)
    assert "Sent 3 job(s)" in cli(command, SLURM, "--slurm-jobs 3 --out there").stderr
    cli(command, "--out here")
    assert contents("there") == contents("here")


def test_a_job_whose_files_show_late_is_not_taken_for_killed(monkeypatch):
    job = SimpleNamespace(job_id="7_0", paths=SimpleNamespace(stderr="7.err"))
    monkeypatch.setattr(Cluster, "_submit", lambda *_: [job])
    monkeypatch.setattr("seqsym.launch.slurm._queued", lambda _: False)
    monkeypatch.setattr(time, "sleep", lambda _: Path("7_0.end").touch())
    assert Cluster("test", 1, 0, 1).run([print], Path()) == [None]


@on_a_cluster
def test_any_option_reaches_sbatch(cli):
    command = f"{BENCH} --steps 1 {SLURM} --slurm-option comment=mine --slurm-option"
    assert "NAME=VALUE" in cli.refuses(command, "=")
    assert "Invalid feature" in cli.refuses(command, "constraint=h100")


@on_a_cluster
@pytest.mark.parametrize(("cpus", "options"), [(2, []), (1, ["cpus-per-task=2"])])
def test_a_job_has_all_the_cores_that_were_asked_for(monkeypatch, cpus, options):
    # Our node binds no task to its cores. With this, it gives srun only what srun itself asks for.
    monkeypatch.setenv("SLURM_EXACT", "1")
    work = partial(os.system, "echo $SLURM_CPUS_ON_NODE > cores")
    assert Cluster("test", 5, 0, cpus, options=options).run([work], Path("logs")) == [None]
    assert Path("cores").read_text() == "2\n"


def test_a_finished_run_is_sent_again_only_for_a_score_that_it_lacks(cli, monkeypatch):
    sent = []
    monkeypatch.setattr(Cluster, "check", lambda _: None)
    monkeypatch.setattr(Cluster, "run", lambda _, work, logs: [sent.append(job()) for job in work])
    Path("own.py").write_text("import seqsym\n@seqsym.score()\ndef s(model, splits): return 37")
    cli(BENCH, "--dev")
    for _ in range(2):
        cli(BENCH, "--dev", SLURM, "--score own.py:s")
    assert read_json(only_run() / "result.json")["metrics"]["own"] == {"s": 37}
    assert len(sent) == 1
