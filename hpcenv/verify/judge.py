"""Turn one build's facts into a report, in which each fault fails once and what follows from it is skipped."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from hpcenv.cuda import needs
from hpcenv.files import read_end
from hpcenv.spec.build import Build
from hpcenv.spec.frameworks import (
    framework_titles,
)
from hpcenv.spec.job import Outcome
from hpcenv.spec.report import Check, Metrics, Report
from hpcenv.verify import framework_checks, node_checks, setup_checks
from hpcenv.verify.facts import NodeFacts, Probe, read_probe
from hpcenv.verify.stage import has_all_reduce

_PROBES = ("nvml", "cuda_init", "framework", "libraries", "compute", "training", "all_reduce", "leaks")


@dataclass
class Examination:
    """The checks of one build, as they are added in order."""

    build: Build
    folder: Path
    probes: dict[str, Probe]
    checks: list[Check] = field(default_factory=list)
    unfinished: bool = False

    @classmethod
    def of(cls, build: Build, folder: Path) -> "Examination":
        return cls(build, folder, {name: read_probe(folder, name) for name in _PROBES})

    def log(self, probe: str) -> Path:
        return self.folder / f"{probe}.log"

    def failed(self, *ids: str) -> str | None:
        """The first of these checks that has failed."""
        return next((c.id for c in self.checks if c.status == "fail" and c.id.partition(":")[0] in ids), None)

    def add(self, id: str, rule: Callable[[], Check], *, probe: str, after: tuple[str, ...]) -> None:
        """Apply a rule to a probe's facts. A failure that an earlier one explains becomes a skip."""
        cause = self.failed(*after)
        check = rule() if self.probes[probe].ran else None
        if check is None or (cause and check.status != "pass"):
            self.unfinished |= not cause
            check = Check.skipped(id, f"since {cause} failed" if cause else "the job did not get this far")
        self.checks.append(check)

    def check_entry(self) -> None:
        entered, log = (self.folder / "entered").exists(), read_end(self.folder / "step.log")
        if entered or log.strip():
            self.checks.append(node_checks.environment(self.build, entered=entered, log=log))
        else:
            self.unfinished = True
            self.checks.append(Check.skipped("environment", "the job did not get this far"))

    def check_leaks(self) -> None:
        if self.build.origin == "visited" and self.build.python:
            self.add("leaks", lambda: setup_checks.leaks(self.probes["leaks"]), probe="leaks", after=("environment",))

    def check_driver(self, survey: NodeFacts, gpus: int) -> None:
        check = node_checks.driver(survey, self.probes["nvml"], container=self.build.image is not None)
        if check.status == "fail" and self.failed("allocation"):
            check = Check.skipped("driver", "since allocation failed")
        self.checks.append(check)
        probe = self.probes["cuda_init"]
        if not self.build.python and not probe.ran:
            self.checks.append(Check.skipped("cuda-init", "neither the environment nor the node has Python 3.6"))
            return
        after = ("allocation", "environment", "driver")
        self.add(
            "cuda-init", lambda: node_checks.cuda_init(survey, probe, requested=gpus), probe="cuda_init", after=after
        )

    def check_import(self) -> None:
        build, probe, log = self.build, self.probes["framework"], self.log("framework")
        self.add(
            "import", lambda: framework_checks.imported(build, probe, log), probe="framework", after=("environment",)
        )

    def check_libraries(self) -> None:
        build, probe = self.build, self.probes["libraries"]
        if not build.gpu or self.probes["framework"].facts.get("built_with_cuda") is False:
            return
        if probe.ok:
            found = [setup_checks.library(build, soname, probe) for soname in probe.facts["libraries"]]
            self.checks += found or [Check.skipped("library", f"{build.framework} opens none that hpcenv can list")]
            if (stack := needs.of_build(build).stack) and stack.compiles:
                self.checks.append(setup_checks.compiler(build, probe))
        else:
            broken = f"loading the CUDA libraries fails: {probe.trouble}"
            check = Check.failed("library", broken, fix=f"see {self.log('libraries')}")
            self.add("library", lambda: check, probe="libraries", after=("environment", "import"))

    def check_work(self, floor: float, *, gpus: int) -> None:
        gpu = gpus > 0
        compute, trained, log = self.probes["compute"], self.probes["training"], self.log("compute")
        causes: tuple[str, ...] = ("environment", "import")
        causes += ("allocation", "driver", "cuda-init", "library") if gpu else ()
        if gpu and compute.facts.get("devices") == []:
            why = f"since {cause} failed" if (cause := self.failed(*causes)) else "the framework lists no GPU"
            self.checks += [Check.skipped(id, why) for id in ("matmul", "convolution", "training", "reload")]
        else:
            self.add(
                "matmul", lambda: framework_checks.operation("matmul", compute, log), probe="compute", after=causes
            )
            self.add(
                "convolution",
                lambda: framework_checks.operation("convolution", compute, log),
                probe="compute",
                after=(*causes, "matmul"),
            )
            self.add(
                "training",
                lambda: framework_checks.training(trained, floor, self.log("training")),
                probe="training",
                after=(*causes, "matmul"),
            )
            self.add(
                "reload",
                lambda: framework_checks.reload(trained, self.log("training")),
                probe="training",
                after=(*causes, "matmul", "training") if "accuracy" not in trained.facts else (),
            )
        if gpu:
            self._check_gpu_use(causes)
        if gpus > 1 and not has_all_reduce(self.build):
            self.checks.append(
                Check.skipped(
                    "all-reduce", f"{self.build.framework} needs a process for each GPU: try `bench run --trainers`"
                )
            )
        elif gpus > 1:
            summed = functools.partial(framework_checks.all_reduce, self.probes["all_reduce"], self.log("all_reduce"))
            self.add("all-reduce", summed, probe="all_reduce", after=(*causes, "matmul", "convolution", "gpu-used"))
        if self.build.gpu and not gpu:
            detail = "no GPU was requested, so this GPU build was tried on the CPU only"
            self.checks.append(Check.warned("gpu-used", detail, fix="verify it with --gres gpu:1"))

    def skip_work(self, *, gpu: bool) -> None:
        lacks = "framework that hpcenv can test" if self.build.python else "Python 3.6 or later"
        why = f"{self.build.name} has no {lacks}"
        self.checks += [Check.skipped(id, why) for id in ("import", "training")]
        if not gpu:
            return
        if not self.build.python or self.failed("allocation", "environment", "driver", "cuda-init"):
            self.checks.append(Check.skipped("gpu-used", why))
        else:
            fix = f"verify an environment with {framework_titles()}; so far only the driver is proved"
            self.checks.append(Check.failed("gpu-used", f"a GPU was requested and not used: {why}", fix=fix))

    def _check_gpu_use(self, causes: tuple[str, ...]) -> None:
        probes = self.probes

        def rule() -> Check:
            return framework_checks.gpu_used(
                self.build,
                framework=probes["framework"],
                cuda=probes["cuda_init"],
                compute=probes["compute"],
                trained=probes["training"],
                log=self.log("compute"),
            )

        if probes["framework"].facts.get("built_with_cuda") is False:
            # A second fault, whatever became of the driver.
            self.checks.append(rule())
        elif probes["compute"].ran and "devices" not in probes["compute"].facts:
            self.checks.append(Check.skipped("gpu-used", f"since {self.failed(*causes, 'matmul')} failed"))
        else:
            self.add("gpu-used", rule, probe="compute", after=causes)


