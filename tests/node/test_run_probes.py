import ast
import json
import subprocess
import sys

from hpcenv import folders
from hpcenv.verify.facts import read_probe

PROBES = """
import os, signal, time
def fine(options):
    yield {"answer": options["answer"]}
def raises(options):
    yield {"before": 1}
    raise ValueError("no")
def crashes(options):
    yield {"before": 2}
    os.kill(os.getpid(), signal.SIGILL)
def hangs(options):
    time.sleep(600)
"""


def test_a_crash_or_a_hang_is_only_a_result(tmp_path, write):
    write("mine.py", PROBES)
    probes = [
        {"name": name, "function": f"mine:{name}", "timeout": 0.3 if name == "hangs" else 60, "needs": []}
        for name in ("raises", "crashes", "hangs", "fine")
    ]
    probes.append(probes[-1] | {"name": "later", "needs": ["crashes"]})
    plan = {"variables": {"PYTHONPATH": str(tmp_path)}, "options": {"answer": 42}}
    write("plan.json", json.dumps(plan | {"probes": [probe | {"optional": False} for probe in probes]}))
    assert subprocess.call([sys.executable, folders.NODE_PROGRAMS / "run_probes.py", tmp_path], cwd=tmp_path) == 1
    results = [read_probe(tmp_path, probe["name"]) for probe in probes]
    assert [(result.outcome, result.facts) for result in results] == [
        ("error", {"before": 1}),
        ("crashed", {"before": 2}),
        ("timeout", {}),
        ("ok", {"answer": 42}),
        ("skipped", {}),
    ]
    assert "signal 4" in results[1].problem


def test_node_programs_are_python_3_6_and_import_nothing_of_hpcenv():
    imported = set()
    for path in folders.NODE_PROGRAMS.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 6))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported |= {(getattr(node, "module", None) or alias.name).partition(".")[0] for alias in node.names}
    own = {path.stem for path in folders.NODE_PROGRAMS.rglob("*.py")}
    frameworks = {"tensorboard", "tensorflow", "torch", "jax", "paddle", "timm", "transformers"}
    assert imported - own - sys.stdlib_module_names == {"numpy", "pynvml", "PIL", "scipy", *frameworks}
