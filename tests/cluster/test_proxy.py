"""Apptainer gets the user's proxy and certificate authority."""

import shutil

from tests.lab import images
from tests.proxy import new_authority, proxying
from tests.serving import serving


def test_an_image_is_pulled_with_the_settings_in_condarc(newcomer, registry):
    images.publish(registry, "lab/shell:1")
    folder = newcomer.folder
    shutil.copy(newcomer.json("pull-container", "docker://lab/shell:1")["path"], folder / "copy.sif")
    with serving(folder, tls=new_authority(folder / "site")) as url, proxying() as (proxy, tunnels):
        condarc = newcomer.write("condarc", f"proxy_servers: {{https: '{proxy}'}}\nssl_verify: {folder}/site/ca.pem\n")
        user = newcomer.having(CONDARC=condarc, https_proxy="", HTTPS_PROXY="", no_proxy="", NO_PROXY="")
        # Go programs never use a proxy for 127.0.0.1 or for `localhost` in lower case.
        uri = f"{url.replace('127.0.0.1', 'Localhost')}/copy.sif"
        assert user.json("pull-container", uri)["kind"] == "container"
    assert tunnels
