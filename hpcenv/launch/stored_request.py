"""Keep a job as it was asked for, so that `resubmit` can ask again."""

import os
from pathlib import Path

from hpcenv.errors import HpcenvError, InputError
from hpcenv.launch.queues import StoredJob
from hpcenv.redact import credentials_among, without_credential_variables
from hpcenv.spec.job import Job, JobFolder
from hpcenv.spec.model import FormatVersion, Model
from hpcenv.store import files


class StoredRequest(Model):
    format: FormatVersion = 1
    job: Job
    private_variables: tuple[str, ...] = ()
    """Their values are only in the job's secrets.sh."""
    folder: Path
    """Where it was submitted."""


def save_request(job: Job, folder: JobFolder) -> None:
    names = [*job.secrets, *credentials_among(job.variables)]
    roles = []
    for role in job.roles:
        names += credentials_among(role.variables)
        roles.append(role.replace(variables=without_credential_variables(role.variables)))
    job = job.replace(variables=without_credential_variables(job.variables), secrets={}, roles=tuple(roles))
    request = StoredRequest(job=job, private_variables=tuple(names), folder=Path.cwd())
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
