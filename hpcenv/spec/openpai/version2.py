"""Read version 2 of OpenPAI's job files."""

import re
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from hpcenv.spec.document import Document, Location
from hpcenv.spec.job_file import JobPlan
from hpcenv.spec.model import Line, OpenModel
from hpcenv.spec.openpai.translation import JobName, Translation, make_role
from hpcenv.spec.roles import Ports, Role
from hpcenv.spec.site import SiteOpenPai

_PLACEHOLDER = re.compile(r"<% *\$(?P<group>\w+)\.(?P<key>[\w.-]+)(\[(?P<index>\d+)\])? *%>")
_STORAGE = ("data", "output", "script")


class _Described(OpenModel):
    version: Any = None
    contributor: Any = None
    description: Any = None
    protocolVersion: Any = None


class _Prerequisite(_Described):
    name: Line
    type: Line
    uri: Line | tuple[Line, ...] = ()


class _Resources(OpenModel):
    cpu: PositiveInt = 1
    memoryMB: PositiveInt = 100
    gpu: NonNegativeInt = 0
    ports: dict[Line, PositiveInt] = {}


class _Completion(OpenModel):
    minFailedInstances: int = 1
    minSucceededInstances: int | None = None


class _Role(OpenModel):
    commands: tuple[str, ...]
    dockerImage: Line
    instances: PositiveInt = 1
    resourcePerInstance: _Resources = _Resources()
    completion: _Completion = _Completion()
    taskRetryCount: NonNegativeInt = 0
    data: Line | None = None
    output: Line | None = None
    script: Line | None = None


class _ExtraCommands(OpenModel):
    preCommands: tuple[str, ...] = ()
    postCommands: tuple[str, ...] = ()


class _Deployment(OpenModel):
    name: Line
    taskRoles: dict[Line, _ExtraCommands] = {}


class _Defaults(OpenModel):
    virtualCluster: Line | None = None
    deployment: Line | None = None


class _Job(_Described):
    name: JobName
    type: Any = None
    taskRoles: dict[Line, _Role]
    prerequisites: tuple[_Prerequisite, ...] = ()
    parameters: dict[Line, Any] = {}
    secrets: dict[Line, str] = {}
    jobRetryCount: NonNegativeInt = 0
    deployments: tuple[_Deployment, ...] = ()
    defaults: _Defaults = _Defaults()
    extras: Any = None


def read(document: Document, site: SiteOpenPai) -> JobPlan:
    job = document.validate(_Job)
    translation = Translation(document, site, job.name)
    translation.warn_of_unknown_keys(job)
    if job.defaults.deployment not in (None, *(deployment.name for deployment in job.deployments)):
        translation.ignore(("defaults", "deployment"), "no deployment has that name")
    if job.extras:
        translation.ignore(("extras",), "only OpenPAI's plug-ins and scheduler use it")
    roles = {name: _role(name, job, translation) for name in job.taskRoles}
    resources = translation.resources(job.defaults.virtualCluster, ("defaults", "virtualCluster"))
    secrets = {_secret_name(key): value for key, value in job.secrets.items()}
    return translation.plan(roles, {}, resources=resources, retries=job.jobRetryCount, secrets=secrets)


def _secret_name(key: str) -> str:
    return "PAI_SECRET_" + re.sub(r"\W", "_", key, flags=re.ASCII)


def _role(name: str, job: _Job, translation: Translation) -> Role:
    entry, here, document = job.taskRoles[name], ("taskRoles", name), translation.document

    def uris(kind: str, wanted: str | None) -> tuple[str, ...]:
        for item in job.prerequisites:
            if (item.type, item.name) == (kind, wanted) and item.uri:
                return (item.uri,) if isinstance(item.uri, str) else item.uri
        raise document.error(here, f"there is no {kind} {wanted!r}", fix="add it under prerequisites")

    def fill(match: re.Match[str]) -> str:
        group, key, index = match["group"], match["key"], int(match["index"] or 0)
        if group == "secrets" and key in job.secrets:
            return f"${{{_secret_name(key)}}}"
        if group == "parameters" and isinstance(job.parameters.get(key), str):
            return str(job.parameters[key])
        known = uris(group, getattr(entry, group)) if group in _STORAGE and key == "uri" else ()
        if index < len(known):
            return _mount(known[index], (*here, group), translation)
        raise document.error((*here, "commands"), f"{match[0]} has no value", fix="define it, or correct its name")

    deployed = {deployment.name: deployment.taskRoles for deployment in job.deployments}
    extra = deployed.get(job.defaults.deployment or "", {}).get(name, _ExtraCommands())
    script = "\n".join(("set -e", *extra.preCommands, *entry.commands, *extra.postCommands))
    for group in _STORAGE:
        if getattr(entry, group) and f"${group}." not in script:
            translation.ignore((*here, group), f"no command uses <% ${group}.uri %>, so nothing is mounted")
    if any("$secrets" in part for part in re.findall(r"\"[^\"]*\"|'([^']*)'", script)):
        where = document.where((*here, "commands"))
        translation.warnings.append(f"{where}: a secret in single quotes is not filled in; use double quotes")
    resources, rules = entry.resourcePerInstance, entry.completion
    succeeded = entry.instances if rules.minSucceededInstances is None else rules.minSucceededInstances
    return make_role(
        name=name,
        script=_PLACEHOLDER.sub(fill, script),
        image=uris("dockerimage", entry.dockerImage)[0],
        tasks=entry.instances,
        cpus=resources.cpu,
        memory_mb=resources.memoryMB,
        gpus=resources.gpu,
        min_failed=rules.minFailedInstances if rules.minFailedInstances > 0 else None,
        min_succeeded=succeeded if succeeded > 0 else None,
        retries=entry.taskRetryCount,
        ports={label: Ports(count=count) for label, count in resources.ports.items()},
    )


def _mount(uri: str, location: Location, translation: Translation) -> str:
    """Map a URI to a folder, and mount it. A web address that the profile does not map is returned unchanged."""
    if uri.startswith("http") and not uri.startswith(tuple(translation.site.storage)):
        return uri
    folder = translation.folder(uri, location)
    if folder and folder not in translation.mounts:
        translation.mounts.append(folder)
        if location[-1] != "output":
            translation.warn_if_missing(folder, location)
    return str(folder or uri)
