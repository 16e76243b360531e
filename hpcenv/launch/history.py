"""Look up any job, even one that hpcenv did not submit: in the controller, or later in accounting."""

import contextlib
import glob
import itertools
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hpcenv.errors import ProcessError
from hpcenv.launch import slurm
from hpcenv.launch.queues import Origin
from hpcenv.spec.job import JobFolder, JobRecord, JobState

# How far apart two records of one event may be, given slow controllers and the clocks of file servers.
CLOCK_SLACK = 600.0

_COLUMNS = ("JobID", "JobIDRaw", "State", "ExitCode", "Submit", "NodeList", "Timelimit", "ReqTRES", "WorkDir", "UID")
_SEPARATOR = "\x1f"
_LOG_NAMES = ("*.[oe]{}", *(f"{stem}{{}}.{kind}" for kind in ("err", "out", "log") for stem in ("", "*[-_.]")))
_OUTPUT_OPTION = re.compile(r"(?:-[oe]|--(?:output|error)(?:=|$))(.*)")


@dataclass(frozen=True)
class SlurmJob:
    """One job, array task or part of a heterogeneous job."""

    id: str
    state: JobState
    reason: str
    exit_code: str
    """STATUS:SIGNAL, as Slurm writes it."""
    node: str | None
    submitted: float
    time_limit: str
    gpu: bool | None
    """Whether it asked for a GPU. None if that is not known."""
    log_names: tuple[str, ...]
    """Its --output and --error. Empty if Slurm does not tell them."""
    outputs: tuple[str, ...]
    """Where its logs are, or may be, as patterns for `glob`."""
    origin: Origin
    unwritable: str | None = None
    """The folder of its output file, if there is no such folder."""
    name: str = ""
    raw_id: str = ""
    """An array's task also has an id of its own, which its log's messages use."""
    folder: str = ""
    is_own: bool = True
    elapsed: str = ""
    """As Slurm writes it, such as 1-02:03:04."""

    def logs(self) -> list[Path]:
        paths: dict[Path, None] = {}
        for pattern in self.outputs:
            paths |= dict.fromkeys(map(Path, sorted(glob.glob(pattern))))
        # An older file is the log of an earlier job that had this id.
        return [path for path in paths if os.path.isfile(path) and path.stat().st_mtime > self.submitted - CLOCK_SLACK]


def look_up(job_id: str, cluster: str | None = None) -> list[SlurmJob]:
    """Find a job, or its tasks. Raises ProcessError if neither the controller nor accounting answers."""
    try:
        queued = parse_scontrol(slurm.output_of("scontrol", "show", "job", job_id, clusters=cluster))
    except ProcessError as error:
        accounted = _accounted(job_id, cluster)
        if accounted or re.search(r"Invalid job id|Job \S+ not found", error.stderr + error.stdout):
            return accounted
        raise
    if not any("_" in job.id for job in queued):
        return queued
    # The controller forgets an array's tasks one by one.
    known = {job.id for job in queued}
    forgotten = [job for job in _accounted(job_id, cluster) if job.id not in known]
    return queued + [job for job in forgotten if job.state != JobState.PENDING]


def is_same_job(folder: JobFolder, record: JobRecord, slurm_jobs: Sequence[SlurmJob]) -> bool:
    """Tell whether Slurm's job is the stored one. Clusters that share a home use the same ids, and maybe one name."""
    return any(job.origin.distance_to(folder, record) is not None for job in slurm_jobs)


def batch_script(job_id: str, cluster: str | None = None) -> str | None:
    """Get a job's script from the controller, or from accounting if the site stores scripts."""
    for command in (("scontrol", "write", "batch_script", job_id, "-"), ("sacct", "--batch-script", "-j", job_id)):
        with contextlib.suppress(ProcessError):
            _, shebang, rest = slurm.output_of(*command, clusters=cluster).partition("#!")
            if shebang:
                return shebang + rest
    return None


