"""Compile caches and offline switches, on several nodes and in containers."""

import os

from tests.cluster.test_packs import local_profile
from tests.cluster.user import User

WRITE = 'mkdir -p "${TRITON_CACHE_DIR:?}" && touch "$TRITON_CACHE_DIR/kernel"'


def test_each_node_has_a_private_folder_and_a_strangers_is_never_used(user, island, plain):
    user = local_profile(user, island.scratch)
    user = User(user.env, user.folder, (*island.login, *user.through)).on(island)
    name = f"hpcenv-compiled-{user.shell('id', '-u').stdout.strip()}"
    folders = [island.scratch_of(node) / name for node in ("cpu01", "cpu02")]
    submit = ("submit", "plain", "-N2", "-p", "cpu", "--wait", "--", "srun", "sh", "-c")
    user.hpcenv(*submit, WRITE)
    for folder in folders:
        assert (folder / "triton/kernel").exists()
        assert folder.stat().st_mode & 0o777 == 0o700
    owner = folders[1].stat().st_uid
    os.chown(folders[1], 0, -1)
    try:
        done = user.hpcenv(*submit, 'echo "${TRITON_CACHE_DIR-unset}"')
    finally:
        os.chown(folders[1], owner, -1)
    assert done.stdout.split() == ["unset", "unset"]
    assert "on cpu02 is not a private folder of yours" in done.stderr


def test_a_contained_container_gets_the_folder_and_the_switches(user, small_image):
    local = user.folder.with_name(f"{user.folder.name}-local")
    local.mkdir()
    local.chmod(0o1777)
    user = local_profile(user, local, "offline: true\n").having(APPTAINER_CONTAINALL=1, WANDB_MODE="disabled")
    done = user.hpcenv("submit", "small", "--wait", "--", "sh", "-c", f"{WRITE} && echo $HF_HUB_OFFLINE $WANDB_MODE")
    assert done.stdout.split() == ["1", "disabled"]
    assert len(list(local.glob("hpcenv-compiled-*/triton/kernel"))) == 1
