"""What this package needs from its caller."""

from typing import Protocol

from hpcenv.progress import Progress
from hpcenv.spec.site import Site
from hpcenv.store.builds import Builds
from hpcenv.store.jobs import Jobs
from hpcenv.store.layout import Layout


class JobContext(Protocol):
    """The user's profile and store. A `Workspace` is one."""

    site: Site
    layout: Layout
    builds: Builds
    jobs: Jobs
    progress: Progress

    @property
    def cores(self) -> int:
        """How many cores of this machine hpcenv may use."""