def submit_line(job: SlurmJob, cluster: str | None) -> str:
    """The sbatch command, which only accounting keeps."""
    jobs = [job] if job.origin.submit_line else _accounted(job.raw_id, cluster)
    return jobs[0].origin.submit_line if jobs else ""


def parse_scontrol(output: str) -> list[SlurmJob]:
    return [_from_scontrol(block) for block in re.split(r"(?m)^(?=JobId=)", output) if block.startswith("JobId=")]


def _from_scontrol(block: str) -> SlurmJob:
    # A job's name may hold anything. Paths, which may hold spaces, have a line each.
    name = block.partition(" JobName=")[2].partition("\n")[0]
    block = re.sub(r" JobName=.*", "", block, count=1)
    fields = dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", block)))
    paths = dict(re.findall(r"(?m)^\s+(StdOut|StdErr|WorkDir|Command)=(.*)", block))
    job_id = fields["JobId"]
    if "ArrayTaskId" in fields:
        job_id = f"{fields['ArrayJobId']}_{fields['ArrayTaskId']}"
    elif "HetJobOffset" in fields:
        job_id = f"{fields['HetJobId']}+{fields['HetJobOffset']}"
    names = [paths[key] for key in ("StdErr", "StdOut") if paths.get(key)]
    job = SlurmJob(
        id=job_id,
        state=slurm.parse_state(fields.get("JobState", "UNKNOWN")),
        reason=fields.get("Reason", "None"),
        exit_code=fields.get("ExitCode", ""),
        node=slurm.parse_node(fields.get("NodeList", "")),
        submitted=slurm.parse_time(fields.get("SubmitTime", "")),
        time_limit=fields.get("TimeLimit", ""),
        gpu=_wants_gpu(fields),
        log_names=tuple(names),
        outputs=tuple(_as_glob(name, paths.get("WorkDir", ""), job_id, fields["JobId"]) for name in names),
        origin=Origin(
            slurm.parse_time(fields.get("SubmitTime", "")), log=" ".join(names), script=paths.get("Command", "")
        ),
        name=name,
        raw_id=fields["JobId"],
        folder=paths.get("WorkDir", ""),
        elapsed=fields.get("RunTime", ""),
        is_own=fields.get("UserId", "").endswith(f"({os.getuid()})"),
    )
    if job.state == JobState.FAILED and not job.logs():
        for folder in map(os.path.dirname, names):
            if folder and "%" not in folder and not os.path.isdir(folder):
                return replace(job, unwritable=folder)
    return job


def of_this_user(days: int, cluster: str | None) -> list[SlurmJob]:
    """List the user's jobs that the controller has, and those of the last days that only accounting has."""
    columns = ("JobID", "JobIDRaw", "State", "NodeList", "Submit", "Reason", "ExitCode", "Elapsed", "JobName")
    fields = "JobArrayID:|,JobID:|,State:|,NodeList:|,SubmitTime:|,Reason:|,exit_code:|,TimeUsed:|,Name:"
    options = ("--noheader", "--all", "--states=all", f"--user={os.getuid()}", f"--Format={fields}")
    jobs = {job.id: job for job in _sacct([f"--user={os.getuid()}", f"--starttime=now-{days}days"], cluster)}
    accounted = {id: job for id, job in jobs.items() if job.state.is_final}
    queued = {}
    for line in slurm.output_of("squeue", *options, clusters=cluster).splitlines():
        if len(values := line.strip().split("|", len(columns) - 1)) == len(columns):
            row = dict(zip(columns, values, strict=True)) | {"Timelimit": "", "ReqTRES": "", "WorkDir": ""}
            # squeue gives the status as wait() does.
            status = int(row["ExitCode"]) if row["ExitCode"].isdecimal() else 0
            job = from_accounting(row | {"ExitCode": f"{status >> 8}:{status & 127}"})
            known = accounted.get(job.id) if job.state.is_final else None
            queued[job.id] = known or replace(job, reason=row["Reason"])
    return list((accounted | queued).values())


def _accounted(job_id: str, cluster: str | None) -> list[SlurmJob]:
    return _sacct(["-j", job_id], cluster)


