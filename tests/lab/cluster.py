"""A real Slurm cluster of four nodes, all of them this machine."""

import contextlib
import ipaddress
import itertools
import os
import shutil
import socket
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from . import accounting, ports, releases, slurm_config
from .daemons import Daemons, eventually
from .errors import LabError
from .process import run
from .slurm_config import NODES

# A unix socket's path holds 107 bytes, and slurmstepd's take up to 45 below the directory.
LONGEST_DIRECTORY = 62
# Clusters share a name and their users' stores. With the same ids, one test's job would be taken for another's.
_FIRST_JOB_IDS = itertools.count(10_001, 10_000)


class Cluster:
    """Slurm, with its state and logs in `directory`/slurm.

    Other users can run jobs if root starts it and they can reach `directory`.

    version      "22.05", "24.11" or "26.05". It is unpacked at its first use.
    threads      ThreadsPerCore. A node has 8 CPUs either way.
    settings     Keys of slurm.conf. They replace the lab's own, and None leaves one out.
                 Each cluster has job ids of its own, unless FirstJobId is given.
    extra_lines  More lines for slurm.conf, such as partitions.
    job_submit   The text of a submit filter in Lua.
    beside       A running cluster with accounting and another `name`. This one shares its slurmdbd and munge,
                 so that `sbatch --clusters` works from either. Stop this one first.

    `env` holds the variables that point a process at it. Its PATH is this process's own, after the folder of this
    version's commands, so give a `User` the cluster with `user.on(cluster)`.
    """

    def __init__(
        self,
        directory: str | Path,
        accounting: bool = True,
        *,
        version: str = releases.DEFAULT,
        name: str = "lab",
        threads: int = 2,
        settings: Mapping[str, object] | None = None,
        extra_lines: Sequence[str] = (),
        job_submit: str | None = None,
        beside: "Cluster | None" = None,
        private_scratch: bool = False,
    ) -> None:
        if beside and not (accounting and beside.accounting and beside.name != name):
            raise LabError("clusters that share slurmdbd need accounting, and a name each")
        self.directory = Path(directory).absolute()
        self.accounting = accounting
        self.name = name
        self.slurm = releases.Release(version)
        self._threads = threads
        self._settings = {"FirstJobId": next(_FIRST_JOB_IDS), **(settings or {})}
        self._extra_lines = extra_lines
        self._job_submit = job_submit
        self._beside = beside
        self._private_scratch = private_scratch
        self._folder = self.directory / "slurm"
        self._munge: Path = beside._munge if beside else self._folder / "munge.sock"
        self._daemons = Daemons(self._folder)
        self._address = ""
        self._ports: dict[str, int] = {}
        self.env = {
            "SLURM_CONF": str(self._folder / "slurm.conf"),
            "PATH": f"{self.slurm.bin}:{os.environ.get('PATH', os.defpath)}",
        }

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return bool(self._daemons.running())

    def start(self) -> Self:
        """Start with an empty queue and history, and return once every node is idle."""
        if self.running:
            raise LabError(f"a cluster is already running in {self.directory}")
        if len(os.fsencode(self.directory)) > LONGEST_DIRECTORY:
            raise LabError(f"{self.directory} is too long for unix sockets; use {LONGEST_DIRECTORY} bytes or fewer")
        host, self._address = _own_name()
        self.slurm.install()
        self._empty_folder()
        names = ["slurmctld", "slurmdbd", "mariadb", *NODES]
        try:
            with ports.reserved(len(names)) as numbers:
                self._ports = dict(zip(names, numbers, strict=True))
                self._start(host)
        except BaseException:
            self._daemons.stop()
            raise
        return self

    def stop(self) -> None:
        """Cancel every job and end the daemons, whichever process started them. Logs stay."""
        try:
            # A job's processes would outlive slurmd.
            if any(daemon.name == "slurmctld" for daemon in self._daemons.running()):
                eventually(self._cancel_jobs, 30)
        finally:
            self._daemons.stop()

    def admin(self, *command: str | Path) -> str:
        """Run a command, such as scontrol, as the cluster's administrator, and return its output."""
        return run(*command, env=self.env)

    def sacctmgr(self, *arguments: str) -> str:
        """Run sacctmgr as the administrator, with no question asked.

            cluster.sacctmgr("modify", "user", user.name, "set", "MaxSubmitJobs=2")

        Limits hold only with `settings={"AccountingStorageEnforce": "associations,limits,qos"}`.
        """
        return self.admin("sacctmgr", "--immediate", *arguments)

    def add_account(self, account: str, *users: str) -> None:
        """Make an account that these users may charge, and return once the controller knows of it.

        Slurm 26.05 gives no account to the user `nobody`.
        """
        self.sacctmgr("add", "account", account, f"Cluster={self.name}")
        self.sacctmgr("add", "user", ",".join(users), f"Account={account}", f"Cluster={self.name}")

        def known() -> bool:
            listing = self.admin("scontrol", "show", "assoc_mgr", "flags=assoc", f"accounts={account}")
            return all(f"Account={account} UserName={user}(" in listing for user in users)

        self._daemons.wait_for(f"the account {account}", known)

    @contextlib.contextmanager
    def without_controller(self) -> Iterator[None]:
        """It comes back with the state that it had."""
        self._daemons.end("slurmctld")
        try:
            yield
        finally:
            self._start_controller()

    def lose_state(self) -> None:
        """Cancel every job and restart with no saved state, so that job ids are used again from the first.

        The accounting database keeps its accounts and its old jobs. `stop` and then `start` empties that too.
        """
        eventually(self._cancel_jobs, 30)
        self._daemons.end(*(f"slurmd-{node}" for node in NODES))
        self._daemons.end("slurmctld")
        for node in NODES:
            shutil.rmtree(self._folder / node)
        for path in (self._folder / "state").iterdir():
            # slurmdbd knows the cluster by the id in this file.
            if path.is_file() and path.name != "clustername":
                path.unlink()
        # Without -i, 26.05 will not start when a state file is missing.
        self._start_controller("-i")
        self._start_nodes()

    def _empty_folder(self) -> None:
        if self._folder.exists():
            if not (self._folder / ".lab").exists():
                raise LabError(f"{self._folder} exists and is not a lab's")
            shutil.rmtree(self._folder)
        self._folder.mkdir(parents=True)
        self._folder.chmod(0o755)
        (self._folder / ".lab").touch()

    def _start(self, host: str) -> None:
        if self._beside:
            self._ports["slurmdbd"] = self._beside._ports["slurmdbd"]
        self._configure(host)
        if not self._beside:
            self._start_munge()
            if self.accounting:
                accounting.start(
                    self._folder, self._daemons, self.slurm, address=self._address, munge=self._munge, ports=self._ports
                )
        self._start_controller()
        self._start_nodes()

    def _configure(self, host: str) -> None:
        settings: dict[str, object] = {"ClusterName": self.name, "PluginDir": self.slurm.plugins}
        settings["TaskProlog"] = slurm_config.write_task_prolog(self._folder, self.slurm.bin)
        if self.accounting:
            port = self._ports["slurmdbd"]
            settings |= accounting.client_settings(address=self._address, port=port, munge=self._munge)
        if self._job_submit is not None:
            settings["JobSubmitPlugins"] = "lua"
            (self._folder / "job_submit.lua").write_text(self._job_submit)
        if self.slurm.suite:
            # Newer releases look for cgroups even if no plugin uses them.
            (self._folder / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        slurm_config.write(
            self._folder,
            host=host,
            address=self._address,
            munge=self._munge,
            ports=self._ports,
            threads=self._threads,
            extra=settings | self._settings,
            extra_lines=self._extra_lines,
        )

    def _start_controller(self, *flags: str) -> None:
        self._daemons.start("slurmctld", self.slurm.bin / "slurmctld", "-D", *flags, env=self.env)
        self._daemons.wait_for("slurmctld", lambda: ports.listening(self._ports["slurmctld"], self._address))

    def _start_nodes(self) -> None:
        slurmd = [self.slurm.bin / "slurmd", "-D", "-d", self.slurm.bin / "slurmstepd"]
        for node in NODES:
            self._daemons.start(f"slurmd-{node}", *self._own_mounts(node), *slurmd, "-N", node, env=self.env)
        self._daemons.wait_for("idle nodes", self._all_idle)

    def _own_mounts(self, node: str) -> list[str | Path]:
        """What gives a node `directory`/scratch-NODE where the others see `directory`/scratch."""
        if not self._private_scratch:
            return []
        folders = [self.directory / f"scratch-{node}", self.directory / "scratch"]
        for folder in folders:
            folder.mkdir(exist_ok=True)
            folder.chmod(0o1777)
        return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"', *folders]

    def _start_munge(self) -> None:
        key = self._folder / "munge.key"
        run("mungekey", "--create", f"--keyfile={key}")
        self._daemons.start(
            "munged",
            "munged",
            "--foreground",
            # Otherwise it refuses a socket below a private folder, which temporary folders are.
            "--force",
            f"--key-file={key}",
            f"--socket={self._munge}",
            f"--pid-file={self._folder / 'munged.pid'}",
            f"--seed-file={self._folder / 'munged.seed'}",
        )
        self._daemons.wait_for("munged", self._munge.exists)

    def _all_idle(self) -> bool:
        # A node has a line for each of its partitions.
        lines = run("sinfo", "--noheader", "--all", "--Node", "--format=%N %T", env=self.env, check=False)
        return {f"{node} idle" for node in NODES} <= set(lines.splitlines())

    def _cancel_jobs(self) -> bool:
        """Cancel what is in the queue, and tell whether it was empty."""
        jobs = run("squeue", "--noheader", "--all", "--format=%F", env=self.env, check=False).split()
        if jobs:
            run("scancel", *set(jobs), env=self.env, check=False)
        return not jobs


def _own_name() -> tuple[str, str]:
    """This machine's name and its address: the only one that Slurm can be confined to."""
    name = socket.gethostname()
    try:
        address = socket.gethostbyname(name)
    except OSError:
        address = None
    if address is None or not ipaddress.ip_address(address).is_loopback:
        raise LabError(f"Slurm would listen beyond loopback; map {name} to 127.0.0.1 in /etc/hosts")
    return name.partition(".")[0], address
