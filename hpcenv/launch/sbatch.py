"""Submit a rendered script with sbatch, through submitit."""

import contextlib
import io
import re
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from hpcenv import process
from hpcenv.errors import HpcenvError, InputError
from hpcenv.files import read_end
from hpcenv.launch import slurm, slurm_variables
from hpcenv.spec.resources import Resources

_TIMEOUT = 120
# The exit statuses of `timeout` when it has killed its command.
_KILLED = (-9, 137)
# With any of these options, hpcenv could not find the job or its output.
_RESERVED = ("array", "error", "output", "parsable", "quiet", "requeue", "test-only", "wait", "wrap")
_SUBMITTED = re.compile(r"(?m)^.*?Submitted batch job (\d+)(?: on cluster ([\w.-]+))?\s*?$\n?")
# A site's wrapper may print only the id, as --parsable does.
_ONLY_ID = re.compile(r"(?m)^[ \t]*(\d+)(?:;([\w.-]+))?\s*?$\n?")
_CONNECTION_ERRORS = (
    "Unable to contact slurm controller", "Socket timed out", "Could not establish a configuration source",
    "Unable to process configuration file", "Protocol authentication error", "Zero Bytes were transmitted",
)  # fmt: skip


class RejectedError(InputError):
    """Slurm refused the job. `answer` is exactly what it said."""

    def __init__(self, answer: str, *, fix: str = "change the request to suit the site's message above") -> None:
        super().__init__(f"Slurm refused the job:\n{answer}", fix=fix)
        self.answer = answer


class NoAnswerError(HpcenvError):
    """Slurm did not answer. The job may be queued all the same."""


@dataclass(frozen=True)
class Receipt:
    """What sbatch printed when it accepted a job."""

    job_id: str | None
    cluster: str | None
    is_certain: bool
    """False if the id is only a number on a line of its own, or one of several."""
    output: str

    def messages(self, job_id: str | None) -> str:
        """Return the output without the line that gives the job's id."""
        text = self.output
        for pattern in (_SUBMITTED, _ONLY_ID):
            text = pattern.sub(lambda line: "" if line[1] == job_id else line[0], text)
        return text.strip()


def read_receipt(stdout: str, stderr: str) -> Receipt:
    output = f"{stdout}\n{stderr}".strip()
    announced = _SUBMITTED.findall(output)
    found = announced or _ONLY_ID.findall(stdout)
    job_id, cluster = found[-1] if found else (None, "")
    return Receipt(job_id, cluster.lower() or None, is_certain=len(set(announced)) == 1, output=output)


def check_no_reserved_options(resources: Resources) -> None:
    for option in _RESERVED:
        if option in resources.options():
            fix = (
                f"use hpcenv's own --{option}"
                if option in ("array", "error", "output", "requeue", "wait")
                else "leave it out"
            )
            raise InputError(f"--sbatch=--{option} cannot be used on a job that hpcenv follows", fix=fix)


def clean_env(resources: Resources, *, keep: Collection[str] = ()) -> list[str]:
    """Return an `env` command that unsets the variables that would overrule a request or describe another job."""
    return _env_command(resources.options(), keep)


def _env_command(options: slurm_variables.Options, keep: Collection[str] = ()) -> list[str]:
    unset = slurm_variables.to_unset({**dict.fromkeys(_RESERVED), **options}).difference(keep)
    values = slurm_variables.replacements()
    if clusters := options.get("clusters") or slurm.chosen_clusters():
        # Both sbatch and srun obey this one, and sbatch does so for every part of a heterogeneous job.
        values["SLURM_CLUSTERS"] = clusters
    unset_options = [f"--unset={name}" for name in sorted(unset)]
    return ["env", *unset_options, *(f"{name}={value}" for name, value in values.items())]


def _sbatch_command(script: str, resources: Resources) -> list[str]:
    """Return sbatch, without the variables that would overrule one of the script's own options."""
    in_script = dict(re.findall(r"(?m)^#SBATCH --([\w-]+)=?(.*)", script))
    return [*_env_command(in_script | resources.options()), "sbatch"]


