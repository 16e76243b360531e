"""The file for a support ticket."""

import json

import pytest

from hpcenv.api.explain import explain
from hpcenv.errors import InputError
from hpcenv.redact import Redactor

REDACT = Redactor(names={"ada"}, homes={"/n/home07/ada"})


@pytest.mark.parametrize(
    "text",
    [
        "pip install -i https://me:SESAME@example.org/simple",
        "https://me:p@SESAME@example.org/",
        "https://example.org/t/SESAME/channel",
        "https://example.org/data?X-Amz-Signature=SESAME&a=1",
        "export HF_TOKEN=SESAME",
        "export DB_PASSWORD='open SESAME'",
        "setenv WANDB_API_KEY SESAME",
        "AWS_SECRET_ACCESS_KEY = SESAME",
        "os.environ['OPENAI_KEY'] = 'SESAME'",
        "{'api_key': 'SESAME', 'lr': 1}",
        "train.py --hub-token SESAME",
        "curl -H 'Authorization: Basic SESAME'",
        "curl -s -u me:SESAME",
        "apptainer registry login -u me -p SESAME",
        "wandb login SESAME",
        "using hf_SESAMEaaaaaaaaaaaaaaaaaaaa",
        "-----BEGIN RSA PRIVATE KEY-----\nSESAME\n-----END RSA PRIVATE KEY-----",
        "SESAME\n-----END RSA PRIVATE KEY-----",
        "#SBATCH --mail-user=SESAME@example.org",
        "/gpfs/users/SESAME/run",
    ],
)
def test_secrets_are_hidden(text):
    assert "SESAME" not in REDACT(text)
    assert REDACT(REDACT(text)) == REDACT(text)


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'adam'",
        "--max-tokens 5 --tokenizer=gpt2",
        "--pwd /a -p gpu",
        "docker://a/b@sha256:0f",
        "keyring 24.1",
    ],
)
def test_what_support_needs_is_kept(text):
    assert REDACT(text) == text


def test_the_user_is_not_named():
    assert REDACT("/n/home07/ada/x /scratch/ada_tmp UserId=ada(5)") == "~/x /scratch/<user>_tmp UserId=<user>(5)"


def test_a_bundle_holds_the_job_and_gives_the_same_findings(past_job, tmp_path, monkeypatch):
    monkeypatch.setenv("USER", "ada")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MY_SERVICE_TOKEN", "looks-like-nothing")
    log = "TypeError: Descriptors cannot not be created directly.\n" + "step\n" * 9000 + "ada sent looks-like-nothing\n"
    past_job({"stderr.log": log, "job.sh": "#!/bin/bash\nexport HF_TOKEN=hunter2\npython train.py\n"})
    first = explain("7", bundle="ticket.json")
    text = first.bundle.read_text()
    for private in ("hunter2", "looks-like-nothing", '"ada', str(tmp_path)):
        assert private not in text
    content = json.loads(text)
    assert content["script"][-1] == "python train.py"
    assert content["logs"][0]["tail"][-1] == "<user> sent <hidden>"
    assert "protobuf.whl" in content["environments"][0]["lock"][-1]

    first.bundle.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    again = explain("ticket.json")
    assert (again.job_id, again.state) == ("7", "FAILED")
    assert [one.model_dump(exclude={"where"}) for one in again.findings] == [
        one.model_dump(exclude={"where"}) for one in first.findings
    ]


def test_a_bundle_replaces_only_a_bundle(home, write):
    log = write("job.log", "Killed\n")
    for _ in range(2):
        assert explain(log, bundle="ticket.json").bundle.exists()
    for target in (log, "no/folder", ".", "-"):
        with pytest.raises(InputError, match="--bundle"):
            explain(log, bundle=target)
    assert log.read_text() == "Killed\n"


@pytest.mark.parametrize(
    ("text", "fix"), [('{"hpcenv_bundle": 1, "crea', "attachment"), ('{"hpcenv_bundle": 2}', "upgrade")]
)
def test_a_bundle_that_cannot_be_read_says_why(home, write, text, fix):
    with pytest.raises(InputError) as caught:
        explain(write("ticket.json", text))
    assert fix in caught.value.fix
