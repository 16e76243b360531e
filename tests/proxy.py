"""An HTTPS proxy, and a TLS server with a certificate authority of its own. Both are on loopback."""

import contextlib
import select
import socket
import ssl
import subprocess

from tests.serving import QuietHandler, serving

_MAKE_CERTIFICATES = """
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
$new -subj "/CN=$0" -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
$new -subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \\
    -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE
"""


def new_authority(folder):
    """Write folder/ca.pem, and return the TLS settings of a server that it vouches for."""
    folder.mkdir()
    subprocess.run(["sh", "-ec", _MAKE_CERTIFICATES, folder.name], cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return context


@contextlib.contextmanager
def proxying():
    """Yield the proxy's URL, and the list of the HOST:PORT that it has been asked for. It reaches only loopback."""
    tunnels = []

    class Proxy(QuietHandler):
        def do_CONNECT(self):
            tunnels.append(self.path)
            host, _, port = self.path.rpartition(":")
            if host.lower() not in ("127.0.0.1", "localhost"):
                self.send_error(403)
                return
            with socket.create_connection(("127.0.0.1", int(port))) as server, contextlib.suppress(OSError):
                self.send_response(200)
                self.end_headers()
                _relay(self.connection, server)

    with serving("/nonexistent", Proxy) as url:
        yield url, tunnels


def _relay(client, server):
    other_end = {client: server, server: client}
    while True:
        for source in select.select(other_end, [], [])[0]:
            data = source.recv(1 << 16)
            if not data:
                return
            other_end[source].sendall(data)
