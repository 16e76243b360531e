"""A site that copied the release's templates can keep its copies."""

import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest

import hpcenv
from hpcenv.render import scripts
from hpcenv.spec.build import Build
from hpcenv.spec.source import SourceBuild

TEMPLATES = sorted(Path(__file__).with_name("site").glob("templates/*.j2"))
ACTIVATION = {"functions.sh", "activation.sh", "settings.sh"}
JOB_HEAD = {"job_head.sh", "variables.sh"}
ROLES = {"roles.sh", "role_task.sh", "role_variables.sh", "role_supervisor.sh"}
# Each test checks that its case rendered exactly these.
RENDERED = {
    "activate": ACTIVATION,
    "conda activate": {"conda_activate.sh", "settings.sh"},
    "conda activate with modules": {"conda_activate.sh", "settings.sh", "module_function.sh", "modules.sh"},
    "conda deactivate": {"conda_deactivate.sh"},
    "job": {"job.sh"} | JOB_HEAD | ACTIVATION,
    "job with modules": {"job.sh", "modules.sh"} | JOB_HEAD | ACTIVATION,
    "job in a container": {"job.sh", "container.sh"} | JOB_HEAD | ACTIVATION,
    "secrets": {"secrets.sh"},
    "roles": ROLES | JOB_HEAD | ACTIVATION,
    "openpai": {"role_openpai.sh"} | ROLES | JOB_HEAD | ACTIVATION,
    "shell": {"session.sh", "variables.sh"} | ACTIVATION,
    "kernel": {"launcher.sh"} | ACTIVATION,
    "lua": {"module.lua"},
    "tcl": {"module.tcl"},
    "report": {"report.html"},
    "pack": {"enter.sh"},
    "definition": {"container.def"},
    "source": {"source.sh"},
}
MODULE_COMMAND = '#!/bin/sh\n[ "$2" != load ] || echo "export LOADEDMODULES=$3"\n'
# It prints its options, and runs the command that follows the image.
RUNTIME = '#!/bin/sh\nwhile [ "${1%.sif}" = "$1" ]; do printf "%s " "$1" >&2; shift; done; shift; exec "$@"\n'


def rendered_from_the_site(text):
    return set(re.findall(r"copy of the site: (\S+)\.j2", text))


@pytest.fixture(autouse=True)
def overrides(home, write, tmp_path, monkeypatch):
    """The frozen templates, each with a last line that shows in whatever is rendered from it."""
    for path in TEMPLATES:
        comment = "--" if ".lua" in path.suffixes else "#"
        write(f"site/templates/{path.name}", f"{path.read_text()}{comment} copy of the site: {path.name}\n")
    monkeypatch.setenv("HPCENV_PATH", str(tmp_path / "site"))


@pytest.fixture
def tool(mirror, write):
    return hpcenv.create(write("tool.yaml", "conda: [python, greeter, ipykernel]\nvariables: {MOOD: good}\n"))


@pytest.fixture
def record(tool, home):
    (path,) = home.glob("records/*/build.json")
    return path


def change_record(record, **changes):
    """Turn the build into a kind that cannot be made without downloads."""
    record.write_text(json.dumps(json.loads(record.read_text()) | changes, default=str))
    return Build.model_validate_json(record.read_text())


def program(write, name, text):
    path = write(name, text)
    path.chmod(0o755)
    return path


def bash(script):
    return subprocess.check_output(["bash", "-c", script], text=True)


def script_of(job):
    return (job.folder / "job.sh").read_text()


def test_the_cases_cover_all_25_templates():
    assert len(TEMPLATES) == 25
    assert set().union(*RENDERED.values()) == {path.stem for path in TEMPLATES}


def test_activation(tool):
    script = hpcenv.activate("tool")
    assert rendered_from_the_site(script) == RENDERED["activate"]
    assert bash(f"{script}\ngreet; echo $MOOD") == "hello\ngood\n"


