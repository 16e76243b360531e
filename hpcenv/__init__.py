"""Deep-learning environments for Slurm clusters that provably work on the GPU."""

import importlib

__version__ = "0.1.0"

# Each name is imported on first use, and `typing` not at all, since `hpcenv run` must start quickly.
_EXPORTS = {
    "api.adopting": ("adopt",),
    "api.catalog": ("info", "list_environments", "list_recipes", "remove"),
    "api.checking": ("check",),
    "api.creating": ("create", "plan"),
    "api.explaining": ("explain",),
    "api.hardware": ("gpus",),
    "api.pulling": ("pull_container",),
    "api.sites": ("init_site", "probe_site", "show_site"),
    "api.targets": ("imagined_target",),
    "api.using": ("activate", "command_line", "render_script", "run"),
    "api.verifying": ("verify_environments",),
    "errors": ("HpcenvError", "InputError", "ProcessError"),
    "progress": ("Progress", "Task"),
    "spec.finding": ("Explanation", "Finding"),
    "spec.gpu": ("GpuInventory",),
    "spec.report": ("Check", "Report"),
    "spec.resources": ("Resources",),
    "spec.results": (
        "Environment",
        "Fit",
        "Listing",
        "Plan",
        "RecipeListing",
        "Removal",
        "SiteSummary",
        "Verification",
    ),
    "spec.target": ("Target",),
}
__all__ = [
    "Check", "Environment", "Explanation", "Finding", "Fit", "GpuInventory", "HpcenvError", "InputError", "Listing",
    "Plan", "ProcessError", "Progress", "RecipeListing", "Removal", "Report", "Resources", "SiteSummary", "Target",
    "Task", "Verification", "activate", "adopt", "check", "command_line", "create", "explain", "gpus",
    "imagined_target", "info", "init_site", "list_environments", "list_recipes", "plan", "probe_site",
    "pull_container", "remove", "render_script", "run", "show_site", "verify_environments",
]  # fmt: skip

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hpcenv.api.adopting import adopt
    from hpcenv.api.catalog import info, list_environments, list_recipes, remove
    from hpcenv.api.checking import check
    from hpcenv.api.creating import create, plan
    from hpcenv.api.explaining import explain
    from hpcenv.api.hardware import gpus
    from hpcenv.api.pulling import pull_container
    from hpcenv.api.sites import init_site, probe_site, show_site
    from hpcenv.api.targets import imagined_target
    from hpcenv.api.using import activate, command_line, render_script, run
    from hpcenv.api.verifying import verify_environments
    from hpcenv.errors import HpcenvError, InputError, ProcessError
    from hpcenv.progress import Progress, Task
    from hpcenv.spec.finding import Explanation, Finding
    from hpcenv.spec.gpu import GpuInventory
    from hpcenv.spec.report import Check, Report
    from hpcenv.spec.resources import Resources
    from hpcenv.spec.results import Environment, Fit, Listing, Plan, RecipeListing, Removal, SiteSummary, Verification
    from hpcenv.spec.target import Target
else:

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(importlib.import_module(f"hpcenv.{module}"), name)
        raise AttributeError(f"module 'hpcenv' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
