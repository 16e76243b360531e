"""Deep-learning environments for Slurm clusters that provably work on the GPU."""

import functools
import importlib

__version__ = "0.1.0"

__all__ = [
    "BenchListing", "BenchPage", "BenchResult", "BenchRun", "Check", "Classification", "Cleaning", "Comparison",
    "Environment", "Explanation", "Finding", "Fit", "GpuInventory", "HpcenvError", "InputError", "JobListing",
    "JobStatus", "Listing", "Logs", "Plan", "Pooled", "ProcessError", "Progress", "RecipeListing", "Removal", "Report",
    "Resources", "ScriptFit", "Service", "SiteSummary", "Submitted", "Target", "Task", "Usage",
    "Verification", "Written",
    "activate", "add", "adopt", "attach", "benchmarks_as_csv", "build_container", "cancel", "check", "classify",
    "clean", "command_line", "compare_benchmarks", "create", "explain", "export_benchmarks", "export_environment",
    "gpus", "imagined_target", "import_benchmarks", "import_environment", "info", "init_site", "job_status",
    "list_benchmarks", "list_environments", "list_jobs", "list_recipes", "lock", "logs", "plan", "probe_site",
    "pull_container", "register_kernel", "remove", "render_script", "repair", "report_benchmarks",
    "resubmit", "rollback", "run",
    "run_benchmark", "serve", "shell", "show_site", "submit", "submit_file", "submit_script", "uninstall", "upgrade",
    "usage", "verify_environments", "wait", "write_module",
]  # fmt: skip

# Only type checkers run these imports. `hpcenv run` must start quickly, and even importing `typing` is too slow.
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
    from hpcenv.api.resubmit import resubmit
    from hpcenv.api.run import activate, command_line, register_kernel, render_script, run, write_module
    from hpcenv.api.site import gpus, init_site, probe_site, show_site
    from hpcenv.api.submit import submit
    from hpcenv.api.submit_script import submit_script
    from hpcenv.api.update import add, lock, repair, rollback, uninstall, upgrade
    from hpcenv.api.usage import usage
    from hpcenv.api.verify import verify_environments
    from hpcenv.errors import HpcenvError, InputError, ProcessError
    from hpcenv.planner.targets import imagined_target
    from hpcenv.progress import Progress, Task
    from hpcenv.spec.bench import BenchListing, BenchPage, BenchResult, BenchRun, Classification, Comparison, Pooled
    from hpcenv.spec.gpu import GpuInventory
    from hpcenv.spec.report import Check, Explanation, Finding, Report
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
        ScriptFit,
        Service,
        SiteSummary,
        Submitted,
        Verification,
        Written,
    )
    from hpcenv.spec.target import Target
    from hpcenv.spec.usage import Usage
else:

    @functools.cache
    def _modules() -> dict[str, str]:
        """The module of each public name, as the imports above give it."""
        import ast

        tree = ast.parse(__spec__.loader.get_source(__name__))
        imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        return {alias.name: node.module for node in imports for alias in node.names}

    def __getattr__(name: str) -> object:
        """Import a public name on first use."""
        if name not in __all__:
            raise AttributeError(f"module 'hpcenv' has no attribute {name!r}")
        return getattr(importlib.import_module(_modules()[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
