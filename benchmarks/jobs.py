"""What `submit` adds to sbatch, and how long `jobs` takes over 10,000 records: python -m benchmarks.jobs [OTHER]

OTHER is the path of another hpcenv, whose `submit` is then timed in turn with this one's.

It needs a cluster. Its jobs are held, and then cancelled. Half of one percent of the records are still open, of jobs
that Slurm has forgotten, so that both squeue and sacct have to be asked.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.entering import medians
from benchmarks.timing import HPCENV, measure, plain_environment
from hpcenv.spec.job import JobRecord
from hpcenv.store.jobs import Jobs
from hpcenv.store.layout import Layout

RECORDS = 10_000


def fill(home: Path) -> None:
    jobs = Jobs(Layout(home))
    for number in range(RECORDS):
        record = JobRecord(
            builds=("train-0123abcd",),
            owner="",
            job_id=str(5_000_000 + number),
            state="COMPLETED" if number < RECORDS - 50 else None,
            kind="batch",
            name="train",
            submitted=datetime.now(UTC),
        )
        jobs.save(jobs.new_folder("batch"), record, durable=False)


def slurm_calls(env: dict[str, str], folder: Path) -> list[str]:
    for name in ("squeue", "sacct", "sinfo", "scontrol", "sbatch"):
        (folder / name).write_text(f'#!/bin/sh\necho {name} >>{folder}/calls\nexec {shutil.which(name)} "$@"\n')
        (folder / name).chmod(0o755)
    measure(f"{HPCENV} jobs", env | {"PATH": f"{folder}:{env['PATH']}"}, folder)
    return (folder / "calls").read_text().split()


def main(folder: Path, other: str | None) -> None:
    env, name = plain_environment() | {"HPCENV_HOME": f"{folder}/home"}, f"hpcenv-benchmark-{os.getpid()}"
    measure(f"{HPCENV} adopt own --prefix {sys.prefix}", env, folder)
    try:
        scripts = {
            "sbatch": f"sbatch --hold -J {name} -t 5 --wrap true",
            "hpcenv submit": f"{HPCENV} submit own --sbatch=--hold -J {name} -t 5 -- true",
        }
        (folder / "train.py").write_text("import json\n")
        scripts["a Python program"] = scripts["hpcenv submit"].replace("-- true", "-- python train.py")
        if other:
            theirs = f"HPCENV_HOME={folder}/other {other}"
            measure(f"{theirs} adopt own --prefix {sys.prefix}", env, folder)
            for what in ("hpcenv submit", "a Python program"):
                scripts[f"{what} with the other"] = scripts[what].replace(HPCENV, theirs)
        found = medians(scripts, env, folder, runs=31)
    finally:
        subprocess.run(["scancel", "--me", f"--name={name}"], check=True)
    print(", ".join(f"{what} {seconds:.2f} s" for what, seconds in found.items()))
    env["HPCENV_HOME"] = f"{folder}/many"
    fill(folder / "many")
    print("jobs calls", " and ".join(slurm_calls(env, folder)))
    scripts = {"reading the records with cat": "cat many/jobs/*/job.json"}
    scripts["the first jobs"] = f"rm -r many/jobs/.summaries; {HPCENV} jobs"
    found = medians(scripts | {words: f"{HPCENV} {words}" for words in ("jobs", "jobs --json")}, env, folder)
    print(", ".join(f"{what} {seconds:.2f} s" for what, seconds in found.items()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), os.path.abspath(sys.argv[1]) if sys.argv[1:] else None)
