import pytest

from tests.release.mirror import profile, write_mirror
from tests.serving import serving


@pytest.fixture
def mirror(home, tmp_path, write):
    """The URL of a mirror on loopback, which the site profile names."""
    write_mirror(tmp_path / "mirror")
    with serving(tmp_path / "mirror") as url:
        write("config/hpcenv/site.yaml", profile(url))
        yield url
