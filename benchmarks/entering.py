"""What it costs to use an environment that is there: python -m benchmarks.entering

It makes tf2.0_cpu as a folder and packed, in a store of its own. The mounted rows need a machine that can mount.
"""

import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.timing import HPCENV, measure, plain_environment

RUNS = 11
_IMPORT = "python -c 'import tensorflow'"
_TIMED = f"{_IMPORT}; TIMEFORMAT=%R; time {_IMPORT} 2>/dev/null"


def medians(scripts: dict[str, str], env: dict[str, str], folder: Path, runs: int = RUNS) -> dict[str, float]:
    """In turn, so that a busy moment weighs on all alike."""
    rounds = [[measure(script, env, folder).seconds for script in scripts.values()] for _ in range(runs)]
    return dict(zip(scripts, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def second_import(name: str, env: dict[str, str]) -> float:
    command = [HPCENV, "run", name, "--", "bash", "-c", _TIMED]
    return float(subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr.split()[-1])


def main(folder: Path) -> None:
    env = plain_environment() | {"HPCENV_HOME": f"{folder}/home", "HPCENV_PACK": "mount"}
    env["HPCENV_CACHE"] = os.environ.get("HPCENV_CACHE", f"{folder}/cache")
    measure(f"{HPCENV} create tf2.0_cpu --name folder; {HPCENV} create tf2.0_cpu --name packed --pack", env, folder)
    try:
        about = json.loads(subprocess.check_output([HPCENV, "info", "folder", "--json"], env=env))
        measure(f"{HPCENV} lock folder -o .; {HPCENV} create conda-lock.yml --name locked", env, folder)
        found = medians(
            {
                "nothing": "/bin/true",
                "the static activation": f". {about['activation']}; hpcenv_activate; /bin/true",
                "hpcenv run": f"{HPCENV} run folder -- /bin/true",
                "hpcenv run, mounting": f"{HPCENV} run packed -- /bin/true",
                "hpcenv --version": f"{HPCENV} --version",
                "create, nothing changed": f"{HPCENV} create tf2.0_cpu --name folder",
                "create from a lock, nothing changed": f"{HPCENV} create conda-lock.yml --name locked",
            },
            env,
            folder,
        )
        for what, seconds in found.items():
            print(f"{what:36} {1000 * (seconds - found['nothing']):5.0f} ms more than nothing")
        first = medians({name: f"{HPCENV} run {name} -- {_IMPORT}" for name in ("folder", "packed")}, env, folder)
        rounds = [[second_import(name, env) for name in first] for _ in range(RUNS)]
        again = dict(zip(first, map(statistics.median, zip(*rounds, strict=True)), strict=True))
        for what, times in (("first import of a command", first), ("later import", again)):
            ratio = times["packed"] / times["folder"]
            print(f"{what}: {times['folder']:.2f} s from a folder, {times['packed']:.2f} s mounted, {ratio:.2f}x")
        unpacking = env | {"HPCENV_PACK": "unpack"}
        print(f"unpacking on a node: {measure(f'{HPCENV} run packed -- true', unpacking, folder).seconds:.1f} s")
        later = medians({name: f"{HPCENV} run {name} -- {_IMPORT}" for name in first}, unpacking, folder)
        print(f"import once unpacked: {later['packed'] / later['folder']:.2f}x that from a folder")
    finally:
        measure(f"{HPCENV} remove packed", env, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
