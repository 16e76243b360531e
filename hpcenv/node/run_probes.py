"""Run the probes of a plan, each in a process of its own, so that a crash or a hang is only a result.

usage: run_probes.py FOLDER [--entered]

FOLDER holds plan.json, and receives PROBE.json and PROBE.log. --entered first leaves a file of that name in it.
"""

import importlib
import json
import os
import subprocess
import sys
import time
import traceback
from typing import Any, Dict


def save(path: str, value: Dict[str, Any]) -> None:
    with open(path + ".part", "w") as stream:
        json.dump(value, stream, indent=1)
    os.replace(path + ".part", path)


def load(path: str) -> Any:
    with open(path, encoding="utf-8") as stream:
        return json.load(stream)


def gather(folder: str, name: str) -> None:
    """The inside of one probe's process. A probe is a generator of facts, so those before a crash are kept."""
    plan = load(os.path.join(folder, "plan.json"))
    module, function = next(probe["function"] for probe in plan["probes"] if probe["name"] == name).split(":")
    path = os.path.join(folder, name + ".facts")
    result: Dict[str, Any] = {"facts": {}}
    try:
        for facts in getattr(importlib.import_module(module), function)(plan["options"]):
            result["facts"].update(facts)
            save(path, result)
    except Exception as error:
        traceback.print_exc()
        result["error"] = "{}: {}".format(type(error).__name__, error)
    save(path, result)


def supervise(folder: str, probe: Dict[str, Any]) -> Dict[str, Any]:
    path = os.path.join(folder, probe["name"])
    started = time.monotonic()
    with open(path + ".log", "wb") as log:
        child = subprocess.Popen([sys.executable, __file__, folder, probe["name"]], stdout=log, stderr=log)
    try:
        status = child.wait(probe["timeout"])
    except subprocess.TimeoutExpired:
        # Not waited for: a process stuck in the driver does not die.
        child.kill()
        status = None
    result: Dict[str, Any] = {"facts": {}}
    if os.path.exists(path + ".facts"):
        result = load(path + ".facts")
        os.remove(path + ".facts")
    outcome = "timeout" if status is None else "crashed" if status else "error" if "error" in result else "ok"
    result.update(outcome=outcome, status=status, seconds=round(time.monotonic() - started, 2))
    return result


def main(folder: str) -> int:
    plan = load(os.path.join(folder, "plan.json"))
    os.environ.update(plan["variables"])
    outcomes: Dict[str, str] = {}
    for probe in plan["probes"]:
        if all(outcomes.get(needed) == "ok" for needed in probe["needs"]):
            result = supervise(folder, probe)
        else:
            result = {"outcome": "skipped"}
        outcomes[probe["name"]] = result["outcome"]
        save(os.path.join(folder, probe["name"] + ".json"), result)
    return 0 if all(outcomes[probe["name"]] == "ok" or probe["optional"] for probe in plan["probes"]) else 1


if __name__ == "__main__":
    if sys.argv[2:] == ["--entered"]:
        open(os.path.join(sys.argv[1], "entered"), "w").close()
    elif sys.argv[2:]:
        gather(sys.argv[1], sys.argv[2])
        sys.exit(0)
    sys.exit(main(sys.argv[1]))
