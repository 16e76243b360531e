"""Submit jobs and follow them, on Slurm or on this machine."""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from hpcenv.workspace import Workspace

# Only a name, because `workspace` imports this package.
JobContext: TypeAlias = "Workspace"
