"""hpcenv against conda, micromamba and pixi: install tf2.0_cpu's exact packages, and import TensorFlow once.

usage: python -m benchmarks.peers [WARM_RUNS [COLD_RUNS]]

The peers come from conda-forge. Each tool has a cache of its own, and they take turns, so that a busy moment weighs
on all alike. It needs 15 GB in the temporary folder.
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.timing import HPCENV, UNCAPPED, Cost, measure, plain_environment
from hpcenv.files import delete_tree
from hpcenv.spec.recipe import load_recipe

_IMPORT = "-c 'import tensorflow'"
_PIP = "$OUT/bin/python -m pip install --quiet"
_THEN_PIP = f"{_PIP} --no-deps -r ../pinned.txt; $OUT/bin/python {_IMPORT}"
_CONDA = "conda create --quiet --yes --prefix $OUT --override-channels --channel conda-forge"
OURS = "hpcenv, from the lock"
TOOLS = {
    OURS: f"{HPCENV} create ../conda-lock.yml",
    "hpcenv, on a login node": f"unset SLURM_JOB_ID; {HPCENV} create ../conda-lock.yml",
    "pixi, from its lock": f"pixi install --frozen; .pixi/envs/default/bin/python {_IMPORT}",
    "micromamba then pip, from lists": f"micromamba create --quiet --yes --prefix $OUT -f ../explicit.txt; {_THEN_PIP}",
    "conda then pip, from lists": f"{_CONDA} --file ../explicit.txt; {_THEN_PIP}",
    "conda then pip, solving": f"{_CONDA} --file ../conda.txt; {_PIP} -r ../pip.txt; $OUT/bin/python {_IMPORT}",
}


def prepare(top: Path) -> Path:
    """Install the peers, and write the same packages in each one's form. Returns the folder of their programs."""
    env = plain_environment() | {"HPCENV_HOME": f"{top}/setup", "HPCENV_CACHE": f"{top}/setup/cache"}
    (top / "peers.yml").write_text("dependencies: [conda, micromamba, pixi]\n")
    measure(f"{HPCENV} create peers.yml; {HPCENV} create tf2.0_cpu; {HPCENV} lock tf2.0_cpu -o .", env, top)
    measure(f"{HPCENV} remove tf2.0_cpu; {HPCENV} clean", env, top)
    locked = yaml.safe_load((top / "conda-lock.yml").read_text())["package"]
    conda, pip = ([one for one in locked if one["manager"] == manager] for manager in ("conda", "pip"))
    request = load_recipe("tf2.0_cpu").request
    assert request is not None
    builds = {one["name"]: one["url"].removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-")[-1] for one in conda}
    lists = {
        "explicit.txt": ["@EXPLICIT", *(f"{one['url']}#{one['hash']['md5']}" for one in conda)],
        "pinned.txt": [f"{one['name']}=={one['version']}" for one in pip],
        "conda.txt": list(request.conda),
        "pip.txt": list(request.pip),
        "pixi.toml": [
            '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]',
            # Or it downloads a map of names from a code host.
            f'conda-pypi-map = {{conda-forge = "{top}/names.json"}}\n[dependencies]',
            *(
                f'"{one["name"]}" = {{version = "=={one["version"]}", build = "{builds[one["name"]]}"}}'
                for one in conda
            ),
            "[pypi-dependencies]",
            *(f'"{one["name"]}" = "=={one["version"]}"' for one in pip),
        ],
        "names.json": [
            json.dumps({one["name"]: one["name"] if "python" in one["dependencies"] else None for one in conda})
        ],
    }
    for name, lines in lists.items():
        (top / name).write_text("\n".join(lines) + "\n")
    (programs,) = top.glob("setup/builds/peers-*/bin")
    measure("pixi lock", _environment(top / "setup", programs), top)
    return programs


def _environment(folder: Path, programs: Path) -> dict[str, str]:
    caches = ("HPCENV_CACHE", "CONDA_PKGS_DIRS", "PIP_CACHE_DIR", "PIXI_CACHE_DIR", "MAMBA_ROOT_PREFIX")
    own = dict.fromkeys(caches, f"{folder}/cache") | dict.fromkeys(("OUT", "HPCENV_HOME"), f"{folder}/out")
    quiet = {"CONDA_NUMBER_CHANNEL_NOTICES": "0", "CONDA_NOTIFY_OUTDATED_CONDA": "0", "PIXI_TLS_ROOT_CERTS": "system"}
    return (
        plain_environment() | UNCAPPED | own | quiet | {"HOME": str(folder), "PATH": f"{os.environ['PATH']}:{programs}"}
    )


def run(folder: Path, script: str, programs: Path, *, cold: bool) -> Cost:
    folder.mkdir(exist_ok=True)
    for name in ("pixi.toml", "pixi.lock"):
        shutil.copyfile(folder.parent / name, folder / name)
    if cold:
        delete_tree(folder / "cache")
    os.sync()
    try:
        return measure(script, _environment(folder, programs), folder)
    finally:
        for name in ("out", ".pixi"):
            delete_tree(folder / name)


def report(title: str, costs: dict[str, list[Cost]]) -> None:
    medians = {tool: statistics.median(cost.seconds for cost in runs) for tool, runs in costs.items()}
    print(f"\n{title}: median, range, against hpcenv, peak memory")
    for tool, runs in costs.items():
        low, high = (extreme(cost.seconds for cost in runs) for extreme in (min, max))
        ratio, peak = medians[tool] / medians[OURS], max(cost.megabytes for cost in runs)
        print(f"{tool:33} {medians[tool]:5.1f} s {low:5.1f} to {high:5.1f} {ratio:5.2f}x {peak:5.0f} MB", flush=True)


def main(warm_runs: int = 5, cold_runs: int = 3) -> None:
    # Only where there is Slurm does hpcenv know a login node.
    tools = {tool: script for tool, script in TOOLS.items() if "login" not in tool or shutil.which("sbatch")}
    top = Path(tempfile.mkdtemp(prefix="hpcenv-peers-"))
    try:
        programs = prepare(top)
        for title, runs, cold in (("Cold", cold_runs, True), ("Warm", warm_runs, False)):
            costs: dict[str, list[Cost]] = {tool: [] for tool in tools}
            for _ in range(runs):
                for number, (tool, script) in enumerate(tools.items()):
                    costs[tool].append(run(top / str(number), script, programs, cold=cold))
            report(f"{title}, {runs} runs", costs)
    finally:
        delete_tree(top)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
