"""list, compare, export and import, on made-up results."""

import csv
import getpass
import json
import math
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import hpcenv
from hpcenv.bench import comparison


def ids(cli, *arguments):
    return [one["id"] for one in cli("bench", "list", "--json", *arguments).json["results"]]


def test_selectors(cli, keep):
    keep(100, driver="535.1")
    keep(100, environment="custom", batch_size=64)
    keep(100, node="gpu02", model="resnet")
    assert ids(cli, "stock") == ["i0", "i2"]
    assert ids(cli, "driver=535.*") == ids(cli, "until=2026-03-01") == ["i0"]
    assert ids(cli, "batch-size=64") == ids(cli, "r1") == ["i1"]
    assert ids(cli, "stock,since=2026-03-02") == ids(cli, "--model", "resnet") == ids(cli, "--last=1") == ["i2"]
    assert "did you mean 'model'" in cli("bench", "list", "modle=x").err


def test_csv_holds_no_formula(cli, keep):
    keep(100, environment='=cmd("a,b")')
    (row,) = csv.DictReader(cli("bench", "list", "--csv").out.splitlines())
    assert row["environment"] == '\'=cmd("a,b")'
    assert float(row["images_per_second"]) * float(row["mean_step_seconds"]) == pytest.approx(32)


@pytest.mark.parametrize(
    ("speed", "verdict", "status"), [(100, "same", 0), (70, "slower", 1), (140, "faster", 0), (90, "unclear", 0)]
)
def test_verdicts(cli, keep, speed, verdict, status):
    keep(100)
    keep(speed, environment="custom", lock="b", driver="550")
    answer = cli("bench", "compare", "stock", "custom", "--fail-on-regression", "--json")
    (ratio,) = answer.json["ratios"]
    assert (ratio["verdict"], answer.status) == (verdict, status)
    assert ratio["low"] < speed / 100 < ratio["high"]
    assert [tuple(one.values()) for one in answer.json["differences"]] == [
        ("driver", None, "550"),
        ("package numpy", "1.19", None),
        ("package torch", "2.0 aaaa", "2.0 bbbb"),
    ]
    assert cli("bench", "compare", "--json").json["ratios"] == [ratio]


def test_a_run_that_no_longer_fits_is_a_regression(keep):
    keep(100)
    keep(100, status="out_of_memory")
    found = hpcenv.compare_benchmarks("stock")
    assert (found.regression, found.ratios[0].verdict) == (True, "broken")


def test_runs_under_earlier_conditions_are_not_averaged_in(keep):
    keep(10, lock="b")
    keep(100)
    keep(100, environment="custom")
    assert hpcenv.compare_benchmarks("stock", "custom").ratios[0].verdict == "same"


@pytest.mark.parametrize("runs", [2, 3, 10])
def test_the_interval_holds_the_true_ratio_at_least_19_times_in_20(runs):
    noise = random.Random(runs)

    def side(speed):
        speeds = [speed * math.exp(noise.gauss(0, 0.1)) for _ in range(runs)]
        return comparison.estimate([SimpleNamespace(images_per_second=one, step_seconds=()) for one in speeds])

    held = sum(low < 0.8 < high for low, high in (comparison.interval(side(100), side(80)) for _ in range(1000)))
    assert 935 <= held < 1000


def test_a_node_is_slow_only_against_its_like(keep):
    for node, speed, gpu in (("a", 100, "V100"), ("b", 98, "V100"), ("c", 50, "V100"), ("d", 20, "K80")):
        keep(speed, node=node, gpu=gpu, driver=node)
    assert comparison.slow_nodes(hpcenv.list_benchmarks().results) == {"c": pytest.approx(0.5, abs=0.03)}


def test_an_export_names_nobody_and_is_imported_once(cli, keep, monkeypatch, tmp_path):
    monkeypatch.setenv("USER", "alice")
    keep(100, environment="alice-gpu01", job_id="4812", detail="/home/alice/x")
    keep(100, environment=getpass.getuser())
    keep(100, node="gpu02")
    assert cli("bench", "export", "-o", "shared/", "r0", "--json").json["added"] == 1
    assert cli("bench", "export", "-o", "shared", "--json").json["added"] == 2
    assert cli("bench", "export", "-o", "named.json", "--identify").status == 0
    text = "".join(path.read_text() for path in Path("shared").iterdir())
    for private in ("alice", getpass.getuser(), "gpu01", '"lab"', '"4812"', "/home"):
        assert private not in text
        assert private in Path("named.json").read_text()
    assert cli("bench", "import", "shared", "--json").json == {"file": None, "added": 0, "known": 3}
    monkeypatch.setenv("HPCENV_HOME", str(tmp_path / "other"))
    Path("shared/broken.json").write_text("{")
    assert "broken.json is damaged" in cli("bench", "import", "shared").err
    assert cli("bench", "import", "named.json", "shared", "--json").json["added"] == 0
    first, second, third = (one.node for one in hpcenv.list_benchmarks().results)
    assert first == second != third


def test_an_export_keeps_what_the_file_held(cli, keep):
    keep(100)
    keep(100)
    for run in ("r0", "r1", "r0"):
        cli("bench", "export", "-o", "pool.json", run)
    assert [one["id"] for one in json.loads(Path("pool.json").read_text())["results"]] == ["i0", "i1"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (('"format":1', '"format":2'), "newer hpcenv"),
        (('"spread":0.03', '"spread":NaN'), "finite"),
        (('"model":"vgg16"', '"model":"\\u001b[2J"'), "control character"),
    ],
)
def test_a_wrong_export_is_refused(cli, keep, change, said):
    keep(100)
    cli("bench", "export", "-o", "pool.json")
    Path("pool.json").write_text(Path("pool.json").read_text().replace(*change))
    answer = cli("bench", "import", "pool.json")
    assert answer.status == 2
    assert said in answer.err


def test_no_failure_hides_a_regression(keep):
    keep(100, data_format="NCHW")
    keep(100, status="failed")
    keep(100, environment="custom", run="r", status="failed")
    keep(100, environment="custom", run="r")
    keep(10, environment="slow")
    verdicts = [hpcenv.compare_benchmarks("stock", name).ratios[0].verdict for name in ("custom", "slow")]
    assert verdicts == ["broken", "slower"]


def test_imported_results_do_not_pass_for_ones_own(keep):
    keep(100)
    keep(100)
    keep(1000, imported=True)
    assert hpcenv.compare_benchmarks("stock").ratios[0].verdict == "same"
    assert hpcenv.compare_benchmarks("stock", "imported=true").ratios[0].verdict == "faster"


def test_exports_to_one_file_at_once_lose_nothing(keep, write):
    for _ in range(8):
        keep(100)
    (pool := write("pool.json", "")).chmod(0o660)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda number: hpcenv.export_benchmarks(pool, f"r{number}"), range(8)))
    assert (len(json.loads(pool.read_text())["results"]), pool.stat().st_mode & 0o777) == (8, 0o660)