def test_conda_hooks(tool):
    activate = (tool.path / "etc/conda/activate.d/zz-hpcenv.sh").read_text()
    deactivate = (tool.path / "etc/conda/deactivate.d/zz-hpcenv.sh").read_text()
    assert rendered_from_the_site(activate) == RENDERED["conda activate"]
    assert rendered_from_the_site(deactivate) == RENDERED["conda deactivate"]
    assert bash(f"MOOD=calm\n{activate}echo $MOOD\n{deactivate}echo $MOOD") == "good\ncalm\n"


def test_an_array_with_staged_data_and_a_secret(tool, write, tmp_path):
    write("config/hpcenv/site.yaml", f"variables: {{API_TOKEN: hidden}}\nstorage: {{node_local: {tmp_path}}}\n")
    command = 'cat "$HPCENV_STAGE/data"; echo $SLURM_ARRAY_TASK_ID $API_TOKEN; cp "$HPCENV_JOB_DIR/secrets.sh" .'
    data = write("data", "staged\n")
    job = hpcenv.submit("tool", ["sh", "-c", command], array="3-4%1", stage=[data], local=True, wait=True)
    assert rendered_from_the_site(script_of(job)) == RENDERED["job"]
    assert rendered_from_the_site(Path("secrets.sh").read_text()) == RENDERED["secrets"]
    assert (job.folder / "4.stdout.log").read_text() == "staged\n4 hidden\n"


def test_a_job_that_requeues(tool, write, monkeypatch):
    sbatch = program(write, "bin/sbatch", "#!/bin/sh\n")
    monkeypatch.setenv("PATH", f"{sbatch.parent}:{os.environ['PATH']}")
    job = hpcenv.submit("tool", ["greet"], requeue=True, signal_before=40, max_requeues=7, dry_run=True)
    assert rendered_from_the_site(job.script) == RENDERED["job"]
    assert '"$HPCENV_RESTARTS" -ge 7' in job.script
    assert "sleep 30 " in job.script
    assert bash(job.script) == "hello\n"


def test_roles(tool, write):
    roles = "{chief: {command: greet}, worker: {tasks: 2, command: echo $RANK of $WORLD_SIZE}}"
    job = hpcenv.submit_file(write("job.yaml", f"environment: tool\nroles: {roles}\n"), local=True, wait=True)
    assert rendered_from_the_site(script_of(job)) == RENDERED["roles"]
    assert (job.folder / "chief-0.stdout.log").read_text() == "hello\n"
    assert (job.folder / "worker-1.stdout.log").read_text() == "2 of 3\n"


def test_openpai(tool, write):
    role = {"name": "train", "taskNumber": 1, "cpuNumber": 1, "memoryMB": 100, "command": "echo $PAI_TASK_INDEX"}
    file = write("job.json", json.dumps({"jobName": "pai", "image": "a/b", "taskRoles": [role]}))
    job = hpcenv.submit_file(file, environment="tool", local=True, wait=True)
    assert rendered_from_the_site(script_of(job)) == RENDERED["openpai"]
    assert (job.folder / "train-0.stdout.log").read_text() == "0\n"


def test_modules(mirror, write, monkeypatch):
    monkeypatch.setenv("MODULES_CMD", str(program(write, "modulecmd", MODULE_COMMAND)))
    tool = hpcenv.create(write("tool.yaml", "conda: [greeter]\n"), modules=["gcc/12"])
    hook = (tool.path / "etc/conda/activate.d/zz-hpcenv.sh").read_text()
    script = hpcenv.render_script("tool", ["printenv", "LOADEDMODULES"])
    assert rendered_from_the_site(hook) == RENDERED["conda activate with modules"]
    assert rendered_from_the_site(script) == RENDERED["job with modules"]
    assert bash(script) == "gcc/12\n"
    assert "gcc/12" in hpcenv.write_module("tool", language="lua").file.read_text()
    assert "gcc/12" in hpcenv.write_module("tool", language="tcl").file.read_text()


