"""The lab's default cluster, which has the rules of a real site."""

from pathlib import Path
from typing import Self

from . import releases, users
from .cluster import Cluster
from .slurm_config import user

ACCOUNTS = ("research", "lab")
MINUTES = 60
FILTER = Path(__file__).with_name("job_submit.lua")
# What users of such a site put in their shell's profile, for sbatch, salloc and srun.
USER_DEFAULTS = {
    f"{command}_{option}": value
    for command in ("SBATCH", "SALLOC", "SLURM")
    for option, value in (("ACCOUNT", ACCOUNTS[0]), ("TIMELIMIT", str(MINUTES)))
}


class SiteCluster(Cluster):
    """Hyperthreaded nodes, enforced accounts and the submit filter in job_submit.lua.

    The administrator and the lab's users may charge the ACCOUNTS. `env` names the first, and a time limit.
    """

    def __init__(self, directory: str | Path, *, version: str = releases.DEFAULT) -> None:
        settings = {"AccountingStorageEnforce": "associations,limits,qos", "FirstJobId": 1}
        super().__init__(directory, version=version, settings=settings, job_submit=FILTER.read_text())
        self.env |= USER_DEFAULTS

    def start(self) -> Self:
        super().start()
        others = users.OTHERS if self.slurm.knows_nobody else set(users.OTHERS) - {"nobody"}
        try:
            for account in ACCOUNTS:
                self.add_account(account, *{user(), users.ORDINARY, *others})
        except BaseException:
            self.stop()
            raise
        return self
