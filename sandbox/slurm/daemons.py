"""Runs Debian's slurmctld, slurmd and munged, each in namespaces of its own. Nothing is installed."""

import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gpugate.util.errors import GpugateError
from sandbox.processes import Command
from sandbox.programs import unpacked_with_libraries
from sandbox.shell import run, wait_for

PROLOG = Path(__file__).with_name("prolog.sh")  # a link to the example, so that a wheel has it too
START = Path(__file__).with_name("start.sh")
CONTROLLER = "slurmctld"  # also its host's name

_CONFIGURATION = """\
ClusterName=sandbox
SlurmctldHost=slurmctld({address})
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
GresTypes=gpu
ReturnToService=2
Prolog=/etc/slurm/prolog.sh
SchedulerParameters=nohold_on_prolog_fail,batch_sched_delay=0,sched_interval=1
# A requeued job waits until its credential has expired.
AuthInfo=cred_expire=10
PartitionName=all Nodes=ALL Default=YES
"""
# Process 1 of the namespaces. It ends, and the daemons with it, when its owner closes standard input.
_ISOLATE = """
    set -e
    echo "$1" > /proc/sys/kernel/hostname; shift
    mount -t tmpfs -o mode=755 tmpfs /run
    for folder in usr etc; do
      mkdir /run/$folder /run/$folder.work
      mount -t overlay -o lowerdir=/$folder,upperdir=/run/$folder,workdir=/run/$folder.work overlay /$folder
    done
    "$@" &
    read -r _
"""


def packages() -> Path:
    return unpacked_with_libraries("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "munge")


class SlurmNode(NamedTuple):
    flags: frozenset[str]  # such as IDLE and DRAIN
    reason: str


class Host:
    """One daemon with its munged. `inside` enters the network namespace that it is to use."""

    def __init__(
        self, name: str, command: Command, inside: Command, log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        namespaces = ["--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc", "--kill-child"]
        with log.open("a") as output:
            self._process = subprocess.Popen(
                [*inside, "unshare", *namespaces, "bash", "-c", _ISOLATE, "bash", name, *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, **(env or {})},
            )
        pid = self._process.pid
        self.inside: Command = ["nsenter", f"--target={pid}", "--net", "--mount", "--uts"]
        self.inside = [*self.inside, f"--pid=/proc/{pid}/ns/pid_for_children"]

    def stop(self) -> None:
        self._process.communicate(timeout=30)


class Slurm:
    """A Slurm cluster's configuration, and the commands of its users and administrators."""

    def __init__(self, folder: Path, address: str, nodes: Mapping[str, str]) -> None:
        """`nodes` has each node's address by its name."""
        self.folder = folder
        folder.mkdir()
        listed = (f"NodeName={name} NodeAddr={at} CPUs=8 Gres=gpu:8\n" for name, at in nodes.items())
        (folder / "slurm.conf").write_text(_CONFIGURATION.format(address=address) + "".join(listed))
        (folder / "gres.conf").write_text("Name=gpu File=/run/slurm/gpu[0-7]\n")
        # Jobs get no cgroups here, and the plugin for version 2 would need systemd all the same.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        shutil.copy(PROLOG, folder)
        (folder / PROLOG.name).chmod(0o755)
        self._inside: Command = []

    def command(self, daemon: str, *arguments: str) -> Command:
        return ["bash", START, packages(), self.folder, daemon, *arguments]

    @contextmanager
    def controller(self, inside: Command, log: Path) -> Iterator[None]:
        host = Host(CONTROLLER, self.command(CONTROLLER), inside, log)
        try:
            wait_for(f"slurmctld to start; see {log}", lambda: "Running as primary" in log.read_text(), 120)
            self._inside = host.inside
            yield
        finally:
            host.stop()

    def run(self, *command: str) -> str:
        if not self._inside:
            raise GpugateError("slurmctld has not been started")
        return run(*self._inside, "env", "-i", "PATH=/usr/bin", "TZ=UTC", *command, timeout=60)

    def nodes(self) -> dict[str, SlurmNode]:
        columns = "NodeList:|,StateComplete:|,Reason:"
        lines = self.run("sinfo", "--Node", "--noheader", f"--Format={columns}").splitlines()
        return {
            name: SlurmNode(frozenset(state.upper().split("+")), "" if reason == "none" else reason)
            for name, state, reason in (line.split("|", 2) for line in lines)
        }

    def update(self, node: str, state: str, reason: str = "") -> None:
        fields = [f"NodeName={node}", f"State={state}"]
        if reason:
            fields.append(f"Reason={reason}")
        self.run("scontrol", "update", *fields)

    def submit(self, script: str, options: Sequence[str] = ()) -> str:
        """Submits a job, and returns its id."""
        usual = ("--parsable", "--chdir=/", "--output=/dev/null")
        return self.run("sbatch", *usual, *options, f"--wrap={script}").strip()

    def job(self, job_id: str) -> dict[str, str]:
        """Returns the fields of `scontrol show job`, such as JobState, Restarts and NodeList."""
        words = self.run("scontrol", "--oneliner", "show", "job", job_id).split()
        return {key: value for key, _, value in (word.partition("=") for word in words)}