def test_a_shell(tool, home, tmp_path):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"greet >greeting; exit\n")
    command = [sys.executable, "-m", "hpcenv", "shell", "tool", "--local"]
    variables = os.environ | {"HOME": str(tmp_path)}
    with open(keyboard), open(terminal):
        subprocess.run(command, stdin=terminal, env=variables, start_new_session=True, timeout=60, check=True)
    (script,) = home.glob("jobs/*/session.sh")
    assert rendered_from_the_site(script.read_text()) == RENDERED["shell"]
    assert Path("greeting").read_text() == "hello\n"


def test_a_kernel(tool, write, tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    write("ipykernel_launcher.py", "import sys; print(*sys.argv[1:])")
    script = hpcenv.register_kernel("tool").file.with_name("launch.sh")
    assert rendered_from_the_site(script.read_text()) == RENDERED["kernel"]
    assert bash(f"bash {script} connection.json") == "-f connection.json\n"


@pytest.mark.parametrize("language", ["lua", "tcl"])
def test_a_modulefile(tool, language):
    text = hpcenv.write_module("tool", language=language).file.read_text()
    assert rendered_from_the_site(text) == RENDERED[language]
    assert str(tool.path / "bin") in text


def test_the_report(tool, write):
    script = write("step.py", "def make_step(batch_size, device):\n    return lambda: sum(range(batch_size))\n")
    hpcenv.verify_environments(["tool"], local=True)
    hpcenv.run_benchmark(["tool"], script=script, num_batches=3, local=True)
    hpcenv.report_benchmarks("page.html")
    page = Path("page.html").read_text()
    assert rendered_from_the_site(page) == RENDERED["report"]
    assert page.count("<td>tool</td>") == 2


def test_a_container(record, write):
    runtime = {"program": program(write, "apptainer", RUNTIME), "version": "1.3.0"}
    image = {"uri": "docker://a/b", "digest": None, "sif_sha256": None, "runtime": runtime}
    change_record(record, kind="container", path=write("tool.sif", ""), image=image)
    script = hpcenv.render_script("tool", ["printenv", "APPTAINERENV_MOOD"], resources=hpcenv.Resources(gpus="1"))
    result = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)
    assert rendered_from_the_site(script) == RENDERED["job in a container"]
    assert result.stdout == "good\n"
    assert "exec --nv --bind" in result.stderr


def test_a_packed_build(record, write, tmp_path):
    pack = {"image": write("packed/tool.sqsh", ""), "root": tmp_path, "uid": os.geteuid()}
    prefix = tmp_path / f"hpcenv-{os.geteuid():010d}/tool"
    build = change_record(record, pack=pack, path=prefix, python=prefix / "bin/python")
    enter = program(write, "packed/hpcenv-enter", scripts.pack_script(build))
    script = hpcenv.render_script("tool", ["greet"])
    assert rendered_from_the_site(enter.read_text()) == RENDERED["pack"]
    assert bash(f"{enter} --where") == f"{prefix}\n"
    assert rendered_from_the_site(script) == RENDERED["job"]
    assert f"{enter} --unpack" in script


@pytest.mark.parametrize("site_packages", [None, Path("/opt/site")])
def test_a_definition_file(record, site_packages):
    build = Build.model_validate_json(record.read_text())
    text = scripts.definition(build, base=Path("/base.sif"), base_name="base", files=Path("/files"), site=site_packages)
    assert rendered_from_the_site(text) - {"settings.sh"} == RENDERED["definition"]
    assert "export MOOD=good" in text


def test_a_source_build(tmp_path):
    source = SourceBuild(
        name="tiny", path=tmp_path, configure="read answer", answers=["yes"], commands=["echo $answer $JOBS $VARIANT"]
    )
    script = scripts.source_script(source, tree=tmp_path, wheels=tmp_path, jobs=2)
    assert rendered_from_the_site(script) == RENDERED["source"]
    assert bash(script) == "yes 2 optimised\n"
