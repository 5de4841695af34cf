"""What stands between a server and clients on other machines: DNS, and a reverse proxy that ends TLS."""

import tempfile
from pathlib import Path

from .network import RESOLVER_ADDRESS

API_HOST, SANDBOX_DOMAIN = "api.example.test", "sandboxes.example.test"

PROXY_CONFIG = """
defaults
    mode http
    timeout connect 10s
    timeout client 1d
    timeout server 1d
frontend public
    bind {address}:443 ssl crt {bundle} alpn h2,http/1.1
    option forwardfor
    default_backend berth
backend berth
    option abortonclose
    server berth {server}
"""


def start_proxy(network, server):
    """HAProxy, before a server that listens on NEAR_ADDRESS, for API_HOST and all under SANDBOX_DOMAIN."""
    names = (API_HOST, f"*.{SANDBOX_DOMAIN}")
    address = network.host(*names)
    directory = Path(network.enter_context(tempfile.TemporaryDirectory()))
    bundle, config = directory / "bundle.pem", directory / "haproxy.cfg"
    bundle.write_text("".join(path.read_text() for path in network.authority.issue(*names)))
    config.write_text(
        PROXY_CONFIG.format(address=address, bundle=bundle, server=server.url.removeprefix("http://"))
    )
    network.run("/usr/sbin/haproxy", "-db", "-f", config, listens=(address, 443))


def resolving(network):
    """The start of an argv, after which a program looks names up with the mock resolver."""
    directory = Path(network.enter_context(tempfile.TemporaryDirectory()))
    (directory / "resolv.conf").write_text(f"nameserver {RESOLVER_ADDRESS}\n")
    (directory / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
    script = 'for file in "$0"/*; do mount --bind "$file" "/etc/${file##*/}"; done; exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, directory]


def trusting(network):
    """The variables with which Python, Node and curl trust the mock authority."""
    names = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE")
    return dict.fromkeys(names, str(network.authority.path))
