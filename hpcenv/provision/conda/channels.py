"""Where each conda channel is, at this site."""

import functools
from collections.abc import Sequence

from hpcenv.errors import InputError
from hpcenv.provision.context import InstallContext
from hpcenv.redact import without_credentials
from hpcenv.spec.packages import Artifact


@functools.cache
def _url(channel: str, alias: str | None = None) -> str:
    import rattler
    from rattler.exceptions import InvalidChannelError, InvalidUrlError

    try:
        config = rattler.ChannelConfig(f"{alias.rstrip('/')}/") if alias else rattler.ChannelConfig()
        return rattler.Channel(channel, config).base_url.rstrip("/")
    except (InvalidChannelError, InvalidUrlError) as error:
        message = without_credentials(f"{channel!r} is not a conda channel: {error}")
        raise InputError(message, fix="give its name or its URL") from None


def url_of(channel: str, context: InstallContext) -> str:
    """A channel's URL, from the site profile or else conda's settings. A public channel's URL counts as its name."""
    public_server = _url("x").removesuffix("x")
    name = channel.removeprefix(public_server).rstrip("/")
    mirrors, network = context.mirrors, context.network
    if name.endswith("/pkgs/main"):
        # A lock gives Anaconda's own channel by its URL.
        in_condarc = [url for url in network.channels.get("defaults", ()) if url.endswith("/main")]
        defaults = mirrors.channels.get("defaults") or (in_condarc[0] if in_condarc else "")
        name = defaults if "://" in defaults else name
    if "://" in mirrors.channels.get(name, ""):
        return _url(mirrors.channels[name])
    if not mirrors.conda and len(network.channels.get(name, ())) == 1:
        name = network.channels[name][0]
    return _url(name, mirrors.conda or network.channel_alias)


def locate(pins: Sequence[Artifact], context: InstallContext) -> list[Artifact]:
    """Pinned packages, with the URLs that they have at this site."""
    urls = {pin.channel: url_of(pin.channel or "", context) for pin in pins}
    return [pin.replace(url=f"{urls[pin.channel]}/{pin.subdir}/{pin.file}") for pin in pins]