def array_limit_fix(error: RejectedError, indices: Collection[int], clusters: str | None) -> str | None:
    """If Slurm refused an array for its size, name the limit, which Slurm's own message does not."""
    if not indices or "Invalid job array specification" not in error.answer:
        return None
    cluster = clusters.partition(",")[0] if clusters else None
    size = slurm.setting("MaxArraySize", cluster) or ""
    if size == "0":
        return "this cluster allows no arrays (MaxArraySize is 0); submit each task as a job"
    if size.isdigit() and max(indices) >= int(size):
        return f"use indexes up to {int(size) - 1}, because this cluster's MaxArraySize is {size}"
    if most := re.search(r"max_array_tasks=(\d+)", slurm.setting("SchedulerParameters", cluster) or ""):
        return f"use at most {most[1]} tasks in one array, which is this cluster's max_array_tasks"
    return "use indexes below the cluster's MaxArraySize, which `scontrol show config` prints"


def _failure(stdout: str, stderr: str) -> HpcenvError:
    # Some sites' filters give their reason on standard output.
    answer = f"{stdout.strip()}\n{stderr.strip()}".strip()
    if answer and not any(text in answer for text in _CONNECTION_ERRORS):
        return RejectedError(answer)
    return _no_answer(answer or "sbatch failed and printed nothing")


def _no_answer(cause: str) -> NoAnswerError:
    fix = "check with `squeue` whether the job was queued, and try again later; or run it here with --local"
    return NoAnswerError(f"Slurm does not answer:\n{cause}", fix=fix)


def submit(script_file: Path, resources: Resources) -> Receipt:
    """Submit a script as it is. Slurm records its path, which later tells this job from any other with the same id."""
    from submitit.core.utils import FailedJobError
    from submitit.slurm.slurm import SlurmExecutor

    script = script_file.read_text(errors="surrogateescape")

    class ScriptExecutor(SlurmExecutor):
        accepted = False

        # submitit's own script starts Python on the node, and adds a wckey and a signal that break some jobs.
        def _make_submission_file_text(self, command: str, uid: str) -> str:
            return ""

        def _make_submission_command(self, submission_file_path: Path) -> list[str]:
            # submitit drops standard error after a success, and fails on output that is not UTF-8.
            capture = ["/bin/sh", "-c", 'exec "$@" >"$0/stdout" 2>"$0/stderr"', str(self.folder)]
            timeout = ["timeout", "--signal=KILL", str(_TIMEOUT)]
            return [*capture, *timeout, *_sbatch_command(script, resources), str(script_file)]

        @staticmethod
        def _get_job_id_from_submission_command(string: bytes | str) -> str:
            # submitit calls this only after exit status 0, and uses the result only to name its own files.
            ScriptExecutor.accepted = True
            return "0"

    # Slurm keeps its own copy of the script, and the node reads none of submitit's files.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, contextlib.redirect_stderr(io.StringIO()):
        was_killed = False
        try:
            ScriptExecutor(scratch).submit(int)
        except FailedJobError as error:
            was_killed = getattr(error.__cause__, "returncode", None) in _KILLED
        except OSError:
            if not ScriptExecutor.accepted:
                raise
        stdout, stderr = read_end(Path(scratch, "stdout")), read_end(Path(scratch, "stderr"))
    receipt = read_receipt(stdout.strip(), stderr.strip())
    # A site's wrapper may fail after the real sbatch has succeeded.
    if ScriptExecutor.accepted or receipt.is_certain:
        return receipt
    if was_killed:
        raise _no_answer(f"sbatch did not finish in {_TIMEOUT} s\n{receipt.output}".strip())
    raise _failure(stdout, stderr)


def try_out(script: str, resources: Resources) -> str:
    """Return what sbatch says, or raise the error that `submit` would raise, but submit nothing."""
    command = [*_sbatch_command(script, resources), "--test-only"]
    result = process.run(command, stdin=script, timeout=_TIMEOUT, check=False)
    if result.returncode != 0:
        raise _failure(result.stdout, result.stderr)
    return f"{result.stdout.strip()}\n{result.stderr.strip()}".strip()
