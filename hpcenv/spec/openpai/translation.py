"""What both versions share: mapping OpenPAI's names through the site profile, and setting its variables."""

import getpass
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from hpcenv.spec.document import Document, Location
from hpcenv.spec.job_file import JobPlan
from hpcenv.spec.model import Line, OpenModel, matching
from hpcenv.spec.resources import Resources
from hpcenv.spec.roles import Role, kind_of, problem_with
from hpcenv.spec.site import SiteOpenPai

JobName = Annotated[Line, AfterValidator(str.strip), matching(".+", "is not a name")]
# OpenPAI's containers can be written to, and its jobs install into them. Here those packages go in the working folder.
_PREAMBLE = """\
export PIP_TARGET="$PWD/.packages"
export PYTHONPATH="$PIP_TARGET${PYTHONPATH:+:$PYTHONPATH}" PATH="$PATH:$PIP_TARGET/bin"
"""


def make_role(name: str, script: str, image: str, **fields: Any) -> Role:
    """Make a role that runs `script` in `image`, with the variables that OpenPAI sets for a role."""
    command = ("bash", "-c", _PREAMBLE + script if script.strip() else "")
    uri = image if "://" in image else f"docker://{image}"
    role = Role(name=name, command=command, environment=uri, kind=kind_of(name), openpai=True, **fields)
    current = {"NAME": role.name, "TASK_COUNT": role.tasks, "CPU_COUNT": role.cpus, "MEM_MB": role.memory_mb}
    current |= {"GPU_COUNT": role.gpus, "MIN_FAILED_TASK_COUNT": role.min_failed}
    current |= {"MIN_SUCCEEDED_TASK_COUNT": role.min_succeeded}
    older = {"ROLE_NAME": role.name, "ROLE_NUM": role.tasks, "CPU_NUM": role.cpus, "MEM_MB": role.memory_mb}
    values = {f"PAI_CURRENT_TASK_ROLE_{key}": value for key, value in current.items()}
    values |= {f"PAI_TASK_{key}": value for key, value in (older | {"GPU_NUM": role.gpus}).items()}
    variables = {key: "" if value is None else str(value) for key, value in values.items()}
    return role.replace(variables=variables | role.variables)


@dataclass
class Translation:
    document: Document
    site: SiteOpenPai
    name: str
    mounts: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    obstacles: list[tuple[str, str]] = field(default_factory=list)

    def ignore(self, location: Location, why: str) -> None:
        self.warnings.append(f"{self.document.where(location)}: {location[-1]} is ignored: {why}")

    def warn_of_unknown_keys(self, value: object, *location: str | int) -> None:
        if isinstance(value, OpenModel):
            for key in value.model_extra or {}:
                self.ignore((*location, key), "hpcenv does not know this key")
        if isinstance(value, OpenModel | dict | tuple):
            for name, child in enumerate(value) if isinstance(value, tuple) else dict(value).items():
                self.warn_of_unknown_keys(child, *location, name)

    def warn_if_missing(self, folder: Path, location: Location) -> None:
        if not folder.exists():
            self.warnings.append(f"{self.document.where(location)}: there is no {folder}, so it will start empty")

    def _unmapped(self, location: Location, name: str, setting: str) -> None:
        message = f"{self.document.where(location)}: {name} is not known on this cluster"
        self.obstacles.append((message, f"set openpai.{setting} in the site profile"))

    def folder(self, text: str, location: Location) -> Path | None:
        """Map a storage path to a folder. If the profile does not map it, record an obstacle and return None."""
        user = getpass.getuser()
        for variable, value in (("PAI_JOB_NAME", self.name), ("PAI_USER_NAME", user), ("PAI_USERNAME", user)):
            text = text.replace(f"${{{variable}}}", value).replace(f"${variable}", value)
        if match := re.match(r"\$\{?PAI_DEFAULT_FS_URI\}?/*", text):
            if self.site.default_fs is None:
                self._unmapped(location, "$PAI_DEFAULT_FS_URI", "default_fs")
            return self.site.default_fs and self.site.default_fs / text[match.end() :]
        for prefix in sorted(self.site.storage, key=len, reverse=True):
            if f"{text}/".startswith(f"{prefix.rstrip('/')}/"):
                return self.site.storage[prefix] / text[len(prefix.rstrip("/")) :].lstrip("/")
        if "://" in text.removeprefix("file://"):
            self._unmapped(location, text, "storage")
            return None
        return Path(os.path.abspath(self.document.path.parent / text.removeprefix("file://")))

    def resources(self, cluster: str | None, location: Location) -> Resources:
        if cluster not in (None, "default", *self.site.virtual_clusters):
            self._unmapped(location, f"the virtual cluster {cluster}", "virtual_clusters")
        return self.site.virtual_clusters.get(cluster or "default", Resources())

    def gpu_type(self, alternatives: str | None, location: Location) -> str | None:
        """The first of the GPU types that the site has, since Slurm takes only one."""
        names = [name.strip() for name in (alternatives or "").split(",")]
        for name in names:
            if name in self.site.gpu_types:
                return self.site.gpu_types[name]
        if any(names):
            self._unmapped(location, f"the GPU type {alternatives}", "gpu_types")
        return None

    def plan(self, by_key: dict[Any, Role], variables: dict[str, str], **fields: Any) -> JobPlan:
        roles = list(by_key.values())
        if not roles:
            raise self.document.error(("taskRoles",), "taskRoles is empty", fix="add a role, with a name and a command")
        if problem := problem_with(roles):
            raise self.document.error(("taskRoles", list(by_key)[problem[0]]), problem[1], fix="correct that role")
        shared: dict[str, object] = {"JOB_NAME": self.name}
        shared |= dict.fromkeys(("USER_NAME", "USERNAME"), getpass.getuser())
        shared |= {"DEFAULT_FS_URI": self.site.default_fs or ""}
        shared |= dict.fromkeys(("JOB_TASK_COUNT", "TASKS_NUM"), sum(role.tasks for role in roles))
        shared |= dict.fromkeys(("JOB_TASK_ROLE_COUNT", "TASK_ROLE_COUNT", "TASK_ROLES_NUM"), len(roles))
        shared |= dict.fromkeys(("JOB_TASK_ROLE_LIST", "TASK_ROLE_LIST"), ",".join(role.name for role in roles))
        shared |= {f"TASK_ROLE_TASK_COUNT_{role.word}": role.tasks for role in roles}
        return JobPlan(
            name=self.name,
            roles=tuple(roles),
            variables={f"PAI_{key}": str(value) for key, value in shared.items()} | variables,
            binds=tuple(self.mounts),
            warnings=tuple(self.warnings),
            obstacles=tuple(self.obstacles),
            **fields,
        )
