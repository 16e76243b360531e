"""The page for a site's users, run as it stands under each example profile."""

import re
from pathlib import Path

import pytest

from tests.channel import write_wheel
from tests.cluster.conftest import ROOT
from tests.cluster.test_manual import blocks
from tests.cluster.test_modules import logged_in
from tests.cluster.user import versions, wait_until

TRAIN = "import os, tqdm\nprint('rank', os.getenv('RANK'), 'offline', os.getenv('HF_HUB_OFFLINE'))\n"
SCRIPT = '#!/bin/bash\n#SBATCH -p cpu -t 10\neval "$(hpcenv activate project)"\npython train.py\n'


def at_site(user, name):
    """A user in a project's folder, at a site that has copied the profile and changed its wheelhouse."""
    profile = (
        (ROOT / f"recipes/sites/{name}.yaml").read_text().replace("/apps/wheelhouse", f"{user.folder}/house/tuned")
    )
    user.write("etc/site.yaml", profile)
    write_wheel(user.folder / "house", "tuned", {"tuned.py": ""}, version="1.0+site")
    user.write("modules/hpcenv", f"#%Module\nappend-path HPCENV_PATH {user.folder}/etc\n")
    user.write("modules/python/3.11", "#%Module\nprepend-path PATH /usr/bin\n")
    user.write("project/train.py", TRAIN)
    user.write("project/job.sbatch", SCRIPT)
    return logged_in(user, "lmod").having(SCRATCH=user.folder / "scratch")


@pytest.mark.parametrize("name", ["example-conda", "example-no-conda"])
def test_the_commands_of_the_page(newcomer, name):
    has_conda = name == "example-conda"
    user = at_site(newcomer, name)
    user.write("project/requirements.txt", "six\n" if has_conda else "tuned\n")
    load, *lines = "".join(blocks("site-page.md")).splitlines()
    output = {}
    for line in lines:
        command = "distributed" if "--distributed" in line else line.split()[1]
        # tests/cluster/test_vscode.py starts it, and `clean` would empty the cache that the tests share.
        line_here = {"serve": f"{line} --help", "clean": f"{line} --dry-run"}.get(command, line)
        # The lab's GPUs have no driver.
        done = user.shell("bash", "-ec", f"cd project; {load}; {line_here}", status=int(command == "verify"))
        output[command] = done.stdout + done.stderr
        if command == "submit":
            user = user.having(JOB=re.search(r"submitted job (\d+)", done.stderr)[1])

    assert "driver is missing" in output["verify"]
    assert f"offline {1 if has_conda else None}" in output["submit"]
    assert sorted(re.findall(r"rank (\d)", output["distributed"])) == ["0", "1"]
    assert user.env["JOB"] in output["usage"]
    assert ("submitted job" in output["create"]) != has_conda
    user = user.having(HPCENV_PATH=user.folder / "etc")
    environment = user.json("info", "project")
    assert Path(environment["path"]).is_relative_to(user.folder / "scratch")
    assert Path(environment["path"], "conda-meta").exists() == has_conda
    assert versions(environment).get("tuned") == (None if has_conda else "1.0+site")
    wait_until(lambda: all(job["ended"] for job in user.json("jobs")["jobs"]))
    assert user.hpcenv("logs").stdout == user.hpcenv("logs", user.env["JOB"]).stdout
