"""From sinfo's rows, profiles and observations to targets."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import hpcenv
from hpcenv.cuda import targets
from hpcenv.cuda.module_names import site_names
from hpcenv.launch.nodes import parse_nodes
from hpcenv.spec.target import Observation
from hpcenv.workspace import Workspace

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "slurm"
needs_samples = pytest.mark.skipif(
    not SAMPLES.is_dir(), reason="the captures of real sites are not beside this checkout"
)


def joined(*rows, seen=()):
    nodes = parse_nodes(
        [[name, partition, "up", "idle", "1:00:00", *rest.split("|")] for name, partition, rest in rows]
    )
    return targets.join([(node.name, node.kind) for node in nodes], (), {one.node: one for one in seen})


def seen(node, days=0, **facts):
    return Observation(node=node, created=datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days), source="probe", **facts)


def test_a_card_is_told_by_its_gres_type_or_else_a_feature():
    found = joined(
        ("a", "p", "intel,volta|gpu:4(S:0,1)"),
        ("b", "p", "amd|gpu:a100:2(S:2,7),nsight:no_consume:1"),
        ("c", "p", "(null)|gpu:mi250:8"),
        ("d", "p", "(null)|gpu:gh200:1"),
        ("e", "p", "amd|gpu:2"),
        ("f", "p", "intel|gpu-vram:32"),
    )
    assert [(one.has_gpu, one.vendor, one.compute_cap, one.architecture) for one in found] == [
        (True, "NVIDIA", "7.0", None),
        (True, "NVIDIA", "8.0", None),
        (True, "AMD", None, None),
        (True, "NVIDIA", "9.0", "aarch64"),
        (True, None, None, None),
        (False, None, None, None),
    ]


def test_a_kind_splits_where_its_nodes_were_seen_to_differ():
    rows = [(name, "gpu", "(null)|gpu:v100:1") for name in "abc"]
    found = joined(*rows, seen=[seen("a", driver="470.1"), seen("b", 1, driver="535.2")])
    assert [(one.nodes, one.driver) for one in found] == [(("a",), "470.1"), (("b", "c"), "535.2")]
    assert targets.flags_for(found[1:], found[:1]) == "--sbatch=--exclude=a"


@pytest.mark.parametrize(
    ("good", "bad", "flags"),
    [
        (("a", "p", "x|gpu:v100:1"), ("b", "p", "x|gpu:a100:1"), "--gres gpu:v100:1"),
        (("a", "p", "ib,32gb,volta|gpu:1"), ("b", "p", "ib,a100|gpu:1"), "--constraint volta"),
        (("a", "old", "ib|gpu:1"), ("b", "new", "ib,a100|gpu:1"), "-p old"),
    ],
)
def test_the_flags_that_reach_only_the_good_nodes(good, bad, flags):
    first, second = joined(good, bad)
    assert targets.flags_for([first], [second]) == flags


def test_what_one_job_saw_is_not_lent_to_other_cards():
    rows = [("a", "old", "(null)|gpu:4"), ("b", "old", "(null)|gpu:8"), ("c", "new", "(null)|gpu:4")]
    rows.append(("d", "mixed", "(null)|gpu:v100:2,gpu:a100:2"))
    found = joined(*rows, seen=[seen(name, gpu="Tesla V100", compute_cap="7.0") for name in "ad"])
    assert [one.compute_cap for one in found] == ["7.0", None, None, "7.0", "8.0"]


def test_failures_never_replace_what_was_known(home):
    observations = Workspace().observations
    observations.add(seen("n/1", driver="535.2", compute_cap="7.0"))
    for day in range(1, 25):
        observations.add(seen("n/1", day, problem="no driver", glibc="2.28"))
    known = observations.known()["n/1"]
    assert (known.driver, known.compute_cap, known.glibc, known.problem) == ("535.2", "7.0", "2.28", "no driver")
    assert known.created.day == 1


def test_a_profile_describes_a_cluster_that_is_elsewhere(home, write):
    nodes = "{partition: gpu, gpu: v100, driver: 418.87}, {partition: gpu, gpu: a100}, {partition: cpu}"
    result = hpcenv.check("tf2.0_cuda10", site=write("far.yaml", f"nodes: [{nodes}]\n"))
    assert [(report.ok, report.driver_version) for report in result.reports] == [(True, "418.87"), (False, None)]
    assert result.advice == "ask for --gres gpu:v100:1"
    told = {"target": hpcenv.imagined_target(driver="396.26"), "resources": hpcenv.Resources(partition="gpu")}
    assert [one.driver_version for one in hpcenv.check("tf2.0_cuda10", site="far.yaml", **told).reports] == [
        "396.26"
    ] * 2


@needs_samples
@pytest.mark.parametrize(
    ("site", "capabilities"),
    [("mila", "8.6 8.0 8.0 9.0 8.9 7.5 7.0"), ("narval", "8.0 " * 5), ("rorqual", "9.0 " * 4), ("tamia", "9.0 9.0")],
)
def test_real_sites_gres_and_features(site, capabilities):
    lines = (SAMPLES / f"sinfo-features-gres-{site}.txt").read_text().splitlines()
    found = joined(*((f"n{index}", "main", line) for index, line in enumerate(lines)))
    assert [one.compute_cap for one in found if one.has_gpu] == capabilities.split()


@needs_samples
@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("NAMES-fasrc", {"cuda/10.0": "cuda/10.0.130-fasrc01", "cudnn/7.4": "cudnn/7.4.1.5_cuda10.0-fasrc01"}),
        ("NAMES-fasrc", {"cuda/11.2": "cuda/11.3.1-fasrc01", "cudnn/7.6": "cudnn/7.6.5.32_cuda10.1-fasrc01"}),
        ("NAMES-easybuild", {"cuda/10.1": "CUDA/10.1.243", "cudnn/7.6": "cuDNN/7.6.2.24-CUDA-10.1.243"}),
        ("NAMES-easybuild", {"cuda/11.8": "CUDA/11.8.0", "cudnn/8.7": "cuDNN/8.7.0.84-CUDA-11.8.0"}),
        ("avail-princeton-2025", {"cuda/13.0": "cudatoolkit/13.0", "cuda/12.5": "cudatoolkit/12.6"}),
        ("list-polaris-cray", {"cuda/11.2": "cudatoolkit-standalone/11.2.2", "cuda/11.8": None}),
    ],
)
def test_real_sites_module_names(file, expected):
    names = site_names((SAMPLES / f"module-{file}.txt").read_text().split())
    assert {key: names.get(key) for key in expected} == expected
