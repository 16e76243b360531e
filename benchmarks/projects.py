"""How many real projects resolve with no edit: python -m benchmarks.projects FOLDER [NAME...]

FOLDER holds git checkouts, such as those of the thirty in projects.txt.
Each is solved for an A100 with driver 550, in an empty store, and nothing is installed.
A project that names a git URL, another index or an unusual channel is passed over. The channels pytorch and nvidia are
solved, so map them to conda-forge in the site profile unless they may be reached.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import yaml

FLAGS = ("--dry-run", "--resolve", "--gpu", "a100", "--driver", "550.90.07", "--json")
CHANNELS = {"conda-forge", "defaults", "nodefaults", "pytorch", "nvidia"}
SECONDS = 900
FILES = ("*requirements*.txt", "requirements/*.txt", "*env*.y*ml", "conda*.y*ml", "*.toml", "*.lock", "setup.*")
OTHER_SOURCES = {
    "a git URL": r"git\+\w+[:@]|\bgit *= *\"",
    "another index": r"(index[-_]urls?|find[-_]links|dependency_links|(^|[\s\"'])-[if])[\s=\[\"']+(https?:|\$)"
    r"|\[\[tool\.(uv\.index|poetry\.source|pdm\.source)\]\]",
    "a file by its URL": r"\w\]? *@ *https?://|^[\s-]*https?://\S+\.(whl|zip|tar\.gz)",
}
SHOWN = ("python", "torch", "pytorch", "tensorflow", "tensorflow-gpu", "jax")


def other_sources(project: Path) -> Iterator[str]:
    """What the project's files need beyond PyPI and conda-forge."""
    for path in sorted({path for pattern in FILES for path in project.glob(pattern)}):
        text = re.sub(r"(?m)(^|\s)#.*", "", path.read_text(errors="replace"))
        for what, pattern in OTHER_SOURCES.items():
            if re.search(pattern, text, re.MULTILINE):
                yield f"{path.relative_to(project)} names {what}"
        for channel in sorted(channels_in(path, text) - CHANNELS):
            yield f"{path.relative_to(project)} names the channel {channel}"


def channels_in(path: Path, text: str) -> set[str]:
    if path.suffix == ".toml":
        lists = re.findall(r"\bchannels? *= *(\[[^\]]*\]|\"[^\"]*\")", text)
        return set(re.findall(r"\"([^\"]+)\"", " ".join(lists)))
    if path.suffix not in (".yml", ".yaml"):
        return set()
    data = yaml.safe_load(text)
    listed = data.get("channels") or [] if isinstance(data, dict) else []
    return {*map(str, listed), *re.findall(r"- +[\"']?([\w./:-]+)::", text)}


def solve(project: Path) -> tuple[str, str]:
    """The outcome, and the versions or the cause."""
    command = [sys.executable, "-m", "hpcenv", "create", str(project), *FLAGS]
    with tempfile.TemporaryDirectory() as home:
        variables = os.environ | {"HPCENV_HOME": home}
        try:
            result = subprocess.run(
                command, capture_output=True, text=True, env=variables, timeout=SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            return "timed out", f"after {SECONDS} s"
    if "Traceback (most recent call last)" in result.stderr and "error:" not in result.stderr:
        return "crashed", result.stderr.strip().splitlines()[-1]
    if result.returncode != 0:
        return "refused", " ".join(result.stderr[max(result.stderr.find("error:"), 0) :].split())[:700]
    plan = json.loads(result.stdout)
    versions = [f"{package['name']} {package['version']}" for package in plan["packages"] if package["name"] in SHOWN]
    dates = [f"as of {day}" for day in re.findall(r"(?:solving|again) as of ([\d-]+)", result.stderr)[-1:]]
    return "resolved", ", ".join([*dates, *versions, f"{plan['download_bytes'] / 1e9:.1f} GB"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only these checkouts")
    arguments = parser.parse_args()
    projects = [arguments.folder / name for name in arguments.names]
    outcomes: Counter[str] = Counter()
    for project in projects or sorted(git.parent for git in arguments.folder.glob("*/.git")):
        started = time.monotonic()
        source = next(other_sources(project), None)
        outcome, detail = ("passed over", source) if source else solve(project)
        outcomes[outcome] += 1
        print(f"{project.name}: {outcome} ({time.monotonic() - started:.0f} s): {detail}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))


if __name__ == "__main__":
    main()
