"""A Slurm cluster of one node, kept in one folder. It has no authentication, so it needs a private network."""

import socket
import subprocess
from pathlib import Path

CONFIG = """\
ClusterName=geng
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName=worker NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=worker Default=YES State=UP
"""


class Cluster:
    def __init__(self, folder: Path):
        config = folder / "slurm.conf"
        config.write_text(CONFIG.format(host=socket.gethostname().partition(".")[0], folder=folder))
        self.env = {"SLURM_CONF": str(config), "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        with open(folder / "daemons.log", "wb") as log:
            self.daemons = [
                subprocess.Popen(argv, env=self.env, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
                for argv in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "worker"])
            ]

    def ask(self, *argv):
        return subprocess.run(argv, env=self.env, capture_output=True, encoding="utf-8", check=True).stdout.split()

    def idle(self):
        return self.ask("sinfo", "--noheader", "--format=%T") == ["idle"]

    def jobs(self):
        """The state of each job that has not ended."""
        return self.ask("squeue", "--noheader", "--format=%T")

    def close(self):
        self.ask("scancel", "--partition=main")
        for daemon in self.daemons:
            daemon.terminate()
        for daemon in self.daemons:
            daemon.wait()
