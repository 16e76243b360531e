"""Read version 1 of OpenPAI's job files."""

import re
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from hpcenv.spec.document import Document
from hpcenv.spec.job_file import JobPlan
from hpcenv.spec.model import Line, OpenModel, VariableName
from hpcenv.spec.openpai.translation import JobName, Translation, make_role
from hpcenv.spec.roles import Ports, Role
from hpcenv.spec.site import SiteOpenPai


class _Port(OpenModel):
    label: Line
    beginAt: NonNegativeInt = 0
    portNumber: PositiveInt = 1


class _Role(OpenModel):
    name: Line
    command: str
    taskNumber: PositiveInt = 1
    cpuNumber: PositiveInt = 1
    memoryMB: PositiveInt = 100
    shmMB: PositiveInt | None = None
    gpuNumber: NonNegativeInt = 0
    portList: tuple[_Port, ...] = ()
    minFailedTaskCount: PositiveInt | None = None
    minSucceededTaskCount: PositiveInt | None = None


class _Job(OpenModel):
    jobName: JobName
    image: Line
    taskRoles: tuple[_Role, ...]
    dataDir: Line = ""
    outputDir: Line = ""
    codeDir: Line = ""
    authFile: Line = ""
    virtualCluster: Line | None = None
    gpuType: Line | None = None
    retryCount: int = 0
    jobEnvs: dict[VariableName, str] = {}
    extras: Any = None
    killAllOnCompletedTaskNumber: Any = None


def read(document: Document, site: SiteOpenPai) -> JobPlan:
    job = document.validate(_Job)
    translation = Translation(document, site, job.jobName)
    translation.warn_of_unknown_keys(job)
    for key, why in {
        "authFile": "for a private image, run `apptainer registry login` first",
        "extras": "only OpenPAI's web portal uses it",
        "killAllOnCompletedTaskNumber": "OpenPAI no longer supports it; use minSucceededTaskCount",
    }.items():
        if getattr(job, key):
            translation.ignore((key,), why)
    if job.retryCount < 0:
        translation.ignore(("retryCount",), "it is negative, so the job will not be retried")
    gpu_type = translation.gpu_type(job.gpuType, ("gpuType",))
    roles = {index: _role(index, job, gpu_type, translation) for index in range(len(job.taskRoles))}
    variables = {}
    for kind, text in (("data", job.dataDir), ("output", job.outputDir), ("code", job.codeDir)):
        location = (f"{kind}Dir",)
        folder = translation.folder(text, location) if text else None
        variables[f"PAI_{kind.upper()}_DIR"] = str(folder or "")
        if folder and kind == "data":
            translation.warn_if_missing(folder, location)
        if folder and kind != "code":
            translation.mounts.append(folder)
        elif folder and not folder.exists():
            translation.obstacles.append((f"{document.where(location)}: there is no {folder}", "copy the code there"))
    resources = translation.resources(job.virtualCluster, ("virtualCluster",))
    return translation.plan(roles, variables | job.jobEnvs, resources=resources, retries=max(job.retryCount, 0))


def _role(index: int, job: _Job, gpu_type: str | None, translation: Translation) -> Role:
    entry, here = job.taskRoles[index], ("taskRoles", index)
    if entry.shmMB:
        translation.ignore((*here, "shmMB"), "tasks use the node's /dev/shm, which counts as their memory")
    # A null means no limit. The document drops its value, but keeps its line.
    no_limit = entry.minFailedTaskCount is None and (*here, "minFailedTaskCount") in translation.document.lines
    ports = {re.sub(r"[-.~]", "_", p.label): Ports(count=p.portNumber, first=p.beginAt) for p in entry.portList}
    return make_role(
        name=entry.name,
        script=entry.command,
        image=job.image,
        tasks=entry.taskNumber,
        cpus=entry.cpuNumber,
        memory_mb=entry.memoryMB,
        gpus=entry.gpuNumber,
        gpu_type=gpu_type if entry.gpuNumber else None,
        # Two tasks on one node cannot both have a fixed port.
        nodes=entry.taskNumber if entry.taskNumber > 1 and any(port.beginAt for port in entry.portList) else None,
        min_failed=None if no_limit else entry.minFailedTaskCount or 1,
        min_succeeded=entry.minSucceededTaskCount,
        ports=ports,
        variables={"PAI_CURRENT_TASK_ROLE_SHM_MB": str(entry.shmMB or 64)},
    )
