"""Choose nodes and send a job to each, for `verify --each-node`, `site probe` and `bench run --each-node`."""

import contextlib
import functools
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field

from hpcenv.errors import InputError
from hpcenv.launch import fleet
from hpcenv.launch.nodes import Node
from hpcenv.spec.job import Job, JobFolder
from hpcenv.spec.resources import Resources
from hpcenv.workspace import Workspace


def in_service(nodes: list[Node]) -> list[Node]:
    usable = [node for node in nodes if node.in_service]
    if not usable:
        fix = "run `sinfo -R` to see why, or choose another partition with -p"
        raise InputError("none of those nodes is in service", fix=fix)
    return usable


def request_per_node(nodes: list[Node], request: Resources) -> dict[str, Resources]:
    """Return a request for each node in service, by its name. A node in several partitions uses its first."""
    options = {key: value for key, value in request.options().items() if key != "exclude"}
    requests: dict[str, Resources] = {}
    for node in in_service(nodes):
        on_node = {"nodelist": node.name, "partition": node.kind.partition}
        requests.setdefault(node.name, Resources.from_options(options | on_node))
    return requests


@dataclass
class NodeJobs:
    """Short jobs that run `at_once` at a time. One that is pending for `deadline` minutes is cancelled."""

    workspace: Workspace
    at_once: int
    deadline: float
    folders: dict[str, JobFolder] = field(default_factory=dict)
    """The folder of each job that has been made, by the key of its request."""

    def run(
        self, name: str, requests: Mapping[str, Resources], make_job: Callable[[JobFolder, Resources], Job]
    ) -> contextlib.closing[Generator[fleet.JobResult, None, None]]:
        """Yield each job as it ends. Leaving the `with` block cancels the rest."""

        def start(key: str) -> Job:
            self.folders[key] = self.workspace.jobs.new_folder(name)
            return make_job(self.folders[key], requests[key])

        makers = {key: functools.partial(start, key) for key in requests}
        return contextlib.closing(fleet.run_many(makers, self.workspace, at_once=self.at_once, minutes=self.deadline))
