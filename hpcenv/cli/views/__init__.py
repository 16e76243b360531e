"""Results as text for people. A view takes a result and yields lines, and `show` prints them."""

from hpcenv.cli.views import bench, environments, explain, jobs, site, verify
from hpcenv.cli.views.output import show, show_json, show_script

__all__ = ["bench", "environments", "explain", "jobs", "show", "show_json", "show_script", "site", "verify"]