def judge(
    build: Build, folder: Path, survey: NodeFacts, outcome: Outcome, *, stderr: str, gpus: int, floor: float
) -> Report:
    """`gpus` is how many the node should have given the job."""
    exam, gpu = Examination.of(build, folder), gpus > 0
    if survey.node:
        exam.checks.append(node_checks.allocation(survey, gpu=gpu))
    exam.check_entry()
    exam.check_leaks()
    if gpu:
        exam.check_driver(survey, gpus)
    if build.framework and build.python:
        exam.check_import()
        exam.check_libraries()
        exam.check_work(floor, gpus=gpus)
    else:
        exam.skip_work(gpu=gpu)
    if exam.unfinished:
        exam.checks.insert(0, node_checks.cut_short(outcome, stderr))
    trained, nvml = exam.probes["training"].facts, exam.probes["nvml"].facts
    computed = exam.probes["compute"].facts.get("devices", []) if gpu else []
    return Report(
        name=build.name,
        build=build.id,
        node=survey.node or outcome.node,
        job_id=outcome.job_id or survey.variables.get("SLURM_JOB_ID"),
        created=datetime.now(UTC),
        ok=all(check.status != "fail" for check in exam.checks),
        driver_version=(survey.gpus.driver_version if survey.gpus else None) or nvml.get("driver_version"),
        gpus_used=tuple(device.lstrip("/") for device in computed),
        metrics=Metrics(accuracy=trained.get("accuracy"), train_seconds=trained.get("seconds")),
        checks=tuple(exam.checks),
    )
