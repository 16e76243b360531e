"""Verify builds, all in one job."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcenv.launch.running import run_job
from hpcenv.progress import Progress
from hpcenv.spec.build import Build
from hpcenv.spec.job import Job, Outcome
from hpcenv.spec.report import Report
from hpcenv.spec.resources import Resources
from hpcenv.spec.target import Observation
from hpcenv.store.builds import delete_tree
from hpcenv.store.jobs import Jobs
from hpcenv.verify import staging
from hpcenv.verify.data import Lesson
from hpcenv.verify.facts import read_end, read_probe, read_survey
from hpcenv.verify.judge import judge
from hpcenv.verify.observing import observe

_DOING = {
    "all_reduce": "summing across the GPUs",
    "training": "training",
    "compute": "checking arithmetic",
    "libraries": "loading CUDA libraries",
    "framework": "importing",
    "nvml": "asking the driver",
}


@dataclass(frozen=True)
class Visit:
    """What one job brought back from its node."""

    folder: Path
    reports: tuple[Report, ...]
    observation: Observation | None


@dataclass(frozen=True)
class Suite:
    builds: Sequence[Build]
    lesson: Lesson
    gpus: int
    """How many the node should give the job."""
    binds: Sequence[str]

    def stage(self, resources: Resources, jobs: Jobs) -> Job:
        folder = jobs.new_folder("verify")
        stage = staging.Stage(folder.path)
        steps = [staging.survey_step(stage)]
        staging.copy_programs(stage)
        staging.copy_data(stage, self.lesson)
        for build in self.builds:
            staging.write_plan(stage, build, gpus=self.gpus, lesson=self.lesson)
            steps += staging.probe_steps(stage, build)
        return Job(steps=tuple(steps), resources=resources, binds=tuple(self.binds), folder=folder)

    def run(self, resources: Resources, jobs: Jobs, progress: Progress, *, here: bool) -> Visit:
        job = self.stage(resources, jobs)
        stage = staging.stage_of(job)

        def doing() -> str:
            for build in reversed(self.builds):
                for probe, text in _DOING.items():
                    if (stage.facts_of(build) / f"{probe}.log").exists():
                        return f"{build.name}: {text}"
            return ""

        try:
            outcome = run_job(job, jobs, progress, here=here, watch=doing)
        finally:
            tidy(job)
        return self.conclude(job, outcome)

    def conclude(self, job: Job, outcome: Outcome) -> Visit:
        assert job.folder is not None
        stage = staging.stage_of(job)
        survey, stderr = read_survey(stage.root), read_end(job.folder.stderr)
        reports = tuple(
            judge(build, stage.facts_of(build), survey, outcome, stderr=stderr, gpus=self.gpus, floor=self.lesson.floor)
            for build in self.builds
        )
        cards = read_probe(stage.facts_of(self.builds[0]), "nvml").facts.get("gpus") or [{}]
        observation = observe(survey, "verify", gpu=self.gpus > 0, capability=cards[0].get("compute_cap"))
        return Visit(stage.root, reports, observation)


def tidy(job: Job) -> None:
    """The logs and facts stay; the copies would cost the user's quota with every run."""
    stage = staging.stage_of(job)
    delete_tree(stage.data)
    delete_tree(stage.programs)