def _sacct(selection: list[str], cluster: str | None) -> list[SlurmJob]:
    # Slurm refuses a column that it does not have: these came with 24.05 and 21.08.
    for extra in (("StdErr", "StdOut", "SubmitLine"), ("SubmitLine",), ()):
        columns = (*_COLUMNS, "Elapsed", "JobName", *extra)
        command = ("sacct", "-nPX", f"--delimiter={_SEPARATOR}", *selection, "-o", ",".join(columns))
        try:
            output = slurm.output_of(*command, clusters=cluster)
        except ProcessError as error:
            if "Invalid field" in error.stderr + error.stdout:
                continue
            break
        rows = (line.split(_SEPARATOR) for line in output.split("\n"))
        return [from_accounting(dict(zip(columns, row, strict=True))) for row in rows if len(row) == len(columns)]
    return []


def from_accounting(row: dict[str, str]) -> SlurmJob:
    job_id, raw_id, folder = row["JobID"], row["JobIDRaw"], row["WorkDir"]
    names = [row[key] for key in ("StdErr", "StdOut") if row.get(key)] or _output_options(row.get("SubmitLine", ""))
    outputs = [_as_glob(name, folder, job_id, raw_id) for name in names]
    if folder and not outputs:
        # With no record of the logs' names, take the files that have the job's id in theirs.
        for number, subfolder, pattern in itertools.product((job_id, raw_id), ("", "log", "logs"), _LOG_NAMES):
            outputs.append(os.path.join(glob.escape(folder), subfolder, pattern.format(number)))
    return SlurmJob(
        id=job_id,
        state=slurm.parse_state(row["State"]),
        reason="None",
        exit_code=row["ExitCode"],
        node=slurm.parse_node(row["NodeList"]),
        submitted=slurm.parse_time(row["Submit"]),
        time_limit=row["Timelimit"],
        # Accounting lists GPUs only where the site tracks them.
        gpu=True if "gpu" in row["ReqTRES"] else None,
        log_names=tuple(names),
        outputs=tuple(dict.fromkeys(outputs)),
        origin=Origin(
            slurm.parse_time(row["Submit"]),
            name=row.get("JobName", ""),
            log=" ".join(names),
            submit_line=row.get("SubmitLine", ""),
        ),
        name=row.get("JobName", ""),
        raw_id=raw_id,
        folder=folder,
        elapsed=row.get("Elapsed", ""),
        is_own=row.get("UID") == str(os.getuid()),
    )


def _output_options(command_line: str) -> list[str]:
    """Find the values of --output and --error in an sbatch command."""
    try:
        arguments = shlex.split(command_line.partition(" --wrap")[0])
    except ValueError:
        arguments = command_line.split()
    names = []
    for argument, following in itertools.pairwise([*arguments, ""]):
        if argument.endswith((".sh", ".sbatch", ".slurm")):
            break
        if option := _OUTPUT_OPTION.fullmatch(argument):
            names.append(option[1] or following)
    return names


def _as_glob(name: str, folder: str, job_id: str, raw_id: str) -> str:
    """Turn a log's name into a pattern. Placeholders such as %j get their value, or * if it is not known."""
    array_id, _, task = job_id.partition("_")
    values = {"j": raw_id, "J": raw_id, "A": array_id, "a": task, "%": "%"}

    def expand(placeholder: re.Match[str]) -> str:
        value = values.get(placeholder[2])
        return value.zfill(int(placeholder[1] or 0)) if value else "*"

    return os.path.join(glob.escape(folder), re.sub(r"%(\d?)([A-Za-z%])", expand, glob.escape(name)))


def _wants_gpu(fields: dict[str, str]) -> bool | None:
    if any(re.search("(?i)tres|gres", key) and re.search("gpu|shard|mps", value) for key, value in fields.items()):
        return True
    # A whole node comes with its GPUs, whether or not the job asked for them.
    return None if fields.get("OverSubscribe", fields.get("Shared")) in ("NO", "0") else False
