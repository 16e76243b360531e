"""Results as text for people. A view takes a result and yields lines, and `show` prints them."""

from hpcenv.cli.views import bench, environments, jobs, site, usage, verify
from hpcenv.cli.views.output import show, show_script

__all__ = ["bench", "environments", "jobs", "show", "show_script", "site", "usage", "verify"]
