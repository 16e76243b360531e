"""Deep-learning environments for Slurm clusters that provably work on the GPU."""

import importlib

__version__ = "0.1.0"

# Each name is imported on first use, and `typing` not at all, since `hpcenv run` must start quickly.
_EXPORTS = {
    "api.bench": ("run_benchmark",),
    "api.bench_results": (
        "benchmarks_as_csv",
        "compare_benchmarks",
        "export_benchmarks",
        "import_benchmarks",
        "list_benchmarks",
        "report_benchmarks",
    ),
    "api.check": ("check",),
    "api.classify": ("classify",),
    "api.containers": ("build_container", "pull_container"),
    "api.create": ("create", "plan"),
    "api.environments": ("adopt", "info", "list_environments", "list_recipes"),
    "api.explain": ("explain",),
    "api.export": ("export_environment", "import_environment"),
    "api.interactive": ("attach", "serve", "shell"),
    "api.job_files": ("submit_file",),
    "api.jobs": ("cancel", "job_status", "list_jobs", "logs", "wait"),
    "api.remove": ("clean", "remove"),
    "api.run": ("activate", "command_line", "register_kernel", "render_script", "run", "write_module"),
    "api.site": ("gpus", "init_site", "probe_site", "show_site"),
    "api.submit": ("submit",),
    "api.update": ("add", "lock", "repair", "rollback"),
    "api.verify": ("verify_environments",),
    "errors": ("HpcenvError", "InputError", "ProcessError"),
    "planner.targets": ("imagined_target",),
    "progress": ("Progress", "Task"),
    "spec.bench": ("BenchListing", "BenchPage", "BenchResult", "BenchRun", "Classification", "Comparison", "Pooled"),
    "spec.finding": ("Explanation", "Finding"),
    "spec.gpu": ("GpuInventory",),
    "spec.report": ("Check", "Report"),
    "spec.resources": ("Resources",),
    "spec.results": (
        "Cleaning",
        "Environment",
        "Fit",
        "JobListing",
        "JobStatus",
        "Listing",
        "Logs",
        "Plan",
        "RecipeListing",
        "Removal",
        "Service",
        "SiteSummary",
        "Submitted",
        "Verification",
        "Written",
    ),
    "spec.target": ("Target",),
}
__all__ = [
    "BenchListing", "BenchPage", "BenchResult", "BenchRun", "Check", "Classification", "Cleaning", "Comparison",
    "Environment", "Explanation", "Finding", "Fit", "GpuInventory", "HpcenvError", "InputError", "JobListing",
    "JobStatus", "Listing", "Logs", "Plan", "Pooled", "ProcessError", "Progress", "RecipeListing", "Removal", "Report",
    "Resources", "Service", "SiteSummary", "Submitted", "Target", "Task", "Verification", "Written", "activate", "add",
    "adopt", "attach", "benchmarks_as_csv", "build_container", "cancel", "check", "classify", "clean", "command_line",
    "compare_benchmarks", "create", "explain", "export_benchmarks", "export_environment", "gpus", "imagined_target",
    "import_benchmarks", "import_environment", "info", "init_site", "job_status", "list_benchmarks",
    "list_environments", "list_jobs", "list_recipes", "lock", "logs", "plan", "probe_site", "pull_container",
    "register_kernel", "remove", "render_script", "repair", "report_benchmarks", "rollback", "run", "run_benchmark",
    "serve", "shell", "show_site", "submit", "submit_file", "verify_environments", "wait", "write_module",
]  # fmt: skip

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hpcenv.api.bench import run_benchmark
    from hpcenv.api.bench_results import (
        benchmarks_as_csv,
        compare_benchmarks,
        export_benchmarks,
        import_benchmarks,
        list_benchmarks,
        report_benchmarks,
    )
    from hpcenv.api.check import check
    from hpcenv.api.classify import classify
    from hpcenv.api.containers import build_container, pull_container
    from hpcenv.api.create import create, plan
    from hpcenv.api.environments import adopt, info, list_environments, list_recipes
    from hpcenv.api.explain import explain
    from hpcenv.api.export import export_environment, import_environment
    from hpcenv.api.interactive import attach, serve, shell
    from hpcenv.api.job_files import submit_file
    from hpcenv.api.jobs import cancel, job_status, list_jobs, logs, wait
    from hpcenv.api.remove import clean, remove
    from hpcenv.api.run import activate, command_line, register_kernel, render_script, run, write_module
    from hpcenv.api.site import gpus, init_site, probe_site, show_site
    from hpcenv.api.submit import submit
    from hpcenv.api.update import add, lock, repair, rollback
    from hpcenv.api.verify import verify_environments
    from hpcenv.errors import HpcenvError, InputError, ProcessError
    from hpcenv.planner.targets import imagined_target
    from hpcenv.progress import Progress, Task
    from hpcenv.spec.bench import BenchListing, BenchPage, BenchResult, BenchRun, Classification, Comparison, Pooled
    from hpcenv.spec.finding import Explanation, Finding
    from hpcenv.spec.gpu import GpuInventory
    from hpcenv.spec.report import Check, Report
    from hpcenv.spec.resources import Resources
    from hpcenv.spec.results import (
        Cleaning,
        Environment,
        Fit,
        JobListing,
        JobStatus,
        Listing,
        Logs,
        Plan,
        RecipeListing,
        Removal,
        Service,
        SiteSummary,
        Submitted,
        Verification,
        Written,
    )
    from hpcenv.spec.target import Target
else:

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(importlib.import_module(f"hpcenv.{module}"), name)
        raise AttributeError(f"module 'hpcenv' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
