import pytest

from hpcenv import Progress, Resources
from hpcenv.launch.nodes import parse_nodes
from hpcenv.launch.partitions import route, suitable_partitions
from hpcenv.launch.sbatch import RejectedError

NODES = parse_nodes(
    [
        ["v1", "short*", "up", "idle", "15:00", "(null)", "gpu:v100:4"],
        ["v1", "closed", "down", "idle", "16:39:00", "(null)", "gpu:v100:4"],
        ["v2", "volta", "up", "idle", "16:39:00", "(null)", "gpu:v100:2(S:0,1),lscratch:100"],
        ["a1", "ampere", "up", "idle", "16:39:00", "(null)", "gpu:a100:8"],
        ["c1", "cpu", "up", "idle", "16:39:00", "(null)", "(null)"],
    ]
)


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
    assert suitable_partitions(NODES, Resources(**flags)) == partitions


@pytest.mark.parametrize(
    ("asked", "accepted", "tries"),
    [(None, None, [None]), (None, "ampere", [None, "short", "volta", "ampere"]), ("cpu", "volta", ["cpu"])],
)
def test_the_site_routes_first_and_a_named_partition_is_never_changed(monkeypatch, asked, accepted, tries):
    monkeypatch.setattr("hpcenv.launch.partitions.list_nodes", lambda: NODES)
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


@pytest.mark.parametrize(
    ("gres", "counts"),
    [
        ("gpu:4(S:0-1)", {"any": 4}),
        ("gpu:no_consume:1", {"any": 1}),
        ("gpu:k80:no_consume:2", {"k80": 2}),
        ("gpu:no_consume:k80:2", {"k80": 2}),
        ("gpu:a100:1,gpu:a100:2,gpu:t4:1,gpu-vram:32", {"a100": 3, "t4": 1}),
        ("gpu:0", {None: 0}),
    ],
)
def test_gpus_are_counted_by_type(gres, counts):
    nodes = parse_nodes([["n1", "main*", "up", "idle", "infinite", "(null)", gres]])
    assert {node.kind.gpu: node.kind.gpus_per_node for node in nodes} == counts
    assert {node.kind.partition for node in nodes} == {"main"}
