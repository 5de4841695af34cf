"""Sockets that start in a guest and end in the test, so that the host's clients can face the gateway.

The guest keeps a connection open to a mock that its policy allows by address. Told a host and a port over it,
it connects there, and joins the two. Ends and resets carry over."""

import contextlib
import http.client
import queue
import socket
import ssl
import threading

from .egress import allowing, in_background

PORT = 9000
JOINER = """
import os, socket, struct, sys, threading
def carry(source, sink):
    try:
        while data := source.recv(262144):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        for each in source, sink:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            try:
                each.shutdown(socket.SHUT_RD)
            except OSError:
                pass
def join(test, host, port):
    with test, socket.create_connection((host, int(port))) as out:
        for each in test, out:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = threading.Thread(target=carry, args=(out, test))
        back.start()
        carry(test, out)
        back.join()
while True:
    test = socket.create_connection((sys.argv[1], int(sys.argv[2])))
    threading.Thread(target=join, args=(test, *test.recv(300, socket.MSG_WAITALL).decode().split())).start()
"""


class Inside:
    def __init__(self, sandbox, network):
        self.sandbox = sandbox
        self._waiting = queue.Queue()
        self._mock = network.tcp(port=PORT, serve=lambda stream: self._waiting.put(stream.dup()))
        self.roots = sandbox.read("/etc/berth/roots.pem").decode()
        self.allow()
        sandbox.write("/tmp/joiner.py", JOINER)
        in_background(sandbox, f"python3 -S /tmp/joiner.py {self._mock.address} {PORT}")

    def allow(self, *hosts, **fields):
        """Replaces the policy; see allowing()."""
        policy = allowing(*hosts, **fields)
        policy["egress"]["allow"].append({"ip": self._mock.address, "ports": [PORT]})
        self.sandbox.update(network_policy=policy)

    def connect(self, host, port=80):
        stream = self._waiting.get(timeout=60)
        stream.settimeout(60)
        stream.sendall(f"{host} {port}".ljust(300).encode())
        return stream

    def context(self, *alpn):
        """Trusts the installation's root alone."""
        context = ssl.create_default_context(cadata=self.roots)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(alpn)
        return context

    def secure(self, host, port=443, alpn=("http/1.1",)):
        return self.context(*alpn).wrap_socket(self.connect(host, port), server_hostname=host)

    def http1(self, host, port=443, tls=True):
        return Http1(self.secure(host, port) if tls else self.connect(host, port), host)

    @contextlib.contextmanager
    def door(self, host, port):
        """For a client that dials for itself: a loopback port, each connection to which leads there."""

        def carry(source, sink):
            with contextlib.suppress(OSError):
                while data := source.recv(65536):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        def admit():
            with contextlib.suppress(OSError):
                while True:
                    pair = listener.accept()[0], self.connect(host, port)
                    for ends in pair, pair[::-1]:
                        threading.Thread(target=carry, args=ends, daemon=True).start()

        with socket.create_server(("127.0.0.1", 0)) as listener:
            threading.Thread(target=admit, daemon=True).start()
            yield listener.getsockname()[1]
            listener.shutdown(socket.SHUT_RDWR)


class Http1:
    """One connection, which is never opened again. A response has `status`, `headers` and `body`."""

    def __init__(self, stream, host):
        self.stream, self.host = stream, host

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.close()

    def send(self, method="GET", target="/", headers=None, body=b""):
        fields = {"Host": self.host} | ({"Content-Length": len(body)} if body else {}) | (headers or {})
        lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
        self.stream.sendall("\r\n".join([*lines, "", ""]).encode("latin-1") + body)

    def begin(self, method="GET"):
        """The response, with its body still to be read."""
        response = http.client.HTTPResponse(self.stream, method=method)
        response.begin()
        return response

    def ask(self, method="GET", target="/", headers=None, body=b""):
        self.send(method, target, headers, body)
        response = self.begin(method)
        response.body = response.read()
        return response

    def raw(self, data=b""):
        """All that comes back, until the gateway ends the connection."""
        if data:
            self.stream.sendall(data)
        return b"".join(iter(lambda: self.stream.recv(65536), b""))
