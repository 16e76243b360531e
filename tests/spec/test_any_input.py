"""Every parser is fed its own kind of file with seeded damage. It may refuse, but only with hpcenv's own error."""

import contextlib
import json
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hpcenv
from hpcenv import HpcenvError, Resources
from hpcenv.bench import classifiers, selectors
from hpcenv.cuda import module_names, smi
from hpcenv.diagnose.diagnosis import findings_in_text
from hpcenv.launch import history, nodes
from hpcenv.provision.container import references
from hpcenv.spec.job import Array
from hpcenv.spec.recipe import load_recipe
from hpcenv.spec.resources import megabytes, minutes
from hpcenv.spec.site import load_site
from tests.spec.test_job_files import JOB

ROOT = Path(__file__).parents[2]
HASH = "a" * 64
PIECES = [*":-[]{},'\"#\n =<>@/\\*&!|%$.0", "  ", "9" * 30, "é", "\u0663", "\u00b2", "null", "../", "\r\n", "\t", "-1"]


def dry_run(path):
    return hpcenv.submit_file(path, environment="tf2.0_cpu", dry_run=True)


def resources(path):
    words = [*path.read_text().split(" "), "", "", "", ""]
    asked = Resources.from_flags(time=words[0], mem=words[1], gres=words[2], nodes=words[3], sbatch=words[4:5])
    return minutes(asked.time), megabytes(asked.mem), asked.gpu_request(), asked.in_gpu_style("gpus")


def of_text(parse):
    return lambda path: parse(path.read_text())


CASES = {
    "recipe.yaml": (load_recipe, (ROOT / "recipes/tensorflow_source.yaml").read_text()),
    "site.yaml": (load_site, (ROOT / "recipes/sites/fasrc-2019.yaml").read_text()),
    "environment.yml": (
        load_recipe,
        "name: a\nchannels: [b]\ndependencies:\n- c::d=1.0=h_0\n- pip:\n  - e[f]>=1\nprefix: C:\\a",
    ),
    "requirements.txt": (
        load_recipe,
        f"-i https://a.test/b\nc==1.0 ; python_version<'3' \\\n --hash=sha256:{HASH}\n"
        "git+https://a.test/d@e#egg=f\n-e .\n",
    ),
    "explicit.txt": (
        load_recipe,
        f"# platform: linux-64\n@EXPLICIT\nhttps://a.test/b/linux-64/c-1.0-0.conda#{HASH[:32]}\n",
    ),
    "pyproject.toml": (
        load_recipe,
        '[project]\nname="a"\nrequires-python=">=3.9"\ndependencies=["b>1"]\n[tool.uv.sources]\nb={git="https://a.test/b"}\n',
    ),
    "uv.lock": (
        load_recipe,
        'version=1\nrequires-python=">=3.9"\n[[package]]\nname="a"\nversion="1"\nsource={virtual="."}\n'
        'dependencies=[{name="b"}]\n[[package]]\nname="b"\nversion="1"\nsource={registry="https://a.test"}\n'
        f'wheels=[{{url="https://a.test/b-1-py3-none-any.whl",hash="sha256:{HASH}"}}]\n',
    ),
    "conda-lock.yml": (
        load_recipe,
        "version: 1\nmetadata: {platforms: [linux-64], channels: [{url: b}]}\npackage:\n- {name: c, version: '1', "
        f"manager: conda, platform: linux-64, url: 'https://a.test/b/noarch/c-1-0.conda', hash: {{sha256: {HASH}}}}}\n",
    ),
    "job.yaml": (
        dry_run,
        "resources: {time: 30}\nroles:\n  ps: {tasks: 2, memory: 1G, ports: {a: 1}, command: [a, b]}",
    ),
    "job.json": (dry_run, "// a\n" + json.dumps(JOB)),
    "second.yaml": (
        dry_run,
        "protocolVersion: 2\nname: a\nprerequisites: [{name: b, type: dockerimage, uri: c}, "
        "{name: d, type: data, uri: [e]}]\n"
        "taskRoles: {f: {dockerImage: b, data: d, commands: ['g <% $data.uri[0] %>']}}",
    ),
    "smi.csv": (of_text(smi.parse), "name, memory.total [MiB], driver_version\nTesla V100, 32480 MiB, 418.87.00\n"),
    "smi.xml": (
        of_text(smi.parse),
        "<nvidia_smi_log><driver_version>535.1</driver_version><gpu id='0'><product_name>A100</product_name>"
        "<fb_memory_usage><total>40960 MiB</total></fb_memory_usage></gpu></nvidia_smi_log>",
    ),
    "smi.txt": (
        of_text(smi.parse),
        "| NVIDIA-SMI 418.87.00 Driver Version: 418.87.00 CUDA Version: 10.1 |\n|===+===+===|\n"
        "|   0  Tesla V100  On   | 00000000:06:00.0 Off |    0 |\n"
        "| N/A   33C    P0    25W / 250W |  0MiB / 32480MiB | 0% Default |\n+---+---+---+\n",
    ),
    "flags": (resources, "1-2:30 8G gpu:v100:2,a:1 2-4 --exclude=a"),
    "array": (of_text(lambda text: Array.checked(text).indices), "0-9:2,15%3"),
    "uri": (
        of_text(lambda text: references.parse(references.checked_uri(text))),
        f"docker://a.test:5/b/c:d@sha256:{HASH}",
    ),
    "module": (of_text(lambda text: module_names.site_names(text.split())), "cuda/10.0.130-a cudnn/7.4.1_cuda10.0"),
    "sinfo": (
        of_text(lambda text: nodes.parse_nodes([["a", "b", "up", "idle", "1:00", *["".join(text.split())] * 2]])),
        "gpu:v100:2(S:0,1),a:3",
    ),
    "scontrol": (
        of_text(history.parse_scontrol),
        "JobId=5 JobName=a\n JobState=FAILED Reason=None ExitCode=1:0 StdOut=/a%j",
    ),
    "log": (of_text(findings_in_text), "ImportError: libcublas.so.10.0: cannot open shared object file"),
    "selector": (of_text(lambda text: selectors.select([], text)), "a,model=b*,since=2026-01-01"),
    "labels.json": (classifiers.labels_in, '{"id2label": {"0": "a", "1": "b"}}'),
}


@pytest.mark.parametrize("name", CASES)
def test_damaged_input_is_read_or_refused_in_words(home, write, name):
    read, text = CASES[name]
    read(write(name, text))
    tokens = re.findall(r"\w+|\W", text)
    edit = st.tuples(st.integers(0, len(tokens) - 1), st.integers(0, 3), st.sampled_from(["", *PIECES, *tokens[:20]]))

    @settings(
        max_examples=40 if read is dry_run else 150,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(edit, min_size=1, max_size=3))
    def survives(edits):
        damaged = list(tokens)
        for place, length, piece in edits:
            damaged[place : place + length] = [piece]
        with contextlib.suppress(HpcenvError):
            read(write(name, "".join(damaged)))

    survives()
