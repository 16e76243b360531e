"""How much the accuracy of a healthy stack varies, which is what `verify`'s floors are set from.

usage: python -m benchmarks.accuracy_spread ENVIRONMENT RUNS [--full]
"""

import json
import statistics
import subprocess
import sys

import hpcenv
from hpcenv import folders
from hpcenv.verify import data
from hpcenv.workspace import Workspace

# verify's own probe, run many times in one process to save the imports. Nothing is seeded.
_TRAIN = """
import json, sys
sys.path.insert(0, sys.argv[1])
probe = __import__("probe_" + sys.argv[4])
for _ in range(int(sys.argv[3])):
    print("accuracy", next(probe.training(json.loads(sys.argv[2])))["accuracy"])
    if sys.argv[4] == "tensorflow":
        sys.modules["tensorflow"].keras.backend.clear_session()
"""


def main(name: str, runs: str, *flags: str) -> None:
    framework = hpcenv.info(name).framework or sys.exit(f"{name} has no framework")
    training = data.full_set((), Workspace().context) if "--full" in flags else data.SUBSET
    options = {"gpu": False, "data": str(training.folder), "epochs": training.epochs, "batch_size": training.batch_size}
    program = ["python", "-B", "-c", _TRAIN, str(folders.NODE_PROGRAMS), json.dumps(options), runs, framework.name]
    command = hpcenv.command_line(name, ["env", "NO_GCE_CHECK=true", *program])
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = [float(line.split()[1]) for line in output.splitlines() if line.startswith("accuracy ")]
    mean, deviation = statistics.mean(found), statistics.stdev(found)
    print(f"{len(found)} runs: mean {mean:.4f}, standard deviation {deviation:.4f}, {min(found)} to {max(found)}")
    print(
        f"the floor, {training.floor}, is {(mean - training.floor) / deviation:.1f} standard deviations below the mean"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
