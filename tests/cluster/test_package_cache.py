"""A wheel from a local folder installs again after its unpacked copy has left the cache."""

import shutil

from tests.channel import write_wheel


def test_a_local_wheel_installs_after_clean_and_after_a_purge(newcomer):
    cache = newcomer.folder / "cache"
    user = newcomer.having(HPCENV_CACHE=cache)
    # PyPI has an older package of this name, which must not be taken instead.
    user.write("requirements.txt", "--find-links wheels/tiny\ntiny\n")
    write_wheel(user.folder / "wheels", "tiny", {"tiny.py": "word = 'here'"})
    user.hpcenv("create", "requirements.txt", "--name", "first")
    user.hpcenv("remove", "first")
    user.hpcenv("clean")
    assert not list(cache.glob("uv/archive-v*/*/tiny.py"))
    assert "fetched again" not in user.hpcenv("create", "requirements.txt", "--name", "cleaned").stderr
    assert user.python("cleaned", "import tiny; print(tiny.word)") == "here"

    (unpacked,) = cache.glob("uv/archive-v*/*/tiny.py")
    shutil.rmtree(unpacked.parent)
    user.hpcenv("create", "requirements.txt", "--name", "purged")
    assert user.python("purged", "import tiny; print(tiny.word)") == "here"
