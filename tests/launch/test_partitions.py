import pytest

from hpcenv import Progress, Resources
from hpcenv.launch.nodes import NodeGroup, split_gres
from hpcenv.launch.partitions import route, suitable_partitions
from hpcenv.launch.sbatch import RejectedError

GROUPS = [
    NodeGroup("short", True, 15, ("gpu:v100:4",)),
    NodeGroup("closed", False, 999, ("gpu:v100:4",)),
    NodeGroup("volta", True, 999, split_gres("gpu:v100:2(S:0,1),lscratch:100")),
    NodeGroup("ampere", True, 999, ("gpu:a100:8",)),
    NodeGroup("cpu", True, 999, split_gres("(null)")),
]


@pytest.mark.parametrize(
    ("flags", "partitions"),
    [
        ({"gres": "gpu:1", "time": "20"}, ["volta", "ampere"]),
        ({"gres": "gpu:v100:4", "time": "10"}, ["short"]),
        ({"gpus": "a100:1"}, ["ampere"]),
        ({"gres": "gpu:h100:1"}, []),
        ({"time": "20"}, ["cpu", "volta", "ampere"]),
    ],
)
def test_partitions_that_have_what_was_asked_for(flags, partitions):
    assert suitable_partitions(GROUPS, Resources(**flags)) == partitions


@pytest.mark.parametrize(
    ("asked", "accepted", "tries"),
    [(None, None, [None]), (None, "ampere", [None, "short", "volta", "ampere"]), ("cpu", "volta", ["cpu"])],
)
def test_the_site_routes_first_and_a_named_partition_is_never_changed(monkeypatch, asked, accepted, tries):
    monkeypatch.setattr("hpcenv.launch.partitions.node_groups", lambda: GROUPS)
    tried = []

    def attempt(resources):
        tried.append(resources.partition)
        if resources.partition != accepted:
            raise RejectedError("the filter says no")

    if asked:
        with pytest.raises(RejectedError, match="the filter says no"):
            route(Resources(gres="gpu:1", partition=asked), attempt, Progress())
    else:
        route(Resources(gres="gpu:1"), attempt, Progress())
    assert tried == tries
