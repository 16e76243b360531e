"""Verify builds, all in one job."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcenv.files import delete_tree, read_end
from hpcenv.launch.context import JobContext
from hpcenv.launch.job import run_job
from hpcenv.spec.build import Build
from hpcenv.spec.job import Job, Outcome
from hpcenv.spec.report import Report
from hpcenv.spec.resources import Resources
from hpcenv.spec.target import Observation
from hpcenv.store.jobs import Jobs
from hpcenv.store.layout import Layout
from hpcenv.store.observations import Observations
from hpcenv.store.reports import Reports
from hpcenv.verify.data import TrainingConfig
from hpcenv.verify.facts import read_node_facts, read_probe
from hpcenv.verify.judge import judge
from hpcenv.verify.observations import observe
from hpcenv.verify.stage import Stage, copy_data, copy_programs, probe_steps, stage_of, survey_step, write_plan

_DOING = {
    "all_reduce": "summing across the GPUs",
    "training": "training",
    "compute": "checking arithmetic",
    "libraries": "loading CUDA libraries",
    "framework": "importing",
    "nvml": "asking the driver",
}


@dataclass(frozen=True)
class VerifyResult:
    """What one job brought back from its node."""

    folder: Path
    reports: tuple[Report, ...]
    observation: Observation | None

    def save(self, layout: Layout) -> None:
        for report in self.reports:
            Reports(layout).save(report)
        if self.observation:
            Observations(layout).add(self.observation)


@dataclass(frozen=True)
class Suite:
    builds: Sequence[Build]
    training: TrainingConfig
    gpus: int
    """How many the node should give the job."""
    binds: Sequence[str]

    def stage(self, resources: Resources, jobs: Jobs) -> Job:
        folder = jobs.new_folder("verify")
        stage = Stage(folder.path)
        steps = [survey_step(stage)]
        copy_programs(stage)
        copy_data(stage, self.training)
        for build in self.builds:
            write_plan(stage, build, gpus=self.gpus, training=self.training)
            steps += probe_steps(stage, build)
        return Job(steps=tuple(steps), resources=resources, binds=tuple(self.binds), folder=folder)

    def run(self, resources: Resources, context: JobContext, *, here: bool) -> VerifyResult:
        job = self.stage(resources, context.jobs)
        stage = stage_of(job)

        def doing() -> str:
            for build in reversed(self.builds):
                for probe, text in _DOING.items():
                    if (stage.facts_of(build) / f"{probe}.log").exists():
                        return f"{build.name}: {text}"
            return ""

        try:
            outcome = run_job(job, context, here=here, watch=doing)
        finally:
            tidy(job)
        return self.conclude(job, outcome)

    def conclude(self, job: Job, outcome: Outcome) -> VerifyResult:
        assert job.folder is not None
        stage = stage_of(job)
        survey, stderr = read_node_facts(stage.root), read_end(job.folder.stderr)
        reports = tuple(
            judge(
                build, stage.facts_of(build), survey, outcome, stderr=stderr, gpus=self.gpus, floor=self.training.floor
            )
            for build in self.builds
        )
        cards = read_probe(stage.facts_of(self.builds[0]), "nvml").facts.get("gpus") or [{}]
        observation = observe(survey, "verify", gpu=self.gpus > 0, capability=cards[0].get("compute_cap"))
        return VerifyResult(stage.root, reports, observation)


def tidy(job: Job) -> None:
    """The logs and facts stay; the copies would cost the user's quota with every run."""
    stage = stage_of(job)
    delete_tree(stage.data)
    delete_tree(stage.programs)
