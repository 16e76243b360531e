"""Verify builds, all in one job."""

from collections.abc import Sequence
from pathlib import Path

from hpcenv.launch.running import run_job
from hpcenv.progress import Progress
from hpcenv.spec.build import Build
from hpcenv.spec.job import Job
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Verification
from hpcenv.store.builds import delete_tree
from hpcenv.store.jobs import Jobs
from hpcenv.verify import staging
from hpcenv.verify.data import Lesson
from hpcenv.verify.facts import read_end, read_survey
from hpcenv.verify.judge import judge

_DOING = {
    "nvml": "asking the driver",
    "cuda_init": "starting CUDA",
    "framework": "importing",
    "libraries": "loading CUDA libraries",
    "compute": "checking arithmetic",
    "training": "training",
}


def run_suite(
    builds: Sequence[Build],
    lesson: Lesson,
    resources: Resources,
    jobs: Jobs,
    progress: Progress,
    *,
    gpus: int,
    here: bool,
    binds: Sequence[str],
) -> Verification:
    folder = jobs.new_folder("verify")
    stage = staging.Stage(folder.path)
    steps = [staging.survey_step(stage)]
    milestones: dict[Path, str] = {}

    def doing() -> str:
        return next((text for log, text in reversed(milestones.items()) if log.exists()), "")

    try:
        staging.copy_programs(stage)
        staging.copy_data(stage, lesson)
        for build in builds:
            for probe in staging.write_plan(stage, build, gpu=gpus > 0, lesson=lesson):
                milestones[stage.facts_of(build) / f"{probe['name']}.log"] = f"{build.name}: {_DOING[probe['name']]}"
            steps += staging.probe_steps(stage, build)
        job = Job(steps=tuple(steps), resources=resources, binds=tuple(binds), folder=folder)
        outcome = run_job(job, jobs, progress, here=here, watch=doing)
    finally:
        # The logs and facts stay; these would cost the user's quota with every run.
        delete_tree(stage.data)
        delete_tree(stage.programs)
    survey, stderr = read_survey(stage.root), read_end(folder.stderr)
    reports = tuple(
        judge(build, stage.facts_of(build), survey, outcome, stderr=stderr, gpus=gpus, floor=lesson.floor)
        for build in builds
    )
    return Verification(ok=all(report.ok for report in reports), reports=reports, folder=folder.path)
