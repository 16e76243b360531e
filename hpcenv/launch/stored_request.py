"""Keep a job as it was asked for, so that `resubmit` can ask again."""

import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from hpcenv.errors import HpcenvError, InputError
from hpcenv.launch.queues import StoredJob
from hpcenv.redact import credentials_among, without_credential_variables
from hpcenv.spec.job import Job, JobFolder
from hpcenv.spec.model import FormatVersion, Model
from hpcenv.store import files

# These describe a login, a terminal or a job, and so differ between any two shells.
_SESSION = re.compile(
    r"_\w*|(OLD)?PWD|SHLVL|PS\d|PROMPT\w*|HIST\w+|HOST(NAME)?|DISPLAY|XAUTHORITY|KRB5CCNAME|MOTD_SHOWN|STY|WINDOW\w*"
    r"|COLUMNS|LINES|LS_COLORS|LESS\w*|LANG\w*|(COLOR)?TERM\w*|BROWSER|BASH_FUNC_.*|(MAN|INFO)?PATH|LOADEDMODULES"
    r"|(SSH|XDG|DBUS|LC|TMUX|VSCODE|GIT_ASKPASS|GPG|SLURMD?|SRUN|HPCENV|CONDA|VIRTUAL_ENV|LMOD|MODULES?|JPY)(_\w+)?"
)


class StoredRequest(Model):
    format: FormatVersion = 1
    job: Job
    private_variables: tuple[str, ...] = ()
    """Their values are only in the job's secrets.sh."""
    folder: Path
    """Where it was submitted."""
    after: tuple[str, ...] = ()
    """The jobs of --after that had not ended."""
    site: Path | None = None
    """The profile of --site."""
    shell: dict[str, str] | None = None
    """A checksum of each variable of the user's shell."""


def _shell_checksums() -> dict[str, str]:
    """Short enough to give away no value. Of a password, only the name is kept."""
    variables = {name: value for name, value in os.environ.items() if name.isascii() and not _SESSION.fullmatch(name)}
    variables |= dict.fromkeys(credentials_among(variables), "")
    return {name: f"{zlib.crc32(os.fsencode(value)) & 0xFFFFF:x}" for name, value in variables.items()}


def changed_variables(request: StoredRequest) -> list[str]:
    """The names of the variables that differ between this shell and the one that submitted a job."""
    if request.shell is None:
        return []
    now = _shell_checksums()
    return [name for name in request.shell | now if request.shell.get(name) != now.get(name)]


def save_request(job: Job, folder: JobFolder, *, after: Sequence[str] = (), site: Path | None = None) -> None:
    names = [*job.secrets, *credentials_among(job.variables)]
    roles = []
    for role in job.roles:
        names += credentials_among(role.variables)
        roles.append(role.replace(variables=without_credential_variables(role.variables)))
    job = job.replace(variables=without_credential_variables(job.variables), secrets={}, roles=tuple(roles))
    request = StoredRequest(job=job, private_variables=tuple(names), folder=Path.cwd(), after=tuple(after))
    request = request.replace(site=site and site.absolute(), shell=_shell_checksums())
    try:
        text = request.model_dump_json(exclude_defaults=True)
    except ValueError:
        # JSON cannot hold a word or a path that is not UTF-8. The job runs all the same.
        return
    files.write_atomically(folder.request, text, durable=False)


def load_request(stored_job: StoredJob) -> StoredRequest:
    folder, record = stored_job
    if record.kind not in ("batch", "roles"):
        raise InputError(f"job {record.job_id} was not started by `hpcenv submit`", fix="run its own command again")
    if not os.path.exists(folder.request):
        raise HpcenvError(
            f"job {record.job_id} has no record of its request, as with the jobs of older releases",
            fix=f"submit it again with `hpcenv submit`; its command and resources are in {folder.script}",
        )
    request = files.load(folder.request, StoredRequest, fix="submit it again with `hpcenv submit`")
    # With these names, the script reads secrets.sh.
    return request.replace(job=request.job.replace(secrets=dict.fromkeys(request.private_variables, "")))
