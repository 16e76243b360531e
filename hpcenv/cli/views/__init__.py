"""Results as text for people. A view takes a result and yields lines, and `show` prints them."""

from hpcenv.cli.views import bench, environments, explain, jobs, verify
from hpcenv.cli.views.output import script, show

__all__ = ["bench", "environments", "explain", "jobs", "script", "show", "verify"]
