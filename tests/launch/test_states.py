"""Job states are stored and compared as plain text, whether or not hpcenv lists them."""

import copy
import json

import pytest

from hpcenv.spec.job import JobRecord, JobState


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["FAILED", "UNKNOWN", "ADDED_IN_2030"])
def test_a_state_is_stored_as_its_name(name):
    record = JobRecord.model_validate_json(json.dumps({"builds": [], "owner": "", "state": name}))
    assert isinstance(record.state, JobState)
    assert record.state == name
    assert f"{record.state}" == name
    assert copy.deepcopy(record) == record
    assert json.loads(record.model_dump_json())["state"] == name


@pytest.mark.parametrize(("name", "final"), [("TIMEOUT", True), ("COMPLETING", False), ("UNKNOWN", False)])
def test_only_a_listed_ending_is_final(name, final):
    assert JobState(name).is_final == final


def test_a_stored_state_that_is_not_listed_is_shown(cli, home, write):
    write(home / "jobs/1-batch-a/job.json", '{"builds": [], "owner": "", "job_id": "5", "state": "ADDED_IN_2030"}')
    (job,) = cli("jobs", "--json").json["jobs"]
    assert job["state"] == "ADDED_IN_2030"
    assert job["ended"]
    assert cli("logs", "-f", "5", "--json").json["state"] == "ADDED_IN_2030"
