"""A real Slurm cluster of one node, on loopback, with all its files in one folder."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from helpers import wait_until

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
_CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=2
PartitionName=test Nodes=localhost Default=YES GraceTime=3
PartitionName=urgent Nodes=localhost PriorityTier=2
"""


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.strip()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running(folder):
    """SLURM_CONF must name slurm.conf in `folder`."""
    ports = _free_port(), _free_port()
    (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder, ports=ports))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would need systemd
    (folder / "munge.key").write_bytes(os.urandom(64))
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munge = [f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items()]
    with ExitStack() as stack, (folder / "daemons.log").open("w") as log:

        def start(*words):
            daemon = stack.enter_context(subprocess.Popen(words, stdout=log, stderr=log))
            stack.callback(daemon.terminate)

        start("munged", "--foreground", "--force", *munge)
        wait_until((folder / "munge.socket").exists, seconds=20)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        wait_until(lambda: slurm("sinfo", "-h", "-o", "%t") == "idle", seconds=40)
        try:
            yield
        finally:
            slurm("scancel", "--partition=test")
            wait_until(lambda: not slurm("squeue", "-h"), seconds=60)
