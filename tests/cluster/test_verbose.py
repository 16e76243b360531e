"""--verbose shows the commands that libraries start: submitit's sbatch and spython's Apptainer."""

import json
import re

from tests.lab import images


def test_the_pull_of_the_worker_and_sbatch_are_shown(newcomer, registry):
    images.publish(registry, "lab/shell:1")
    pull = newcomer.hpcenv("pull-container", "docker://lab/shell:1", "--name", "small", "--verbose", "--json")
    assert json.loads(pull.stdout)["name"] == "small"
    assert len(re.findall(r"(?m)^\+ .*(?:apptainer|singularity) pull .*lab/shell", pull.stderr)) == 1

    submit = newcomer.hpcenv("-v", "submit", "small", "--wait", "--", "echo", "-v")
    assert submit.stdout == "-v\n"
    assert re.search(r"(?m)^\+ .* sbatch \S+\.sh$", submit.stderr), submit.stderr
